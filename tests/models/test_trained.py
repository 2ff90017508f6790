"""Exports, and other people's models."""

import http.server
import runpy
import shutil
import threading
import warnings

import pytest
import safetensors.torch
import timm
import torch
from helpers import outcome, tiny_run, train_here
from pictures import put

import scaling
from scaling import InputError, ScalingWarning, evaluate_transfer, load_trained
from scaling.deploy.held_out import held_out_answers, stored_logits
from scaling.models.layers import layers_of
from scaling.study.folder import Study
from scaling.train.probing import fit_probe
from scaling.transfer.finetune import finetune_size


@pytest.mark.parametrize(
    "settings", [{"model": "BiT-nano", "pre_logits": True}, {"model": "Hybrid-nano", "positions": "learned_2d"}]
)
def test_an_export_loads_without_this_package(tmp_path, settings):
    run = tiny_run(budget="3 steps", **settings)
    train_here(tmp_path / "study", run)
    folder = Study(tmp_path / "study").run_dir(run)
    code = scaling.export_model(folder, tmp_path / "export") / "model.py"
    assert "scaling" not in code.read_text()
    images = torch.randn(2, 3, 28, 28)
    assert torch.equal(runpy.run_path(code)["load"]()(images), load_trained(folder).network()(images))


def test_a_vits_weights_are_those_of_the_plain_timm_model():
    network = scaling.build_model(scaling.resolve_model("ViT-Ti/16", classes=10)[1])
    assert (
        not timm.create_model("vit_tiny_patch16_224", num_classes=10).load_state_dict(network.state_dict()).missing_keys
    )


@pytest.mark.extras
def test_a_model_that_cannot_be_read_is_refused_with_its_cause(tmp_path):
    put(tmp_path / "config.json", b'{"model_type": "bert"}')
    put(tmp_path / "preprocessor_config.json", b"{}")
    for spec, message in (
        (f"hf:{tmp_path}", "no image classifier of the kind 'bert'"),
        ("timm:resnet19", "no such model"),
        ("timm:resnet18.a1_in1", "Did you mean 'resnet18.a1_in1k'"),
        (tmp_path, "write hf:"),
        (tmp_path.parent, "not a model"),
    ):
        with pytest.raises(InputError, match=message):
            load_trained(spec)


@pytest.mark.hub
def test_a_transformers_vit_loads_whole_and_names_what_it_leaves(tmp_path):
    from huggingface_hub import hf_hub_download

    for name in ("config.json", "preprocessor_config.json", "model.safetensors"):
        shutil.copyfile(hf_hub_download("google/vit-base-patch16-224", name), tmp_path / name)
    with warnings.catch_warnings(action="error", category=ScalingWarning):
        network = load_trained(f"hf:{tmp_path}").network()
    assert sum(weight.numel() for weight in network.parameters()) == 86_567_656
    extra = safetensors.torch.load_file(tmp_path / "model.safetensors") | {"vit.pooler.dense.bias": torch.zeros(1)}
    safetensors.torch.save_file(extra, tmp_path / "other")
    (tmp_path / "other").replace(tmp_path / "model.safetensors")
    with pytest.warns(ScalingWarning, match=r"left unloaded: vit\.pooler\.dense\.bias"):
        load_trained(f"hf:{tmp_path}")


@pytest.mark.hub
def test_a_timm_model_gets_its_own_normalisation_and_can_be_fine_tuned(tmp_path):
    pixels, reference = torch.rand(2, 3, 64, 64), timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    mean, std = (torch.tensor(reference.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    ours = load_trained("timm:resnet18.a1_in1k").network()
    torch.testing.assert_close(ours(2 * pixels - 1), reference((pixels - mean) / std), atol=1e-3, rtol=1e-3)
    run = tiny_run(
        model="timm:resnet18.a1_in1k",
        data="digits",
        image_size=32,
        recipe="finetune",
        augmentation="none",
        budget="50 steps",
        lr=0.03,
    )
    train_here(tmp_path, run)
    assert outcome(tmp_path, run)[0][0]["test/accuracy"] > 0.3


@pytest.mark.hub
@pytest.mark.long
def test_the_probe_reproduces_the_known_score_of_resnet18(outside_data):
    (score,) = evaluate_transfer(
        "timm:resnet18.a1_in1k", str(outside_data / "cifar10-jpeg"), shots=[10], max_test_images=1000
    )
    assert score.accuracy == pytest.approx(0.52, abs=0.03)


@pytest.mark.extras
@pytest.mark.parametrize("kind", ["resnet", "dinov2"])
def test_another_transformers_backbone_keeps_its_function_and_is_fine_tuned_and_exported(tmp_path, kind):
    import transformers

    shapes = {
        "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 2]},
        "dinov2": {"hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 4},
    }
    config = transformers.AutoConfig.for_model(kind, **shapes[kind], image_size=16, id2label={0: "a", 1: "b"})
    theirs = transformers.AutoModelForImageClassification.from_config(config).eval()
    theirs.save_pretrained(tmp_path / "theirs")
    put(tmp_path / "theirs/preprocessor_config.json", b'{"size": {"shortest_edge": 16}}')
    trained, images = load_trained(f"hf:{tmp_path}/theirs"), torch.randn(2, 3, 16, 16)
    assert torch.equal(trained.network()(images), theirs(images).logits)
    assert (trained.classes, len(layers_of(trained.network()))) == (("a", "b"), 5 + (kind == "dinov2"))

    run = tiny_run(model=trained.spec, data="digits", image_size=8, layer_decay=0.5, budget="3 steps")
    train_here(tmp_path / "study", run)
    export = scaling.export_model(tmp_path / "study", tmp_path / "export")
    images, tuned = images[..., :8, :8], load_trained(Study(tmp_path / "study").run_dir(run))
    assert torch.equal(runpy.run_path(export / "model.py")["load"]()(images), tuned.network()(images))


def test_a_hub_that_cannot_be_reached_or_lacks_the_model_is_asked_once(tmp_path, monkeypatch):
    from huggingface_hub import constants, file_download

    asked = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(404) if "missing" in self.path else self.connection.close()

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        # Older clients keep a copy of it.
        for module in (constants, file_download):
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", address, raising=False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        for spec, message in (("timm:resnet34.a1_in1k", "hub cannot be reached"), ("hf:a/missing", "HTTP 404")):
            with pytest.raises(InputError, match=message):
                load_trained(spec)
        server.shutdown()
    assert len(asked) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("swin_tiny_patch4_window7_224.ms_in1k", 224),
        ("eva02_tiny_patch14_224.mim_in22k", 224),
        ("deit_tiny_distilled_patch16_224.fb_in1k", 384),
    ],
)
def test_timm_models_of_one_size_or_with_two_heads_are_fine_tuned_and_probed(tmp_path, monkeypatch, name, side):
    safetensors.torch.save_file(timm.create_model(name).state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr("scaling.models.trained.hub_file", lambda repo, file: tmp_path / file)
    assert finetune_size(load_trained(f"timm:{name}")) == side
    keys = {"data": "digits", "model": f"timm:{name}", "image_size": side, "subset": 6}
    keys |= {"max_val_images": 2, "max_test_images": 2}
    train_here(tmp_path, run := tiny_run(**keys, budget="1 steps", batch_size=2))
    assert load_trained(Study(tmp_path).run_dir(run)).network()(torch.zeros(1, 3, side, side)).shape == (1, 10)

    study, probe, source = Study(tmp_path), tiny_run(**keys, objective="probe"), scaling.open_source("digits")
    study.register([probe])
    fit_probe(probe, study, source, scaling.Resources(), bool)
    stored = stored_logits(study.run_dir(probe))["test"]
    (study.run_dir(probe) / "logits.safetensors").unlink()
    again = held_out_answers(study.run_dir(probe), probe, source, ["test"])["test"].logits
    assert again == pytest.approx(stored.numpy(), abs=0.05)

"""A user's own network."""

import json
import re
import signal

import psutil
import pytest
import torch
from helpers import (
    ROOT,
    TINY,
    command,
    is_training,
    outcome,
    start,
    tiny_run,
    train_here,
    wait_for,
    weights,
    write_sweep,
)
from own_code import NET, write_code

import scaling
from scaling import InputError, ScalingWarning, plan_sweeps
from scaling.study.folder import Study


def test_the_source_is_in_the_id_and_its_folder_is_not(tmp_path, monkeypatch):
    (tmp_path / "moved").mkdir()
    first = tiny_run(model=write_code(tmp_path)[0])
    assert tiny_run(model=write_code(tmp_path / "moved")[0], family="Mine").id == first.id
    monkeypatch.chdir(tmp_path)
    assert tiny_run(model="net:build").id == first.id
    assert tiny_run(model="net:build", model_args={"width": 16}).params > first.params
    (tmp_path / "parts.py").write_text((tmp_path / "parts.py").read_text().replace("ReLU", "GELU"))
    edited = tiny_run(model="net.py:build")
    assert edited.id != first.id
    kinds = [type(scaling.build_model(run.architecture)[0][2]).__name__ for run in (first, edited, first)]
    assert kinds == ["ReLU", "GELU", "ReLU"]


def test_an_installed_factory_and_the_ways_to_write_arguments(tmp_path):
    assert tiny_run(model="torchvision.models:resnet18").params == 11_181_642
    model = write_code(tmp_path)[0]
    nested = {"parameters": {key: {"value": value} for key, value in (TINY | {"model": model}).items()}}
    nested["parameters"]["model_args"] = {"parameters": {"width": {"values": [4, 6]}}}
    spellings = [
        plan_sweeps(nested),
        plan_sweeps(TINY | {"model": model, "model_args": [{"width": 4}, {"width": 6}]}),
        plan_sweeps(TINY | {"model": model, "model_args": {"width": 9}}, {"model_args.width": [4, 6]}),
    ]
    assert len({tuple(run.id for run in plan.runs) for plan in spellings}) == 1
    assert [json.loads(run.config.model_args) for run in spellings[0].runs] == [{"width": 4}, {"width": 6}]
    with pytest.warns(ScalingWarning, match="model_args has no effect"):
        plan_sweeps(TINY | {"model_args": {"width": 4}})


def test_the_manuals_files_work_as_they_stand(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", (ROOT / "docs/own-model.md").read_text(), re.S):
        (tmp_path / name).write_text(text)
    runs = plan_sweeps("mine.yaml", {"objective": "losses.py:Focal"}).runs
    (own, *_) = (run for run in runs if run.row()["family"] == "plain")
    train_here("study", own)
    assert outcome("study", own)[0][0]["test/accuracy"] > 0.7


FORWARD = "import torch\nclass Net(torch.nn.Linear):\n    def forward(self, x):\n        return {}\n"
FORWARD += "def build(num_classes):\n    return Net(28, num_classes)\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NET.replace("width=8):", "width=8)"), r"net\.py, line 6: `def build.*SyntaxError"),
        (NET.replace("nn.Flatten", "nn.Flaten"), r"net\.py, line 7: `layers = .*AttributeError"),
        (NET.replace("block(3,", "block('3',"), r"parts\.py, line 5"),
        (NET.replace("from parts", "from prats"), r"net\.py, line 3.*No module named 'prats'"),
        (NET.replace("def build", "def built"), "no function or class 'build'. Did you mean 'built'"),
        (NET.replace(", num_classes))", ", 3))"), r"gives \[2, 3\]. Make it return logits \[2, 10\]"),
        ("import sys\nsys.exit(0)", r"line 2.*SystemExit"),
        (FORWARD.format("super().forward(x.flatten(1))"), r"net\.py, line 4.*shapes cannot be multiplied"),
        (FORWARD.format("super().forward(torch.fft.fft(x).real.mean((1, 2)))"), "does not know .*fft.*uncounted_flops"),
    ],
)
def test_a_mistake_is_shown_with_its_own_line_before_anything_starts(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        scaling.run_sweeps(TINY | {"model": write_code(tmp_path, text)[0]}, tmp_path / "study")
    assert not (tmp_path / "study").exists()


def test_the_user_can_count_what_the_counter_cannot(tmp_path):
    model = write_code(tmp_path, FORWARD.format("super().forward(torch.fft.fft(x).real.mean((1, 2)))"))[0]
    assert tiny_run(model=model, uncounted_flops=1000).flops_per_image == 3 * (2 * 28 * 10 + 1000)


def test_batchnorm_is_averaged_and_keeps_its_pace_under_accumulation(tmp_path):
    model = write_code(tmp_path)[0]
    means = {}
    for name, settings, resources in (
        ("plain", {}, {}),
        ("averaged", {"weight_average": 0.9}, {}),
        ("pieces", {}, {"micro_batch": 4}),
    ):
        run = tiny_run(model=model, lr=1e-9, budget="5 steps", **settings)
        train_here(tmp_path / name, run, **resources)
        (stored,) = filter(Study(tmp_path / name).result, Study(tmp_path / name).runs())
        means[name] = weights(tmp_path / name, stored)["0.1.running_mean"].norm()
    assert means["averaged"] < 0.8 * means["plain"]
    assert means["pieces"] == pytest.approx(float(means["plain"]), rel=0.1)


@pytest.mark.slow
def test_one_sweep_compares_three_kinds_of_model_under_two_optimisers_without_running_their_code_again(tmp_path):
    marker = tmp_path / "ran"
    model = write_code(tmp_path, NET + f"\nopen({str(marker)!r}, 'w').close()\n")[0]
    models = ["ViT-nano", "timm:test_resnet", model]
    sweep = write_sweep(
        tmp_path, model=models, pretrained=False, optimizer=["adamw", "muon"], seed=[0, 1], max_val_images=100
    )
    command("run", sweep, "--out", study := tmp_path / "study")
    assert [path.read_text() for path in study.glob("code/*/net.py")] == [(tmp_path / "net.py").read_text()]
    marker.unlink()
    by_family, by_optimizer = (
        json.loads(command("compare", study, "--cost", "images", "--json", *by).stdout)
        for by in ([], ["--by", "optimizer"])
    )
    assert {each["family"] for each in by_family["ranking"]} == {"vit", "resnet", "build"}
    assert {each["family"] for each in by_optimizer["ranking"]} == {"adamw", "muon"}
    command("status", study)
    command("report", study, "--out", tmp_path / "report")
    assert not marker.exists()


@pytest.mark.slow
def test_on_two_ranks_a_killed_run_resumes_bit_for_bit_and_is_scored_as_it_is_saved(tmp_path):
    model, objective = write_code(tmp_path)
    settings = {
        "model": model,
        "objective": objective,
        "optimizer": "muon",
        "budget": "300 steps",
        "max_val_images": 50,
    }
    options = ["run", write_sweep(tmp_path, **settings), "--devices", 2, "--checkpoint-seconds", 0.2, "--out"]
    run = tiny_run(**settings).changed(batch_split=(2, 1))
    process = start(*options, tmp_path / "killed", start_new_session=True)
    wait_for(lambda: is_training(tmp_path / "killed", beyond=10))
    for worker in psutil.Process(process.pid).children(recursive=True):
        worker.send_signal(signal.SIGKILL)
    process.kill()
    assert Study(tmp_path / "killed").checkpoints(run)
    assert Study(tmp_path / "killed").result(run) is None
    for name in ("killed", "whole"):
        command(*options, tmp_path / name)
    assert outcome(tmp_path / "killed", run) == outcome(tmp_path / "whole", run)

    data, network = scaling.RunData(run), scaling.load_trained(Study(tmp_path / "whole").run_dir(run)).network()
    batches = [data.on_after_batch_transfer(batch, 0) for batch in data.test_dataloader()]
    with torch.no_grad():
        loss = torch.nn.functional.cross_entropy(
            torch.cat([network(b.images) for b in batches]), torch.cat([b.targets for b in batches])
        )
    assert outcome(tmp_path / "whole", run)[0][0]["test/loss"] == pytest.approx(float(loss), rel=1e-5)

"""What every family must do: learn, resume, be counted, probed, fine-tuned and exported."""

import runpy

import pytest
import torch
from helpers import outcome, tiny_run, train_here
from own_code import write_code

from scaling import build_model, evaluate_transfer, export_model, load_trained
from scaling.families import our_families
from scaling.models.flop_counter import counting
from scaling.study.folder import Study
from scaling.train.starting import new_network
from scaling.train.trial import step_cost

FAMILIES = {
    "vit": {"model": "ViT-nano"},
    "resnet": {"model": "BiT-nano", "stem_stride": 4},
    "hybrid": {"model": "Hybrid-nano", "stem_stride": 7},
    "convnext": {"model": "ConvNeXt-nano"},
    "swin": {"model": "Swin-nano"},
    "mixer": {"model": "Mixer-nano"},
    "efficientnet": {"model": "timm:test_efficientnet_gn", "pretrained": False},
    "build": {},
}
BY_RECIPE = {f"{name}-recipe": {"model": name, "max_val_images": 20} for name in our_families()}


@pytest.mark.parametrize("family", FAMILIES | BY_RECIPE)
def test_a_family_keeps_the_contract(tmp_path, family):
    settings = (FAMILIES | BY_RECIPE)[family] or {"model": write_code(tmp_path)[0]}
    run = tiny_run(**settings, data="digits", image_size=28, augmentation="none", budget="150 steps", lr=0.003)
    assert run.row()["family"] == family.removesuffix("-recipe")
    assert step_cost(run).flops == run.flops_per_image

    train_here(tmp_path / "whole", run)
    train_here(tmp_path / "parts", run, stop_after=25)
    train_here(tmp_path / "parts", run)
    assert outcome(tmp_path / "whole", run) == outcome(tmp_path / "parts", run)
    assert outcome(tmp_path / "whole", run)[0][0]["test/accuracy"] > 0.2

    folder, images = Study(tmp_path / "whole").run_dir(run), torch.randn(2, 3, 28, 28, requires_grad=True)
    logits = load_trained(folder).network()(images)
    logits.square().sum().backward()
    assert images.grad[..., :2, :2].any()
    assert images.grad[..., -2:, -2:].any()
    assert torch.equal(runpy.run_path(export_model(folder, tmp_path / "out") / "model.py")["load"]()(images), logits)
    assert evaluate_transfer(folder, "digits", shots=[5])[0].accuracy > 0.3

    tuned = tiny_run(model=str(folder), data="shapes-count", freeze="body")
    before, after = load_trained(folder).weights, new_network(tuned)
    kept = {name for name, weight in after.named_parameters() if not weight.requires_grad}
    assert len(kept) == len(list(after.parameters())) - 2
    assert all(torch.equal(after.get_parameter(name), before[name]) for name in kept)
    assert tuned.flops_per_image == pytest.approx(run.flops_per_image / 3, rel=0.02)


@pytest.mark.parametrize(
    ("model", "dials"),
    [("BiT", ["stem_stride"]), ("Hybrid", ["stem_stride", "patch_size"]), ("ConvNeXt", ["stem_stride"])]
    + [(name, ["patch_size"]) for name in ("ViT", "Swin", "Mixer")],
)
def test_every_family_has_a_way_to_be_cheap(model, dials):
    dear, cheap = (tiny_run(model=f"{model}-nano", image_size=32, **dict.fromkeys(dials, step)) for step in (2, 8))
    assert cheap.flops_per_image < dear.flops_per_image / 2
    assert build_model(cheap.architecture)(torch.zeros(1, 3, 32, 32)).shape == (1, 10)


def test_a_stems_usual_stride_is_the_same_run_and_a_vit_has_none():
    assert tiny_run(model="BiT-nano", stem_stride=2).id == tiny_run(model="BiT-nano").id
    assert tiny_run(stem_stride=4).id == tiny_run().id


@pytest.mark.parametrize("groups", [1, 4, 16])
def test_a_grouped_convolution_costs_its_arithmetic_forward_and_twice_that_backward(groups):
    layer, images = torch.nn.Conv2d(16, 32, 3, padding=1, groups=groups), torch.ones(1, 16, 5, 5, requires_grad=True)
    with counting() as forward:
        total = layer(images).sum()
    with counting() as backward:
        total.backward()
    assert forward.flops == 2 * 25 * 32 * 9 * 16 // groups == backward.flops / 2

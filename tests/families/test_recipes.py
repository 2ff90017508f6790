"""A family's recipe gives every setting, at any budget and for any data, and arrives at the published ones."""

import copy
import json
import runpy
import sys

import pytest
import torch
from helpers import train_here
from hypothesis import given, settings, strategies as st
from torch import nn

import scaling
import scaling.families
from scaling.families import our_families
from scaling.families.training import TRAINING_SPACE, batch_size, flops_per_image
from scaling.inspection.attention import visit_attention
from scaling.models.cost import is_small, model_cost
from scaling.models.fast import speed_up
from scaling.models.initialising import first_convolution, start_near_identity, whiten
from scaling.models.names import family_architecture
from scaling.study.folder import Study
from scaling.sweep.calibrate import StepTiming
from scaling.sweep.from_family import with_recipe
from scaling.sweep.resolve import Resolver

FAMILIES = list(our_families())
IMAGENET = {"images": 1_271_167, "side": 224, "classes": 1000}
SMALL = {"data": "fashion-mnist-small", "budget": "1e10 flops"}


def planned(name, flops, images, side, classes):
    family = our_families()[name]
    config = with_recipe(family, {"data": "", "model": name, "budget": f"{flops} flops"}, flops, images, side, classes)
    return config, family_architecture(family, config, classes)


def run_of(model, **keys):
    return Resolver()(SMALL | {"model": model} | keys)


@pytest.mark.parametrize("name", FAMILIES)
@settings(max_examples=40)
@given(st.floats(8, 21), st.floats(1.5, 8.5), st.integers(8, 600), st.integers(2, 20_000))
def test_a_recipe_stays_in_its_space_and_within_the_images(name, log_flops, log_images, side, classes):
    config, shape = planned(name, 10**log_flops, round(10**log_images), side, classes)
    assert all(getattr(config, key) in values for key, values in our_families()[name].space.items())
    assert all(getattr(config, key) in TRAINING_SPACE[key] for key in ("optimizer", "lr", "batch_size", "augmentation"))
    assert shape.image_size <= side


@pytest.mark.parametrize("name", FAMILIES)
def test_the_network_grows_with_the_budget_and_costs_what_was_meant(name):
    budgets = [1e11, 1e13, 1e15, 1e17]
    costs = [model_cost(planned(name, flops, 10**6, 224, 10)[1]).train_flops for flops in budgets]
    assert costs == sorted(costs)
    assert all(0.5 < cost / flops_per_image(flops, 10**6) < 2 for cost, flops in zip(costs, budgets, strict=True))


@pytest.mark.parametrize("name", ["vit", "resnet", "hybrid", "convnext"])
def test_the_head_is_pooled_where_many_classes_have_few_images_each(name):
    def head(images, classes):
        return planned(name, 1e12, images, 32, classes)[0].pool

    assert head(images=5000, classes=100) == "avg"
    assert head(images=5000, classes=10) == "flat"
    assert head(images=45_000, classes=100) == "flat"


@pytest.mark.parametrize("name", ["convnext", "swin"])
def test_only_a_small_pyramid_with_a_flat_head_slows_its_outer_layers(name):
    def outer_rate(flops, images, classes):
        return planned(name, flops, images, 32, classes)[0].outer_rate

    assert outer_rate(1e11, images=45_000, classes=10) == 0.2
    assert outer_rate(1e12, images=45_000, classes=10) == 1
    assert outer_rate(1e11, images=1000, classes=100) == 1


@pytest.mark.parametrize(
    ("flops", "images", "stages"), [(1e10, 45_000, 1), (1e11, 45_000, 1), (3e11, 45_000, 2), (1e10, 1000, 2)]
)
def test_a_tiny_convnext_has_one_stage_if_the_images_can_bear_its_flat_head(flops, images, stages):
    config, _ = planned("convnext", flops, images, 32, 10)
    assert (config.stages, config.pool) == (stages, "flat")


# The budget is what the published model took on ImageNet: its multiply-adds x 6 x 1.28M images x its epochs.
PUBLISHED = {
    # big_vision's vit_s16_i1k.py, for arXiv 2205.01580: 90 epochs, batch 1,024, RandAugment and Mixup.
    "ViT-S/16": ("vit", 3.2e18, 22e6, 16, 1024, 0.0),
    # DeiT's defaults: 300 epochs, batch 1,024, smoothing 0.1.
    "DeiT-B": ("vit", 4.0e19, 86e6, 16, 1024, 0.1),
    # The A3 recipe of arXiv 2110.00476: 100 epochs and a batch of 2,048.
    "ResNet-50": ("resnet", 3.1e18, 25.6e6, 4, 2048, 0.0),
    # The ViT paper's hybrid, at the 300 epochs and the batch of 4,096 that its Table 3 gives ImageNet.
    "R50+ViT-B/16": ("hybrid", 5.0e19, 98.7e6, 16, 4096, 0.1),
    # ConvNeXt's TRAINING.md: a batch of 4,096.
    "ConvNeXt-B": ("convnext", 3.6e19, 89e6, 4, 4096, 0.5),
    # Swin-Transformer's swin_small_patch4_window7_224.yaml.
    "Swin-S": ("swin", 2.0e19, 50e6, 4, 1024, 0.3),
    # big_vision's mlp_mixer_i1k.py: 300 epochs, batch 4,096, RandAugment and Mixup.
    "Mixer-B/16": ("mixer", 2.9e19, 60e6, 16, 4096, 0.1),
}


@pytest.mark.parametrize(("name", "flops", "params", "step", "batch", "dropped"), PUBLISHED.values(), ids=PUBLISHED)
def test_on_imagenet_a_recipe_is_near_a_published_one(name, flops, params, step, batch, dropped):
    config, shape = planned(name, flops, **IMAGENET)
    assert (shape.image_size, shape.patch_size or shape.stem_stride) == (224, step)
    assert not is_small(shape), "planning it would allocate its weights"
    assert 1 / 1.6 < model_cost(shape).params / params < 1.6
    assert 1 / 2 <= config.batch_size / batch <= 2
    assert config.stochastic_depth == pytest.approx(dropped, abs=0.2)
    assert (config.precision, config.augmentation, config.label_smoothing, config.pool) == ("bf16", "deit", 0.1, "avg")


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("flops", [1e18, 1e21])
def test_the_whole_range_on_imagenet_keeps_to_published_settings(name, flops):
    config, shape = planned(name, flops, **IMAGENET)
    assert (shape.image_size, config.precision, config.augmentation) == (224, "bf16", "deit")
    assert (shape.patch_size or shape.stem_stride) in (4, 16)
    assert 1024 <= config.batch_size <= 4096
    assert 0 < config.stochastic_depth <= 0.5


def test_augmentation_grows_with_the_epochs():
    configs = [planned("vit", 1e12, images, 32, 10)[0] for images in (10**6, 10_000, 300)]
    assert [config.augmentation for config in configs] == ["flip", "pad_crop", "pad_crop"]
    assert configs[1].max_shift < configs[2].max_shift
    assert configs[1].mixup < configs[2].mixup


def test_a_handful_of_images_still_gets_enough_steps():
    assert run_of("vit", subset=20).steps > 100


def test_a_recipe_does_not_mirror_digits():
    assert (
        run_of("resnet", data="digits", image_size=16, subset=100, budget="1e11 flops").config.augmentation == "shift"
    )


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(
    "keys",
    [
        {"lr": 1e-3, "whiten": False},
        {"width": 40, "depth": 2},
        {"image_size": 28},
        {"optimizer": "adamw", "pool": "avg"},
    ],
)
def test_a_key_of_the_sweep_wins_and_the_keys_of_a_run_give_it_again(name, keys):
    run = run_of(name, **keys)
    assert run.config.model_dump(include=set(keys)) == keys
    assert Resolver()(run.sweep_keys()).id == run.id


@pytest.mark.parametrize("name", FAMILIES)
def test_a_named_recipe_replaces_the_training_and_keeps_the_familys_scale(name):
    own, paper = run_of(name).config, run_of(name, recipe="paper").config
    assert (paper.optimizer, paper.whiten, paper.loss, paper.schedule) == ("adamw", False, "sigmoid", "linear")
    assert (paper.image_size, paper.width, paper.batch_size) == (own.image_size, own.width, own.batch_size)


def test_the_image_follows_a_patch_size_that_the_sweep_gives():
    assert [run_of(name, patch_size=7).architecture.image_size for name in ("vit", "hybrid")] == [14, 14]


def test_a_choice_that_a_family_lacks_is_refused():
    with pytest.raises(scaling.InputError, match=r"resnet has no pool 'token'\. Use flat or avg"):
        run_of("resnet", pool="token")


@pytest.mark.parametrize(("budget", "images"), [("3 epochs", 27_000), ("200k images", 200_000), ("500 steps", 32_000)])
def test_a_budget_in_other_units_gets_the_network_that_suits_its_length(budget, images):
    run = run_of("vit", budget=budget)
    assert run.images_seen == pytest.approx(images, abs=64)
    assert run.flops_per_image == pytest.approx(flops_per_image(run.train_flops, 9000), rel=0.5)


def test_a_time_buys_a_larger_network_on_a_faster_machine():
    slow, fast = (
        Resolver(lambda run, speed=speed: StepTiming(0.004 + run.step_flops / speed))(
            SMALL | {"model": "vit", "budget": "1 minute"}
        )
        for speed in (1e9, 1e12)
    )
    assert fast.params > 3 * slow.params
    assert slow.steps * (0.004 + slow.step_flops / 1e9) == pytest.approx(60, rel=0.01)


@pytest.mark.parametrize(
    ("cpu_has_bf16", "seconds", "keys", "precision"),
    [
        (True, 300, {}, "bf16"),
        (False, 300, {}, "fp32"),
        (True, 300, {"precision": "fp32"}, "fp32"),
        (True, 2, {}, "fp32"),
    ],
)
def test_a_long_time_is_spent_in_bf16_on_a_cpu_that_has_it(cpu_has_bf16, seconds, keys, precision):
    speeds = {"fp32": 1e11, "bf16": 2e11}
    resolve = Resolver(lambda run: StepTiming(run.step_flops / speeds[run.config.precision], cpu_has_bf16))
    run = resolve(SMALL | {"model": "vit", "budget": f"{seconds} seconds"} | keys)
    assert run.config.precision == precision
    assert run.train_flops == pytest.approx(speeds[precision] * seconds, rel=0.01)


def test_muons_products_are_paid_from_the_budget_and_adamw_has_none():
    keys = {"width": 16, "depth": 1, "mlp_ratio": 2}
    muon, adamw = run_of("vit", **keys), run_of("vit", **keys, optimizer="adamw")
    # Three iterations of three products, for the queries, keys and values, the projection, and the MLP's two layers.
    square = 3 * (4 * 16**2 * 16 + 2 * 16**3)
    # A wide matrix takes two products of its own size, and nine of its Gram matrix's.
    assert muon.optimizer_flops == square + sum(4 * 16**2 * longer + 9 * 2 * 16**3 for longer in (48, 32, 32))
    assert adamw.optimizer_flops == 0
    assert muon.steps == 10**10 // (64 * muon.flops_per_image + muon.optimizer_flops) < adamw.steps


def test_a_plan_shows_what_the_recipe_chose():
    plan = scaling.plan_sweeps(SMALL | {"model": "vit", "seed": [0, 1]})
    assert f"vit at 1e10 flops on 9k images: image_size={plan.runs[0].config.image_size} " in str(plan)
    assert "optimizer=muon" in str(plan)


@pytest.mark.parametrize("in_pairs", [False, True])
def test_a_whitened_layer_decorrelates_its_patches(in_pairs):
    images = torch.nn.functional.avg_pool2d(torch.randn(500, 3, 9, 9, generator=torch.Generator().manual_seed(0)), 2, 1)
    layer = torch.nn.Conv2d(3, 6, 2, 2)
    whiten(layer, images + 0.3, in_pairs)
    outputs = layer(images + 0.3).transpose(0, 1).flatten(1).detach()
    distinct = outputs[:3] if in_pairs else outputs
    assert torch.allclose(distinct.cov(), torch.eye(len(distinct)), atol=0.15)
    assert outputs.mean(dim=1).abs().max() < 1e-4
    assert not in_pairs or torch.allclose(outputs[:3], -outputs[3:], atol=1e-5)


def test_no_whitened_filter_is_dead_on_grey_images():
    images = torch.rand(200, 1, 8, 8, generator=torch.Generator().manual_seed(0)).expand(-1, 3, -1, -1)
    layer = torch.nn.Conv2d(3, 12, 2, 2)
    whiten(layer, images, in_pairs=False)
    assert layer(images).std(dim=(0, 2, 3)).min() > 0.5


def test_an_identity_start_passes_convolutions_through_and_mimics_attention():
    network = scaling.build_model(run_of("hybrid", width=64, heads=1).architecture)
    before = first_convolution(network).weight.clone()
    start_near_identity(network)
    conv = network.patch_embed.backbone.blocks[0].branch[2][0]
    maps = torch.randn(1, conv.in_channels, 3, 3)
    assert torch.allclose(conv(maps), maps, atol=1e-6)
    assert torch.equal(first_convolution(network).weight, before)
    queries, keys, values = network.blocks[0].attn.qkv.weight.detach().chunk(3)
    assert (queries.T @ keys).diag().mean() == pytest.approx(0.7, abs=0.05)
    assert (network.blocks[0].attn.proj.weight.detach() @ values).diag().mean() == pytest.approx(-0.4, abs=0.05)


@pytest.mark.parametrize("pool", ["flat", "token"])
def test_relative_positions_start_local_and_inspection_sees_the_true_attention(pool):
    run = run_of("vit", image_size=28, patch_size=4, depth=1, pool=pool)
    network, images = scaling.build_model(run.architecture), torch.randn(2, 3, 28, 28)
    attention, seen = network.blocks[0].attn, {}
    attention.qkv.register_forward_hook(lambda _, __, packed: seen.update(packed=packed))
    attention.proj.register_forward_pre_hook(lambda _, inputs: seen.update(mixed=inputs[0]))
    visit_attention(network, images, lambda _, maps: seen.update(maps=maps))
    values = seen["packed"].unflatten(2, (3, attention.num_heads, -1))[:, :, 2].transpose(1, 2)
    assert torch.allclose((seen["maps"] @ values).transpose(1, 2).flatten(2), seen["mixed"], atol=1e-5)
    centre = attention.relative_bias()[0, -49:, -49:][24].view(7, 7)
    assert centre[3, 3] > centre[3, 4] == centre[2, 3] > centre[0, 0]


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("vit", {"patch_size": 4}),
        ("vit", {"patch_size": 4, "pool": "token"}),
        ("vit", {"patch_size": 4, "width": 24, "heads": 3}),
        # Its last stage halves 4 x 4 cells to 2 x 2.
        ("resnet", {"stem_stride": 4, "stages": 2}),
        ("resnet", {"pool": "avg"}),
        ("resnet", {"norm": "group"}),
        ("hybrid", {}),
        ("mixer", {"patch_size": 4}),
        ("swin", {"patch_size": 2, "image_size": 16}),
    ],
)
def test_the_fast_layers_give_a_recipes_logits_and_gradients(family, keys):
    shape = run_of(family, **{"image_size": 28, "depth": 2} | keys).architecture
    plain = scaling.build_model(shape).double()
    for weight in plain.head.parameters():
        nn.init.normal_(weight)
    images = torch.randn(3, 3, shape.image_size, shape.image_size, dtype=torch.float64)
    results = []
    for network in (plain, speed_up(copy.deepcopy(plain))):
        logits = network(images)
        logits.square().sum().backward()
        results.append({"logits": logits} | {key: weight.grad for key, weight in network.named_parameters()})
    torch.testing.assert_close(*results)


@pytest.mark.parametrize(("depth", "precision"), [(3, torch.bfloat16), (6, torch.float32)])
def test_in_bf16_only_a_shallow_vit_rounds_its_tokens_and_its_logits_stay_close(depth, precision):
    torch.manual_seed(0)
    plain = scaling.build_model(run_of("vit", image_size=28, patch_size=4, width=32, depth=depth).architecture)
    for weight in plain.head.parameters():
        nn.init.normal_(weight)
    fast, images, tokens = speed_up(copy.deepcopy(plain)), torch.randn(8, 3, 28, 28), []
    fast.blocks.register_forward_hook(lambda _, __, output: tokens.append(output))
    with torch.autocast("cpu", torch.bfloat16):
        logits = fast(images)
    assert (tokens[0].dtype, tokens[0].is_contiguous()) == (precision, True)
    assert (logits - plain(images)).norm() < 0.02 * plain(images).norm()


OWN_FAMILY = """
from torch import nn

from scaling import Family, Log, flops_per_image


def network(num_classes, image_size, width, kernel):
    body = nn.Conv2d(3, width, 4, 4), nn.GELU(), nn.Conv2d(width, width, kernel, padding="same"), nn.GELU()
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(width * (image_size // 4) ** 2, num_classes))


def recipe(budget, images, side, classes):
    return {"width": 2 * round((flops_per_image(budget, images) / 3456) ** 0.5), "kernel": 3, "image_size": 16}


FAMILY = Family("plain", "Two convolutions.", {"width": Log(2, 512), "kernel": Log(1, 7)}, recipe, network)
"""


def test_a_users_family_gets_its_recipe_and_the_shared_training(tmp_path):
    (tmp_path / "net.py").write_text(OWN_FAMILY)
    model = f"{tmp_path}/net.py:FAMILY"
    run = run_of(model, max_test_images=500)
    assert (run.row()["family"], run.config.optimizer, run.architecture.image_size) == ("plain", "muon", 16)
    assert run_of(model, budget="1e12 flops").params > 2 * run.params
    assert json.loads(run_of(model, width=6, **{"model_args.kernel": 5}).config.model_args) == {"width": 6, "kernel": 5}
    train_here(tmp_path / "study", run)
    assert Study(tmp_path / "study").result(run)["metrics"]["test/accuracy"] > 0.7
    exported = scaling.export_model(Study(tmp_path / "study").run_dir(run), tmp_path / "out")
    assert runpy.run_path(exported / "model.py")["load"]()(torch.zeros(1, 3, 16, 16)).shape == (1, 10)


NEW_FAMILY = """
from dataclasses import replace

from scaling.families import resnet

FAMILY = replace(resnet.FAMILY, name="grouped", recipe=lambda *task: resnet.recipe(*task) | {"norm": "group"})
"""


def test_one_file_adds_a_family_to_ours(tmp_path, monkeypatch, request):
    (tmp_path / "grouped.py").write_text(NEW_FAMILY)
    monkeypatch.setattr(scaling.families, "__path__", [*scaling.families.__path__, str(tmp_path)])
    request.addfinalizer(our_families.cache_clear)
    request.addfinalizer(lambda: sys.modules.pop("scaling.families.grouped"))
    our_families.cache_clear()
    run = run_of("grouped")
    assert (run.row()["family"], run.architecture.norm) == ("grouped", "group")
    assert scaling.build_model(run.architecture)(torch.zeros(1, 3, *[run.config.image_size] * 2)).shape == (1, 10)


@pytest.mark.parametrize(("flops", "batch"), [(3e10, 128), (6e11, 128), (5e12, 256)])
def test_for_a_budget_in_time_a_small_resnet_is_wider_and_takes_fewer_steps(flops, batch):
    family = our_families()["resnet"]
    timed, counted = (
        with_recipe(family, {"data": "", "model": "resnet", "budget": budget}, flops, 45_000, 32, 10)
        for budget in ("1 minutes", f"{flops} flops")
    )
    assert timed.width % 8 == 0
    assert timed.width >= counted.width
    assert timed.batch_size == batch > counted.batch_size
    assert family.recipe_for_time(3e18, 1_271_167, 224, 1000) == family.recipe(3e18, 1_271_167, 224, 1000)


@pytest.mark.parametrize("name", ["vit", "resnet"])
@pytest.mark.parametrize("flops", [6e11, 5e12, 5e13])
@pytest.mark.parametrize("images", [3000, 20_000, 45_000])
def test_for_a_budget_in_time_the_warm_up_stays_short_and_an_epoch_keeps_its_steps(name, flops, images):
    family = our_families()[name]
    config = with_recipe(family, {"data": "", "model": name, "budget": "1 minutes"}, flops, images, 32, 10)
    steps = flops / model_cost(family_architecture(family, config, 10)).train_flops / config.batch_size
    assert 0.015 < config.warmup_steps / steps < 0.07
    assert config.batch_size <= max(batch_size(flops, images), images / 100)

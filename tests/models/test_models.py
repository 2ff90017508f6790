import copy
from itertools import pairwise

import pytest
import timm
import torch

from scaling import InputError, build_model, describe_models, resolve_model
from scaling.models.fast import speed_up
from scaling.models.names import MODEL_NAMES
from scaling.tables.paper import published

FAMILIES = ("ViT", "BiT", "Hybrid", "ConvNeXt", "Swin", "Mixer")
LADDERS = [[f"{family}-{size}" for size in ("nano", "micro", "mini", "midi")] for family in FAMILIES]


def described(name, **options):
    return describe_models([name], **options)[0]


def randomised(network):
    torch.manual_seed(0)
    for weight in network.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    return network


def test_vit_b16_matches_the_published_counts_exactly():
    row = described("ViT-B/16")
    assert (row["params"], row["forward_flops"]) == (86_567_656, 35_127_656_448)


@pytest.mark.parametrize(
    ("name", "params", "multiply_adds"),
    [("ConvNeXt-T", 28_589_128, 4.46e9), ("Swin-T", 28_288_354, 4.49e9), ("Mixer-B/16", 59_880_472, 12.60e9)],
)
def test_the_later_families_match_their_published_counts(name, params, multiply_adds):
    row = described(name)
    assert (row["params"], row["forward_flops"] / 2) == (params, pytest.approx(multiply_adds, rel=0.002))


def test_parameters_match_the_reference_code():
    for name, params in published("param_counts").itertuples(index=False):
        assert described(name)["params"] == params, name


def test_all_of_table_6_matches_within_five_and_a_half_percent():
    table, params = published("table6_scaling"), published("table6_params").set_index("model")["params"]
    assert len(table) == 18
    for row in table.itertuples():
        ours = described(row.model)
        assert ours["train_flops"] * 303e6 * row.epochs == pytest.approx(row.exaflops * 1e18, rel=0.055), row.model
        assert (ours["name"], ours["family"], ours["params"]) == (row.model, row.family, params[row.model])


def test_counting_allocates_no_weights():
    # This head alone would take 3 TB.
    assert described("ViT-B/16", classes=10**9)["params"] == 86_567_656 + 769 * (10**9 - 1000)


@pytest.mark.parametrize("ladder", LADDERS)
def test_each_ladder_rises_from_about_one_mflop(ladder):
    flops = [row["forward_flops"] for row in describe_models(ladder, image_size=28, classes=10)]
    assert 0.7e6 < flops[0] < 1.5e6
    assert all(larger > 3 * smaller for smaller, larger in pairwise(flops))


@pytest.mark.parametrize("name", ["ViT-nano", "BiT-nano", "Hybrid-nano", "Hybrid-micro", "BiT-micro"])
@pytest.mark.parametrize(("size", "patch"), [(28, 4), (28, 7), (35, 5), (64, 8)])
def test_every_weight_and_every_corner_of_the_image_reaches_the_logits(name, size, patch):
    _, shape = resolve_model(name, image_size=size, classes=7, patch_size=patch, pre_logits=True)
    network, images = randomised(build_model(shape)), torch.randn(2, 3, size, size, requires_grad=True)
    logits = network(images)
    logits.square().sum().backward()
    assert logits.shape == (2, 7)
    assert all(weight.grad.any() for weight in network.parameters())
    assert images.grad[..., :2, :2].any()
    assert images.grad[..., -2:, -2:].any()
    if shape.family != "resnet":
        assert network.pos_embed.shape[1] == 1 + (size // patch) ** 2


@pytest.mark.parametrize("name", ["ViT-nano", "BiT-nano", "Hybrid-nano"])
def test_the_head_starts_at_its_bias_and_no_kernel_starts_at_zero(name):
    network = build_model(resolve_model(name, image_size=28, classes=5)[1], head_bias=-10)
    assert (network(torch.randn(2, 3, 28, 28)) == -10).all()
    assert all(weight.any() for weight in network.parameters() if weight.ndim == 4)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("ViT-Ti/16", "vit_tiny_patch16_224"),
        ("R50x1", "resnetv2_50x1_bit"),
        ("R26+ViT-S/32", "vit_small_r26_s32_224"),
        ("ConvNeXt-T", "convnext_tiny"),
        ("Swin-T", "swin_tiny_patch4_window7_224"),
        ("Mixer-S/32", "mixer_s32_224"),
    ],
)
def test_the_papers_models_compute_what_timms_do(ours, theirs):
    network, reference = randomised(build_model(resolve_model(ours)[1])).eval(), timm.create_model(theirs).eval()
    for mine, other in zip(network.parameters(), reference.parameters(), strict=True):
        other.data = mine.data.view_as(other)
    images = torch.randn(1, 3, 224, 224)
    torch.testing.assert_close(network(images), reference(images), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *((f"{family}-{size}", {}) for family in ("BiT", "Hybrid") for size in ("nano", "midi")),
        *((name, {}) for name in ("ViT-nano", "ViT-micro", "BiT-mini", "ConvNeXt-mini")),
        *(("ViT-nano", {"width": 20, "patch_size": patch}) for patch in (2, 7)),
    ],
)
@pytest.mark.parametrize("pool", ["token", "avg"])
def test_the_fast_paths_give_the_same_logits_and_gradients(name, shape, pool):
    plain = randomised(build_model(resolve_model(name, image_size=28, classes=7, pool=pool, **shape)[1])).double()
    fast, images = speed_up(copy.deepcopy(plain)), torch.randn(3, 3, 28, 28, dtype=torch.float64)
    results = []
    for network in (plain, fast):
        logits = network(images)
        logits.square().sum().backward()
        results.append({"logits": logits, **{key: weight.grad for key, weight in network.named_parameters()}})
    torch.testing.assert_close(*results)


def test_shape_settings_reach_the_network():
    vit = build_model(resolve_model("ViT-nano", image_size=32, width=49, heads=7, depth=3, mlp_size=1, pool="avg")[1])
    assert (vit.embed_dim, len(vit.blocks), vit.blocks[0].mlp.fc1.out_features, vit.cls_token) == (49, 3, 1, None)
    resnet = build_model(resolve_model("BiT-nano", image_size=32, width=24, depth=3)[1])
    assert (resnet.num_features, [len(stage.blocks) for stage in resnet.stages]) == (192, [3, 3])


def test_names_are_canonical():
    assert [resolve_model(name)[0] for name in MODEL_NAMES] == list(MODEL_NAMES)
    spellings = {"r50X1": "ResNet50x1", "vit-b/16": "ViT-B/16", "R50+B/32": "R50x1+ViT-B/32", "resnet-nano": "BiT-nano"}
    assert {name: resolve_model(name)[0] for name in spellings} == spellings
    assert resolve_model("ViT-B/16", patch_size=32) == resolve_model("ViT-B/32")
    with pytest.raises(InputError, match="Did you mean 'ViT-nano'"):
        resolve_model("ViT-nanno")


@pytest.mark.parametrize("name", ["resnet18", "resnet34d", "vit_tiny_patch16_224", "EfficientNet_B0"])
def test_a_name_of_timms_is_pointed_to_its_prefix(name):
    with pytest.raises(InputError, match=f"Did you mean 'timm:{name.lower()}'"):
        resolve_model(name)

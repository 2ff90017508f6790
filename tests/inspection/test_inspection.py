import numpy as np
import pandas as pd
import pytest
import torch
from helpers import command, tiny_run, train_here

import scaling
from scaling import build_model, resolve_model
from scaling.inspection import attention, weights
from scaling.inspection.speed import peak_bytes
from scaling.study.folder import Study
from scaling.train.starting import new_network


def vit(name="ViT-nano", **shape):
    torch.manual_seed(0)
    network = build_model(resolve_model(name, image_size=28, classes=5, **shape)[1]).eval()
    torch.nn.init.normal_(network.head.weight)
    return network


def test_identity_attention_reaches_nowhere_and_uniform_attention_116_pixels():
    assert attention.mean_distance(torch.eye(197), 14, 224) == 0
    assert attention.mean_distance(torch.full((197, 197), 1 / 197), 14, 224) == pytest.approx(116.49, abs=0.005)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_head_that_attends_only_to_the_class_token_reaches_nowhere(monkeypatch, dtype):
    monkeypatch.setattr(attention, "sum_dtype", lambda _device: dtype)
    maps = torch.zeros(17, 17)
    maps[:, 0] = 1
    assert attention.mean_distance(maps, 4, 28) == 0


@pytest.mark.parametrize("name", ["ViT-nano", "Hybrid-nano"])
def test_the_extracted_maps_reproduce_the_fused_output(name):
    network = vit(name)
    maps = []
    seen = {}
    layer = network.blocks[-1].attn
    assert layer.fused_attn
    layer.qkv.register_forward_hook(lambda _, __, packed: seen.update(values=packed.unflatten(2, (3, 2, -1))[:, :, 2]))
    layer.register_forward_hook(lambda _, __, output: seen.update(output=output))
    attention.visit_attention(network, torch.randn(3, 3, 28, 28), lambda _, layer_maps: maps.append(layer_maps))
    mixed = (maps[-1] @ seen["values"].transpose(1, 2)).transpose(1, 2).flatten(2)
    torch.testing.assert_close(layer.proj(mixed), seen["output"])


def test_distances_do_not_depend_on_batching_and_a_hybrids_are_in_input_pixels():
    network = vit("Hybrid-nano")
    images = torch.randn(7, 3, 28, 28)
    whole = attention.attention_distances(network, [images])
    np.testing.assert_allclose(attention.attention_distances(network, images.split(3)), whole, rtol=1e-5)
    network.blocks[0].attn.qkv.weight.data.zero_()
    np.testing.assert_allclose(attention.attention_distances(network, [images]), 7 * attention.uniform_distance(4, 4))


def test_rollout_of_uniform_attention_has_its_closed_form():
    network = vit()
    for block in network.blocks:
        block.attn.qkv.weight.data.zero_()
    np.testing.assert_allclose(attention.rollout(network, torch.randn(1, 3, 28, 28)), 0.75 / 17, rtol=1e-5)


@pytest.mark.parametrize("pool", ["token", "avg"])
@pytest.mark.parametrize("positions", ["none", "learned", "learned_2d", "sincos"])
def test_shuffling_patches_changes_the_logits_only_with_position_embeddings(positions, pool):
    network = vit(positions=positions, pool=pool)
    images = torch.randn(2, 3, 28, 28)
    shuffled = images.roll((7, 14), dims=(2, 3))
    assert torch.allclose(network(images), network(shuffled), atol=1e-4) == (positions == "none")
    assert (weights.position_similarity(network) is None) == (positions == "none")


def test_two_dimensional_positions_share_their_rows_and_survive_a_new_resolution(tmp_path):
    run = tiny_run(positions="learned_2d", budget="3 steps")
    train_here(tmp_path, run)
    larger = new_network(tiny_run(model=str(Study(tmp_path).run_dir(run)), image_size=49)).eval()
    table = larger.pos_drop(larger.pos_embed)[0, 1:].view(7, 7, 32)
    assert torch.equal(table[3, 0, :16], table[3, 6, :16])
    assert torch.equal(table[0, 3, 16:], table[6, 3, 16:])


def test_the_first_component_is_the_direction_that_the_filters_vary_in():
    network = vit()
    direction = torch.nn.functional.normalize(torch.randn(147), dim=0)
    network.patch_embed.proj.weight.data += (5 + 3 * torch.randn(32, 1) * direction).view(32, 3, 7, 7)
    filters, are_components = weights.filters(network)
    assert (filters.shape, are_components) == ((28, 7, 7, 3), True)
    assert abs(filters[0].transpose(2, 0, 1).ravel() @ direction.numpy()) > 0.99


def test_a_study_is_inspected_and_its_report_shows_it(tmp_path):
    for model in ("ViT-nano", "Hybrid-nano", "BiT-nano"):
        for subset in (50, 500):
            train_here(tmp_path / "study", tiny_run(model=model, subset=subset, budget="3 steps", max_test_images=50))
    command("inspect", tmp_path / "study", "--data", "digits", "--images", 9, "--out", tmp_path / "out")
    distances = pd.read_csv(tmp_path / "out/attention_distance.csv")
    assert sorted(zip(distances["family"], distances["layer"], distances["head"], strict=True)) == [
        ("hybrid", 1, 1),
        ("hybrid", 1, 2),
        ("vit", 1, 1),
        ("vit", 1, 2),
        ("vit", 2, 1),
        ("vit", 2, 2),
    ]
    assert sorted(pd.read_csv(tmp_path / "out/attention_local_share.csv")["subset_size"]) == [50, 50, 500, 500]
    page = scaling.write_report(tmp_path / "study", tmp_path / "report").read_text()
    for title in ("Filters: BiT-nano", "Attention rollout: Hybrid-nano/7", "From pixels to logits", "Locality against"):
        assert title in page


def test_peak_memory_counts_what_is_alive_at_once_and_speed_is_drawn(tmp_path):
    layers = torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(9)))
    assert peak_bytes(layers, torch.zeros(1000)) == 3 * 4000
    small, large = scaling.compare_inference(["ViT-nano"], [28, 56], batch_size=4, out=tmp_path)
    assert small["patch_size"] == large["patch_size"] == 7
    assert small["peak_bytes"] < large["peak_bytes"]
    assert {path.stem for path in tmp_path.glob("*.png")} == {"images_per_second", "peak_bytes"}


def test_ablation_figures_tune_each_value_and_change_one_thing_at_a_time():
    base = {"family": "vit", "model": "m", "depth": 2, "width": 32, "patch_size": 7, "images_seen": 9, "train_flops": 1}
    cases = [("token", 1, 0.7), ("token", 2, 0.5), ("avg", 1, 0.4), ("avg", 2, 0.8)]
    table = pd.DataFrame([base | {"pool": pool, "lr": lr, "val/accuracy": score} for pool, lr, score in cases])
    table = pd.concat([table.assign(positions="learned"), table[:1].assign(positions="none")])
    assert scaling.choice_points(table, "pool")[["group", "lr"]].to_numpy().tolist() == [["avg", 2], ["token", 1]]
    shapes = [{}, {"depth": 4}, {"width": 64}, {"width": 16}, {"depth": 9, "width": 9}, {"depth": 1}]
    rows = [base | shape | {"val/accuracy": 0.5, "pool": "token"} for shape in shapes]
    points = scaling.shape_points(pd.DataFrame([*rows, base | {"val/accuracy": 0.9, "pool": "avg"}]))
    assert set(points["value"]) == {0.5}
    assert points.groupby("changed")["width"].agg(sorted).to_dict() == {"depth": [32] * 3, "width": [16, 32, 64]}

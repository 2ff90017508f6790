import pytest
import timm.optim
import torch
from helpers import TINY, outcome, tiny_run, train_here, weights
from own_code import write_code

import scaling
from scaling import InputError, ScalingWarning
from scaling.models.layers import rate_scales
from scaling.study.folder import Study
from scaling.train.objectives import make_objective
from scaling.train.optimizers import network_optimizer
from scaling.train.schedules import Schedule
from scaling.train.starting import new_network

DIGITS = {"data": "digits", "augmentation": "none"}


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    run = tiny_run(**DIGITS, model="Mixer-nano", budget="200 steps")
    train_here(folder, run)
    return folder, run


@pytest.mark.parametrize(
    "settings",
    [
        *({"optimizer": name} for name in ("muon", "lion", "madgrad", "lookahead_adamw")),
        {"optimizer": "adafactorbv", "optimizer_args": {"momentum": 0.5}, "layer_decay": 0.8},
        {"objective": "masked_patch"},
        {"objective": "own"},
    ],
    ids=str,
)
def test_a_branch_is_the_same_budget_trained_alone(tmp_path, settings):
    settings = DIGITS | settings | ({"objective": write_code(tmp_path)[1]} if "own" in settings.values() else {})
    short, long = (tiny_run(**settings, budget=f"{steps} steps") for steps in (12, 20))
    assert train_here(tmp_path / "shared", short, siblings=[long]) + train_here(tmp_path / "shared", long) == 22
    train_here(tmp_path / "alone", long)
    assert outcome(tmp_path / "shared", long) == outcome(tmp_path / "alone", long)


def test_an_optimiser_that_forgets_says_so_and_shares_no_trunk(tmp_path):
    class Forgetful(timm.optim.SGDW):
        steps = 0

        def step(self, closure=None):
            self.steps += 1
            loss = super().step(closure)
            self.param_groups[0]["params"][0].data *= 1 - 1e-3 / self.steps
            return loss

    from timm.optim._optim_factory import OptimInfo, default_registry

    default_registry.register(OptimInfo("forgetful", Forgetful))
    with pytest.warns(ScalingWarning, match="forgetful cannot resume exactly"):
        plan = scaling.plan_sweeps(TINY | {"optimizer": "forgetful", "budget": ["10 steps", "20 steps"]})
    assert plan.flops_scheduled == plan.flops_standalone
    train_here(tmp_path, plan.runs[1], stop_after=9)
    assert train_here(tmp_path, plan.runs[1]) == 20


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "muonn"}, "Did you mean 'muon'"),
        ({"optimizer": "adahessian"}, "cannot take a plain step"),
        ({"optimizer_args": {"epsilon": 1}}, "epsilon.*Check optimizer_args"),
        ({"objective": "mae"}, "classify, masked_patch, distill"),
        ({"objective": "masked_patch", "model": "BiT-nano"}, "needs a ViT or a hybrid"),
        ({"objective": "masked_patch", "objective_args": {"ratio": 1}}, "takes share"),
        ({"objective": "distill"}, "needs a teacher"),
    ],
)
def test_mistakes(settings, message):
    with pytest.raises(InputError, match=message):
        tiny_run(**settings)


def test_masked_patches_follow_the_papers_shares_and_never_see_a_label():
    run = tiny_run(objective="masked_patch")
    network = new_network(run)
    seen = []
    objective = make_objective(network, run)
    images = torch.rand(2000, 3, 28, 28) * 2 - 1
    network.pos_drop.register_forward_pre_hook(lambda _, x: seen.append(x[0][:, 1:] - network.pos_embed[:, 1:]))
    assert objective.losses(network, images, None).shape == (2000,)
    masked, same = (
        (seen[0] - other).abs().amax(dim=2) < 1e-5 for other in (objective.mask, network.patch_embed(images))
    )
    assert [masked.float().mean().item(), same.float().mean().item()] == pytest.approx([0.4, 0.55], abs=0.01)


def test_a_masked_run_is_scored_by_its_probe_and_can_be_fine_tuned(tmp_path):
    run = tiny_run(**DIGITS, objective="masked_patch", budget="60 steps")
    train_here(tmp_path, run)
    (metrics, first, *_, last), _ = outcome(tmp_path, run)
    assert last["train/loss"] < first["train/loss"] - 1
    assert metrics["test/accuracy"] > 0.3
    tuned = new_network(tiny_run(**DIGITS, model=str(Study(tmp_path).run_dir(run))))
    assert torch.equal(tuned.pos_embed, weights(tmp_path, run)["pos_embed"])


def test_a_student_pays_for_its_teacher_and_learns_from_it_alone(teacher, tmp_path):
    folder, taught_by = teacher
    settings = DIGITS | {"model": "Mixer-nano", "budget": "100 steps", "seed": 1}
    student = tiny_run(**settings, objective="distill", teacher=str(folder), objective_args={"teacher_weight": 1})
    assert student.flops_per_image == tiny_run(**settings).flops_per_image + taught_by.flops_per_image // 3
    train_here(tmp_path, student)
    assert outcome(tmp_path, student)[0][0]["test/accuracy"] > 0.6
    with pytest.raises(InputError, match="has 10 classes"):
        tiny_run(data="shapes-count", objective="distill", teacher=str(folder))


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_outer_rate_scales_the_first_step_of_the_whitened_kernel_and_the_head_alone(optimizer):
    def first_step(outer_rate):
        run = tiny_run(optimizer=optimizer, whiten=True, weight_decay=0, outer_rate=outer_rate)
        network = new_network(run)
        before = {name: weight.detach().clone() for name, weight in network.named_parameters()}
        stepper = network_optimizer(network, dict(network.named_parameters()), run.config)
        Schedule(stepper, run.config, run.steps)
        for weight in network.parameters():
            weight.grad = torch.randn_like(weight)
        stepper.step()
        return {name: (weight - before[name]).norm().item() for name, weight in network.named_parameters()}

    full, slow = first_step(1), first_step(0.25)
    outer = {"patch_embed.proj.weight", "head.weight", "head.bias"}
    for name in full:
        assert slow[name] / full[name] == pytest.approx(0.25 if name in outer else 1, rel=0.01), name


def test_frozen_layers_stay_and_cost_less_and_lower_layers_move_less(teacher, tmp_path):
    start = DIGITS | {"model": str(Study(teacher[0]).run_dir(teacher[1])), "weight_decay": 0}
    whole, frozen, decayed = (tiny_run(**start, **change) for change in ({}, {"freeze": 2}, {"layer_decay": 0.5}))
    assert whole.flops_per_image / 3 < frozen.flops_per_image < 0.8 * whole.flops_per_image
    assert tiny_run(**start, freeze="stem, blocks.0").flops_per_image == frozen.flops_per_image
    before = weights(*teacher)
    moved = {}
    for name, run in (("whole", whole), ("frozen", frozen), ("decayed", decayed)):
        train_here(tmp_path, run)
        after = weights(tmp_path, run)
        moved[name] = [
            (after[key] - before[key]).norm().item() for key in ("stem.proj.weight", "blocks.2.norm1.weight")
        ]
    assert moved["frozen"][0] == 0 < moved["frozen"][1]
    shares = [distance / full for distance, full in zip(moved["decayed"], moved["whole"], strict=True)]
    assert shares[0] < shares[1] < 1
    # The rate halves from the head down through three blocks, as in BEiT.
    scales = rate_scales(new_network(decayed), 0.5)
    assert [scales[key] for key in ("head.weight", "blocks.2.norm1.weight", "stem.proj.weight")] == [1, 0.5, 0.0625]


def test_sharding_is_refused_where_it_would_train_wrongly(tmp_path):
    with pytest.raises(InputError, match="Use ddp"):
        scaling.run_sweeps(
            TINY | {"optimizer": "muon"}, tmp_path, resources=scaling.Resources(devices=2, strategy="fsdp")
        )

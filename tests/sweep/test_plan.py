"""Sweep files, budgets, ids and plans."""

import math
import statistics

import pytest
from helpers import TINY, tiny_run, write_sweep
from hypothesis import given, strategies as st
from pictures import write_imagenet

from scaling import InputError, ScalingWarning, plan_sweeps
from scaling.study.config import READING_KEYS, RunConfig
from scaling.study.run import FAMILY_KEYS, OBSERVING_KEYS
from scaling.study.units import format_flops, parse_budget, subset_size
from scaling.sweep.file import read_sweep, shipped_sweeps
from scaling.sweep.resolve import Resolver
from scaling.sweep.settings import parse_overrides


def settings_of(tmp_path, text):
    (tmp_path / "sweep.yaml").write_text(text)
    return list(read_sweep(tmp_path / "sweep.yaml", {}).settings())


@pytest.mark.parametrize(
    ("text", "amount", "unit"),
    [
        ("5e10 flops", 5 * 10**10, "flops"),
        ("55 exaFLOPs", 55 * 10**18, "flops"),
        ("1.5PFLOP", 15 * 10**14, "flops"),
        ("10M images", 10**7, "images"),
        ("7 epochs", 7, "epochs"),
        ("1epoch", 1, "epochs"),
        ("2k steps", 2000, "steps"),
        ("30 minutes", 1800, "seconds"),
        ("1.5 h", 5400, "seconds"),
    ],
)
def test_budgets_as_people_write_them(text, amount, unit):
    assert (parse_budget(text).amount, parse_budget(text).unit) == (amount, unit)


def test_subsets_as_people_write_them():
    assert [subset_size(text, 10**8) for text in ("300", "1k", "1e4", "10M", "29%", "ALL")] == [
        *(300, 1000, 10**4, 10**7, 29 * 10**6, 10**8)
    ]


@given(st.integers(10**8, 10**15), st.sampled_from(["ViT-nano", "BiT-nano", "Hybrid-nano"]))
def test_a_flop_budget_ends_within_one_step_below_it(flops, model):
    run = tiny_run(budget=f"{flops} flops", model=model)
    assert flops - run.step_flops < run.train_flops <= flops


def test_epochs_are_epochs_of_the_subset():
    assert tiny_run(budget="4 epochs", subset=400).steps == tiny_run(budget="1600 images").steps == 100


def test_two_spellings_of_one_run_have_one_id():
    same = {"model": "vit-NANO/7", "budget": "320 images", "subset": "100%", "momentum": 0.5, "log_every": 3}
    assert tiny_run(**same, image_size=28, width=32, augmentation="pad_crop", lr="3e-3").id == tiny_run().id


def test_every_setting_that_can_change_a_result_changes_the_id():
    changes = {
        **{"model": "BiT-nano", "budget": "21 steps", "subset": 50, "subset_seed": 1, "image_size": 32, "seed": 1},
        **{"augmentation": "none", "patch_size": 4, "width": 48, "depth": 3, "heads": 4, "mlp_size": 64, "pool": "avg"},
        **{"pre_logits": True, "batch_size": 8, "optimizer": "sgd", "lr": 0.1, "weight_decay": 0, "beta1": 0.5},
        **{"beta2": 0.5, "clip_norm": 0, "schedule": "linear", "warmup_steps": 3, "cooldown_fraction": 0.5},
        **{"loss": "sigmoid", "head_bias": -1, "label_smoothing": 0.1, "dropout": 0.1, "stochastic_depth": 0.1},
        **{"precision": "bf16", "eval_every": 5, "early_stopping": True, "stratified": True},
        **{"squash": True, "positions": "none", "weight_average": 0.9, "max_val_images": 9, "max_test_images": 9},
        **{"refit": True, "optimizer_args": {"eps": 1e-6}, "objective": "masked_patch", "layer_decay": 0.5},
        **{"mirror": False, "max_shift": 0.25, "padding": "reflect", "alternate_flips": True, "mixup": 0.2},
        **{"whiten": True, "init": "identity", "balance_classes": True, "temperature": 2, "outer_rate": 0.5},
    }
    # These do nothing for a ViT from scratch, and have tests of their own.
    others = {
        "family",
        "pretrained",
        "model_args",
        "uncounted_flops",
        "stem_stride",
        "objective_args",
        "teacher",
        "freeze",
        "folds",
    }
    assert set(RunConfig.model_fields) - set(changes) - others == {
        "data",
        "recipe",
        "momentum",
        *FAMILY_KEYS,
        *OBSERVING_KEYS,
        *READING_KEYS,
    }
    ids = {tiny_run(**{"subset": 99} | {key: value}).id for key, value in changes.items()}
    assert len(ids | {tiny_run(subset=99).id}) == len(changes) + 1


def test_ids_and_defaults_never_change_since_stored_studies_depend_on_them():
    run = Resolver()({"data": "fashion-mnist-small", "model": "Hybrid-nano", "budget": "100 steps"})
    assert (run.id, run.trunk_id) == ("f6776d1167fbb290", "063aba5de78d9e0c")
    defaults = {
        "subset": "all",
        "subset_seed": 0,
        "image_size": 28,
        "augmentation": "pad_crop",
        "pre_logits": False,
        "batch_size": 64,
        "optimizer": "adamw",
        "lr": 0.001,
        "weight_decay": 0.1,
        "beta1": 0.9,
        "beta2": 0.999,
        "momentum": 0.9,
        "clip_norm": 1.0,
        "schedule": "wsd",
        "warmup_steps": 20,
        "cooldown_fraction": 0.2,
        "loss": "softmax",
        "label_smoothing": 0.0,
        "dropout": 0.0,
        "stochastic_depth": 0.0,
        "precision": "fp32",
        "early_stopping": False,
        "log_every": 10,
        "seed": 0,
    }
    assert defaults.items() <= run.config.model_dump().items()


def test_a_resnets_patch_sizes_collapse_into_one_run(tmp_path):
    plan = plan_sweeps(write_sweep(tmp_path, model=["ViT-nano", "BiT-nano"], patch_size=[4, 7]))
    assert [(run.config.model, run.architecture.patch_size) for run in plan.runs] == [
        *(("ViT-nano", 4), ("ViT-nano", 7), ("BiT-nano", None))
    ]


def test_five_doubling_budgets_cost_19_units_and_not_31(tmp_path):
    sweep = write_sweep(tmp_path, budget=[f"{100 * 2**power} steps" for power in range(5)])
    shared = plan_sweeps(sweep)
    unshared = plan_sweeps(sweep, {"schedule": "linear"})
    assert shared.flops_scheduled * 31 == shared.flops_standalone * 19
    assert unshared.flops_scheduled == unshared.flops_standalone


def test_the_papers_recipe_is_table_3_and_yields_to_the_file():
    run = Resolver()({"data": TINY["data"], "model": "R50x1+ViT-L/32", "budget": "7 epochs", "recipe": "paper"})
    config = run.config
    assert (config.lr, config.batch_size, config.warmup_steps, config.loss) == (2e-4, 4096, 10_000, "sigmoid")
    assert (config.image_size, config.schedule, config.clip_norm, config.head_bias) == (224, "linear", 0, -10)
    assert tiny_run(model="ViT-B/32", recipe="paper-imagenet").config.lr == TINY["lr"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"learning_rat": 1}, "unknown key 'learning_rat'. Did you mean 'lr'"),
        ({"patchsize": 4}, "Did you mean 'patch_size'"),
        ({"model": "ViT-nanno"}, "unknown model 'ViT-nanno'"),
        ({"patch_size": 8}, "patch_size 8 of ViT-nano does not divide image_size 28. Use 2, 4, 7 or 14, or set"),
        ({"subset": "10M"}, "larger than the data, which has 9,000"),
        ({"subset": [0.5, 1]}, "all of the data or one image"),
        ({"budget": "1e6 flops"}, "less than one step"),
        ({"budget": "1e30 flops"}, "the limit is"),
        ({"budget": 1e11}, "not a number with a unit"),
        ({"budget": "5 ms"}, "not a number with a unit"),
        ({"budget": None}, "budget is not set"),
        ({"lr": "0,001"}, "lr cannot be '0,001'"),
        ({"lr": -1}, "greater than 0"),
        ({"depth": True}, "not a switch"),
        ({"width": 33}, "does not split into the 2 heads"),
        ({"schedule": "cos"}, "'wsd', 'linear' or 'cosine'"),
        ({"recipe": "paper"}, "no row for ViT-nano"),
    ],
)
def test_a_mistake_names_its_place_and_cause(tmp_path, settings, message):
    sweep = write_sweep(tmp_path, **settings)
    with pytest.raises(InputError) as caught:
        plan_sweeps(sweep)
    assert str(caught.value).startswith(f"{sweep}: ")
    assert message in str(caught.value)


BOMB = "description: [&a [x, x]" + "".join(f", &{'a' * (n + 1)} [*{'a' * n}, *{'a' * n}]" for n in range(1, 60)) + "]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no"),
        ("parameters:\n\tlr: 1", "line 2.*Indent with spaces"),
        ("parameters:\n  lr: {value: 1}\n  lr: {value: 2}", "line 3.*duplicate key"),
        ("parameters: {lr: [1, 2]}", r"Write lr: \{values: \[1, 2\]\}"),
        ("parameters: {lr: {value: 0,001}}", "comma"),
        ("parameters: {lr: {values: []}}", "something in it"),
        ("paramters: {}", "Did you mean 'parameters'"),
        ("method: bayes", "run_cap"),
        ("method: bayes\nrun_cap: 5\nmetric: {name: test/accuracy}", "Did you mean 'val/accuracy'"),
        ("method: bayes\nrun_cap: 5\nmetric: {name: val_acc, goal: minimize}", "goal: maximize"),
        ("early_terminate: {type: hyperband, eta: 1}", "eta cannot be 1"),
        ("method: random\nparameters: {lr: {min: 0.1, max: 1.0}}", "run_cap"),
        ("parameters: {lr: {min: 0.1, max: 1.0}}", "method: random"),
        ("parameters: {seed: {min: 0, max: 9999}, depth: {min: 1, max: 99}}", "990,000 points"),
        ("parameters: {seed: {min: 0, max: 99999999999999}}", "more than 100,000"),
        ("parameters: &p {group: {parameters: *p}}", "nested"),
        ("parameters: {group: {value: &p {inner: *p}}}", "nested"),
        ("name: !!python/object/apply:os.getcwd []", "not valid YAML"),
        pytest.param("name: " + "[" * 5000, "not valid YAML", id="deep"),
        pytest.param("#" * 300_000, "larger than the limit", id="large"),
        pytest.param(BOMB + f"parameters: {{lr: *{'a' * 60}}}", "needs a mapping", id="aliases"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        settings_of(tmp_path, text)


def test_exponents_are_numbers_in_yaml_and_in_overrides(tmp_path):
    assert settings_of(tmp_path, "parameters: {lr: {value: 1e-3}}") == [{"lr": 0.001}]
    overrides = parse_overrides(["lr=1e-3", "seed=[0, 1]", "data=a #b: c"])
    assert overrides == {"lr": 0.001, "seed": [0, 1], "data": "a #b: c"}


def test_nested_parameters_groups_and_run_cap(tmp_path):
    text = """
    run_cap: 3
    parameters:
      optim: {parameters: {inner: {parameters: {seed: {min: 0, max: 1}}}}}
      pair: {values: [{data: a, lr: 1}, {data: b, lr: 2}]}
    """
    assert [tuple(point.values()) for point in settings_of(tmp_path, text)] == [(0, "a", 1), (0, "b", 2), (1, "a", 1)]


@pytest.mark.filterwarnings("ignore::scaling.ScalingWarning")
@pytest.mark.parametrize(
    ("spec", "quartiles"),
    [
        ("min: 1.0, max: 5.0", [2, 3, 4]),
        ("distribution: int_uniform, min: 1, max: 5", [2, 3, 4]),
        ("distribution: q_uniform, min: 10, max: 50, q: 10", [20, 30, 40]),
        ("distribution: log_uniform_values, min: 1e-5, max: 1e-1", [1e-4, 1e-3, 1e-2]),
        ("distribution: log_uniform, min: 0, max: 4", [math.e, math.e**2, math.e**3]),
        ("distribution: inv_log_uniform, min: 0, max: 4", [math.e**-3, math.e**-2, math.e**-1]),
        ("distribution: normal, mu: 10, sigma: 2", [8.65, 10, 11.35]),
        ("distribution: log_normal", [0.509, 1, 1.963]),
        ("distribution: beta, a: 2, b: 1", [0.5, 0.707, 0.866]),
        ("values: [1, 2, 3], probabilities: [0.6, 0.3, 0.1]", [1, 1, 2]),
    ],
)
def test_random_search_follows_wandbs_distributions(tmp_path, spec, quartiles):
    drawn = settings_of(tmp_path, f"method: random\nrun_cap: 8000\nparameters: {{lr: {{{spec}}}}}")
    assert statistics.quantiles([point["lr"] for point in drawn]) == pytest.approx(quartiles, rel=0.15)


def test_log_uniform_keeps_wandbs_meaning_with_a_warning_and_more_draws_keep_the_first(tmp_path):
    text = "method: random\nparameters: {lr: {distribution: log_uniform, min: 1e-5, max: 0.1}}\nrun_cap: "
    with pytest.warns(ScalingWarning, match="log_uniform_values"):
        few = settings_of(tmp_path, text + "5")
        more = settings_of(tmp_path, text + "9")
    assert more[:5] == few
    assert all(1 < point["lr"] < math.exp(0.1) for point in more)


def test_each_random_draw_meets_every_value_of_an_override(tmp_path):
    drawn = settings_of(tmp_path, "method: random\nrun_cap: 3\nparameters: {lr: {min: 0.1, max: 1.0}}")
    crossed = list(read_sweep(tmp_path / "sweep.yaml", {"seed": [4, 5]}).settings())
    assert crossed == [point | {"seed": seed} for point in drawn for seed in (4, 5)]
    with pytest.raises(InputError, match="120,000 points"):
        next(read_sweep(tmp_path / "sweep.yaml", {"seed": list(range(40_000))}).settings())


def test_a_warm_up_that_never_ends_is_warned_about(tmp_path):
    with pytest.warns(ScalingWarning, match="never reach their learning rate"):
        plan_sweeps(write_sweep(tmp_path, warmup_steps=50))


@pytest.mark.slow
@pytest.mark.filterwarnings("error::scaling.ScalingWarning")
def test_every_shipped_sweep_opens_with_its_command_and_its_true_cost(tmp_path, monkeypatch):
    monkeypatch.chdir(write_imagenet(tmp_path / "imagenet").parent)
    for name, path in shipped_sweeps().items():
        plan = plan_sweeps(name)
        first, second, *_ = path.read_text().splitlines()
        assert first.startswith(f"# scaling run {name} --out ")
        assert second == f"# {len(plan.runs)} runs, {format_flops(plan.flops_scheduled)} FLOPs"
    assert len(plan_sweeps("figure5").runs) == 18

"""Tables as other tools write them: each gives its right answer, or a question whose way out works."""

import numpy as np
import pandas as pd
import pytest

from scaling import InputError, compare_families, fit_laws, read_table
from scaling.tables.model_names import family_of

RUNS = pd.DataFrame(
    {"model": model, "seed": seed, "train_flops": 2e16, "test_acc": score + 0.001 * seed}
    for model, score in (("deit_tiny", 0.74), ("resnet18", 0.69))
    for seed in (-1, 0, 1)
)


@pytest.fixture
def saved(tmp_path):
    def saved(table, name="runs.csv"):
        writers = {".csv": table.to_csv, ".xlsx": table.to_excel, ".parquet": table.to_parquet}
        path = tmp_path / name
        if path.suffix == ".jsonl":
            table.to_json(path, orient="records", lines=True)
        else:
            writers[path.suffix](path, index=False)
        return path

    return saved


def answer(table, **options):
    return [
        (each.family, round(each.model_value, 4), each.seeds) for each in compare_families(table, **options).ranking
    ]


RIGHT = [("vit", 0.74, 3), ("resnet", 0.69, 3)]


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet", "a.jsonl"])
def test_each_format_gives_the_same_answer(saved, name):
    assert answer(saved(RUNS.assign(test_acc=100 * RUNS["test_acc"]), name)) == RIGHT


def test_json_may_hold_scores_as_text_an_empty_state_and_a_key_that_one_run_has(saved):
    table = RUNS.assign(test_acc=(100 * RUNS["test_acc"]).astype(str), state=["", *["done"] * 5])
    assert answer(saved(table.assign(remark=["checked", *[None] * 5]), "a.jsonl")) == RIGHT


def test_a_workbook_with_several_sheets_asks_which(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        RUNS[:2].to_excel(book, sheet_name="old", index=False)
        RUNS.to_excel(book, sheet_name="new", index=False, startrow=2)
    with pytest.raises(InputError, match=r"a\.xlsx#old"):
        read_table(tmp_path / "a.xlsx")
    assert answer(f"{tmp_path}/a.xlsx#new") == RIGHT


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("state", "COMPLETE", "PRUNED"),
        ("State", "finished", "crashed"),
        ("status", "FINISHED", "KILLED"),
        ("trial_status", "TERMINATED", "ERROR"),
        ("failed", False, True),
    ],
)
def test_a_run_that_did_not_finish_is_no_result(saved, column, good, bad):
    lost = RUNS[:1].assign(seed=9, test_acc=0.1, **{column: bad})
    assert answer(saved(pd.concat([RUNS.assign(**{column: good}), lost]))) == RIGHT


def test_an_unclear_state_is_asked_about(saved):
    path = saved(pd.concat([RUNS.assign(state="done"), RUNS[:1].assign(seed=9, test_acc=0.1, state="stopped")]))
    with pytest.raises(InputError, match="state!=stopped"):
        compare_families(path)
    assert answer(path, where=["state!=stopped"]) == RIGHT


def test_optunas_value_needs_a_direction(saved):
    names = {"model": "params_net", "seed": "params_seed", "test_acc": "value", "train_flops": "user_attrs_flops"}
    path = saved(RUNS.rename(columns=names).assign(number=range(6)))
    with pytest.raises(InputError, match="--maximize or --minimize"):
        compare_families(path)
    assert (answer(path, maximize=True), answer(path, maximize=False)) == (RIGHT, RIGHT[::-1])


def test_a_runtime_is_a_cost_and_its_jitter_no_budget(saved):
    path = saved(RUNS.drop(columns="train_flops").assign(Runtime=[300, 310, 296, 305, 299, 302]))
    assert (answer(path), compare_families(path).cost) == (RIGHT, "seconds")


@pytest.mark.parametrize("name", ["valLoss", "logloss", "TestError", "val_mse", "eval/ppl", "top1_err"])
def test_a_loss_or_an_error_is_minimised(saved, name):
    assert compare_families(saved(RUNS.rename(columns={"test_acc": name}))).winner == "resnet"


def test_a_training_score_is_never_the_default(saved):
    assert answer(saved(pd.concat([(1 - RUNS["test_acc"]).rename("train_acc"), RUNS], axis=1))) == RIGHT
    with pytest.raises(InputError, match="--metric"):
        compare_families(saved(RUNS.rename(columns={"test_acc": "train_acc"})))


@pytest.mark.parametrize("column", ["eval_set", "task", "corruption", "target"])
def test_the_easiest_test_set_is_not_taken_for_the_best_setting(saved, column):
    path = saved(pd.concat([RUNS.assign(**{column: "sketch"}), RUNS.assign(test_acc=0.99, **{column: "photo"})]))
    with pytest.raises(InputError, match=f"--where '?{column}="):
        compare_families(path)
    assert answer(path, where={column: "sketch"}) == RIGHT
    assert answer(read_table(path, roles={column: "setting"}))[0][1] == 0.99


def test_the_metrics_of_a_long_table_are_fitted_apart(saved):
    steps = 2.0 ** np.arange(6)
    curves = {"val_loss": 1 + 2 * steps**-0.5, "train_loss": 3 * steps**-0.7}
    table = pd.DataFrame(curves).assign(step=steps).melt("step", var_name="metric")
    fits = {fit.group["metric"]: fit.params["alpha"] for fit in fit_laws(saved(table), "step", "value")}
    assert fits == pytest.approx({"val_loss": 0.5, "train_loss": 0.7}, abs=1e-3)


@pytest.mark.parametrize(
    "columns",
    [
        {"drop_path": [0.013, 0.21, 0.37] * 2},
        {"zeta": [0.013, 0.21, 0.37, 0.11, 0.02, 0.3]},
        {"name": [f"{net}_{size}" for net in ("vit", "resnet") for size in ("s", "m", "l")]},
    ],
)
def test_trials_without_seeds_are_not_averaged_as_seeds(saved, columns):
    table = RUNS.drop(columns=["seed", "model"]).assign(family=["vit"] * 3 + ["resnet"] * 3, **columns)
    assert answer(saved(table)) == [("vit", 0.741, 1), ("resnet", 0.691, 1)]


@pytest.mark.parametrize(
    ("column", "values"),
    [("per_device_train_batch_size", (32, 64)), ("max_grad_norm", (1.0, 5.0)), ("Group", ("plain", "strong"))],
)
def test_a_setting_with_a_misleading_name_is_not_averaged_over(saved, column, values):
    good, poor = (RUNS.assign(**{column: value}) for value in values)
    assert answer(saved(pd.concat([good, poor.assign(test_acc=RUNS["test_acc"] - 0.2)]))) == RIGHT


def test_bookkeeping_does_not_split_seeds(saved):
    assert answer(saved(RUNS.assign(host=list("aabbab"), model_path=list("uvwxyz")))) == RIGHT


def test_a_measurement_does_not_split_seeds(saved):
    assert answer(saved(RUNS.assign(peak_mem=np.arange(6) / 7, sharpness=np.arange(6) / 9))) == RIGHT


def test_a_renamed_folder_is_one_data_set_and_changed_images_are_two(saved):
    moved = RUNS.assign(data=["photos", "photos", "pics"] * 2)
    assert answer(saved(moved.assign(data_fingerprint="f1"))) == RIGHT
    with pytest.raises(InputError, match="differ in data_fingerprint"):
        compare_families(saved(RUNS.assign(data="photos", data_fingerprint=["f1", "f1", "f2"] * 2)))


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("vit_large_r50_s32_224.augreg_in21k", "hybrid"),
        ("R26+ViT-B/32", "hybrid"),
        ("deit3_base_patch16_224", "vit"),
        ("resnetv2_50x1_bit.goog_in21k", "resnet"),
        ("mobilenetv4_hybrid_medium", None),
        ("regnety_160.deit_in1k", None),
        ("maxvit_tiny_tf_224", None),
    ],
)
def test_a_name_gives_a_family_only_where_it_is_one(name, family):
    assert family_of(name) == family


@pytest.mark.parametrize(
    ("condition", "best"),
    [("lr>=0.01", 0.1), ("lr < 0.1", 0.01), ("lr<=1e-3", 0.001), ("lr!=0.1", 0.01), ("lr==0.001,0.01", 0.01)],
)
def test_where_takes_the_usual_comparisons(condition, best):
    table = pd.concat(RUNS.assign(lr=lr, test_acc=RUNS["test_acc"] + lr) for lr in (0.001, 0.01, 0.1))
    assert compare_families(table, where=[condition]).ranking[0].lr == best


@pytest.mark.parametrize("condition", ["seed", "seed=>1", "seed>few", "model>3", "sed=1", "seed>5", "model!=resnet81"])
def test_a_condition_that_cannot_be_meant_is_refused(condition):
    with pytest.raises(InputError):
        compare_families(RUNS, where=[condition])

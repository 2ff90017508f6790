"""`scaling ask` with real training, on a question small enough to be quick."""

import json
import os
import random
import re
import shutil
import signal
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import command, entrants_for, finish, is_training, start, statuses, wait_for, write_sweep

import scaling
from scaling import InputError
from scaling.asking import evidence
from scaling.asking.score import Score
from scaling.study.folder import Study
from scaling.study.journal import Place
from scaling.sweep.plan import group_by_trunk, scheduled_flops

QUESTION = ("ask", "digits", "--models", "vit", "--models", "BiT-nano", "--budget", "5e8 flops", "--json")
pytestmark = pytest.mark.xdist_group("ask")


def asked(out, *more, spend="7e9 flops", **options):
    return json.loads(command(*QUESTION, "--spend", spend, "--out", out, *more, **options).stdout)


def verdicts(answer):
    return [{key: value for key, value in each.items() if key != "model_folder"} for each in answer["answers"]]


@pytest.fixture(scope="module")
def answered(tmp_path_factory):
    out = tmp_path_factory.mktemp("ask") / "study"
    return out, asked(out, env={"WANDB_MODE": "offline"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"spend": "20"}, "--spend '20' is not a number with a unit"),
        ({"budgets": "7 epochs"}, "epochs would give each model unequal compute"),
        ({"budgets": ["1e9 flops", "5 minutes"]}, "both FLOPs and times"),
        ({"budgets": "1e5 flops"}, 'too small to train vit at all. Give --budget "'),
        ({"subsets": "1M"}, "--subset: subset 1M is larger than the data"),
        ({"models": "ViT-nanno"}, "Did you mean 'ViT-nano'"),
        ({"overrides": {"seed": 1}}, "the search chooses its seeds"),
        ({"overrides": {"epochs": 3}}, "Give it as --budget"),
        ({"overrides": {"lr": [0.1, -1]}}, "lr cannot be -1"),
        ({"overrides": {"patch_size": 3, "image_size": 8}}, "patch_size 3 .* does not divide"),
        ({"max_latency": "5"}, "not a time with a unit"),
        ({"max_latency": "1 us"}, r"no vit meets --max-latency: the quickest takes [\d.]+ ms"),
        ({"spend": "5 seconds"}, "--spend '5 seconds' is too small to train anything"),
        ({"spend": "1e30 flops"}, "--spend '1e30 flops' is past the limit"),
        ({"spend": "1e25 flops"}, '--spend "1e25 flops" would take this hardware over'),
        ({"budgets": "1e13 flops"}, 'least that would do is --spend "1e13 flops"'),
        ({"metric": "precision"}, "Use accuracy, balanced_accuracy, f1, auroc, loss or recall:CLASS"),
        ({"metric": "recall:ten"}, "there is no class 'ten'"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        scaling.ask("digits", tmp_path / "study", **{"spend": "1e12 flops", "models": "vit"} | arguments)
    assert not (tmp_path / "study").exists()


@pytest.mark.slow
def test_the_least_spend_that_a_refusal_names_trains_the_recipes_and_calls_them_untuned(tmp_path):
    with pytest.raises(InputError, match="too small to train each family once") as refusal:
        scaling.ask("digits", tmp_path, "1e6 flops", models=["mixer", "convnext"])
    least = re.search(r'do is --spend "(.*?)"', str(refusal.value))[1]
    answer = scaling.ask("digits", tmp_path, least, models=["mixer", "convnext"], quiet=True)
    assert answer.spent_flops <= float(least.split()[0])
    assert [pick.why_not_tuned for pick in answer.answers[0].picks.values()] == ["the spend allowed no search"] * 2
    assert "was chosen to suit --spend" in str(answer)


@pytest.mark.slow
def test_the_answer_is_whole_and_rests_on_fresh_seeds(answered, tmp_path):
    out, answer = answered
    (found,), runs = answer["answers"], list(Study(out).runs())
    compared = json.loads(json.dumps(scaling.compare_families(out).to_dict()))
    assert {key: found[key] for key in compared if key != "ranking"} | {"ranking": compared["ranking"]} == compared
    assert answer["metric"] == "accuracy"
    assert answer["runs"] == len(runs) == len(list(out.glob("wandb/offline-run-*")))
    assert sum(map(scheduled_flops, group_by_trunk(runs))) <= answer["spent_flops"] <= 7e9
    assert all(("test/accuracy" in Study(out).result(run)["metrics"]) == (run.config.seed > 0) for run in runs)
    for standing in found["ranking"]:
        assert scaling.plan_run(standing["settings"] | {"seed": 7001}).id in standing["run_ids"]
        searched = scaling.plan_run(standing["settings"] | {"max_test_images": 0})
        assert Study(out).result(searched)["metrics"]["val/accuracy"] == standing["validation"]
        assert standing["validation"] >= standing["recipe_validation"]
        assert standing["tuned"] or standing["family"] not in found["ruled_out"]
    assert {run.id for run in scaling.plan_sweeps(answer["sweep"]).runs} == {run.id for run in runs if run.config.seed}
    assert scaling.load_trained(found["model_folder"]).run.id in found["ranking"][0]["run_ids"]
    assert f"{found['ranking'][0]['value']:.1%}" in Path(answer["report"]).read_text()
    assert sum(own["search_flops"] + own["seed_flops"] for own in answer["families"]) == answer["spent_flops"]
    assert all(own["outcome"] in Path(answer["report"]).read_text() for own in answer["families"])
    assert "Where the spend went" in scaling.write_report(out, tmp_path).read_text()
    again = asked(out)
    assert (again["trained_now"], verdicts(again)) == (0, verdicts(answer))


@pytest.mark.slow
def test_the_report_has_the_evidence_for_the_answer(answered):
    out, answer = answered
    assert "digits" in answer["methods"]
    assert (out / "report/methods.tex").exists()
    neighbours = pd.read_csv(out / "report/tables/neighbours.csv")
    assert neighbours["Pick"].tolist() == [f"{each['validation']:.1%}" for each in answer["answers"][0]["ranking"]]
    for table in ("scores", "settings"):
        assert (
            "=" not in (out / f"report/tables/{table}.tex").read_text().partition("midrule")[2].partition("bottom")[0]
        )
    runs = {run.id: run for run in Study(out).runs()}
    assert answer["effects"]
    for effect in answer["effects"]:
        first, second = (Study(out).result(runs[run_id])["metrics"]["val/accuracy"] for run_id in effect["run_ids"])
        assert effect["change"] == pytest.approx(second - first)
        assert len({runs[run_id].config.budget for run_id in effect["run_ids"]}) == 1


@pytest.mark.slow
def test_damaged_runs_of_any_round_are_trained_again(answered, tmp_path):
    study = Study(shutil.copytree(answered[0], tmp_path / "study"))
    searched = [study.run_dir(run) for run in study.runs() if not run.config.seed]
    (searched[0] / "result.json").write_text("{")
    (searched[1] / "run.json").unlink()
    shutil.rmtree(searched[2])
    again = asked(study.path)
    assert (again["trained_now"], verdicts(again)) == (2, verdicts(answered[1]))


@pytest.mark.slow
def test_after_clean_the_answer_needs_no_training_and_a_deleted_model_comes_back(answered, tmp_path):
    study = shutil.copytree(answered[0], tmp_path / "study")
    model = Path(answered[1]["answers"][0]["model_folder"]).name
    scaling.clean_study(study, yes=True)
    assert asked(study)["trained_now"] == 0
    scaling.clean_study(study, f"run_id={model}", yes=True)
    assert asked(study)["trained_now"] == 1
    assert scaling.load_trained(study).run.id == model


@pytest.mark.slow
def test_a_pretrained_model_is_tried_as_a_probe_and_fine_tuned(answered, tmp_path):
    backbone = answered[1]["answers"][0]["model_folder"]
    answer = scaling.ask("digits", tmp_path, "3e9 flops", "2e8 flops", models=backbone, quiet=True)
    table = scaling.read_table(tmp_path)
    assert (table["freeze"] == "body").any()
    assert table["freeze"].isna().any()
    assert table["lr"].nunique() > 2
    assert "pre-training" in answer.notes[0]
    assert answer.answers[0].comparison.ranking[0].value > 0.7


@pytest.mark.slow
def test_killed_at_random_it_gives_the_uninterrupted_answer(answered, tmp_path):
    def has_come(share):
        finished = sum(status.state == "finished" for status in statuses(tmp_path))
        return finished >= share * whole["runs"] and is_training(tmp_path, beyond=-1)

    rng, (_, whole) = random.Random(0), answered
    # The kills follow the search's progress, since on a busy machine a timer alone kills it before any run ends.
    for share in (0, 0, 0.1, 0.3, 0.5):
        launcher = start(*QUESTION, "--spend", "7e9 flops", "--out", tmp_path, start_new_session=True)
        wait_for(partial(has_come, share))
        time.sleep(rng.uniform(0, 0.5))
        os.killpg(launcher.pid, signal.SIGKILL)
        finish(launcher, code=-signal.SIGKILL)
        wait_for(lambda: not is_training(tmp_path, beyond=-1))
    resumed = asked(tmp_path, "--workers", 1)
    assert 0 < resumed["trained_now"] < resumed["runs"]
    assert (verdicts(resumed), resumed["spent_flops"]) == (verdicts(whole), whole["spent_flops"])


@pytest.mark.slow
def test_runs_in_the_folder_count_unless_they_break_what_is_set(tmp_path):
    grid = {"data": "digits", "model": "vit", "budget": "2e8 flops", "lr": [0.002, 0.1], "optimizer": ["adamw", "muon"]}
    scaling.run_sweeps(grid, tmp_path, quiet=True)
    answer = scaling.ask(
        "digits", tmp_path, "9e8 flops", "2e8 flops", models="vit", overrides={"optimizer": "adamw"}, quiet=True
    )
    assert answer.notes == ["2 runs that the study had already count as evidence, and cost nothing."]
    assert answer.recipe == "each family's own recipe, with optimizer=adamw"
    table = scaling.read_table(tmp_path)
    assert set(table["optimizer"][table["sweep"] == "scaling-ask"]) == {"adamw"}
    pick = answer.answers[0].picks["vit"]
    assert pick.validation > table["val/accuracy"][(table["lr"] == 0.002) & (table["optimizer"] == "adamw")].max()


@pytest.mark.slow
def test_of_too_many_runs_those_at_the_budget_asked_about_count_first(tmp_path, monkeypatch):
    grid = {"data": "digits", "model": "vit", "budget": ["2e8 flops", "2e9 flops"], "lr": [0.005, 0.01]}
    scaling.run_sweeps(grid, tmp_path, quiet=True)
    table = scaling.read_table(tmp_path)
    cheap = table.nsmallest(2, "train_flops")
    assert set(cheap["run_id"]) == set(table.nsmallest(2, "val/accuracy")["run_id"])
    monkeypatch.setattr(evidence, "_MOST_RUNS", 2)
    entrants = entrants_for(tmp_path, "vit")
    place = Place(2e8, int(table["subset_size"].max()))
    trials = evidence.other_runs(Study(tmp_path), set(), entrants, [place], Score("accuracy", False))
    assert {trial.run_id for trial in trials} == set(cheap["run_id"])


NETWORK = """
import os

from torch import nn


def plain(num_classes, width=16, depth=1):
    layers = [nn.Conv2d(3, width, 2, 2), nn.GELU()]
    for _ in range(depth):
        layers += [nn.Conv2d(width, width, 3, padding=1), nn.GELU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * width, num_classes), Fuse())


class Fuse(nn.Module):
    def forward(self, logits):
        if len(logits) > 32 and os.path.exists(BLOWN):
            raise OSError("the disk is away")
        return logits
"""


@pytest.fixture
def network(tmp_path):
    (tmp_path / "net.py").write_text(f"BLOWN = {str(tmp_path / 'blown')!r}\n{NETWORK}")
    return f"{tmp_path}/net.py:plain"


def test_a_sweeps_width_reaches_a_function_that_takes_one(network):
    run = {"data": "digits", "model": network, "budget": "1 steps"}
    assert scaling.plan_run(run | {"width": 24}).id == scaling.plan_run(run | {"model_args.width": 24}).id
    assert scaling.plan_run(run | {"width": 24}).params > scaling.plan_run(run).params
    with pytest.raises(InputError, match=r"width is 24, and model_args\.width is 8"):
        scaling.plan_run(run | {"width": 24, "model_args.width": 8})


@pytest.mark.slow
def test_a_function_is_searched_by_its_width_and_its_failed_runs_train_on_the_next_call(network, tmp_path):
    question = partial(scaling.ask, "digits", tmp_path / "study", "8e9 flops", "1e9 flops", models=network, quiet=True)
    (tmp_path / "blown").touch()
    with pytest.raises(scaling.LaunchError, match=r"every run of plain in a round failed.*the disk is away"):
        question()
    (tmp_path / "blown").unlink()
    assert not any(caution.kind == "failed runs" for caution in question().cautions)
    assert {status.state for status in statuses(tmp_path / "study")} == {"finished"}
    arguments = pd.DataFrame(map(json.loads, scaling.read_table(tmp_path / "study")["model_args"]))
    assert arguments["width"].nunique() >= 3


def write_lopsided(path, shift):
    rng = np.random.default_rng(0)
    arrays = {}
    for split, count in (("train", 1500), ("val", 500), ("test", 1000)):
        labels = (np.arange(count) < 0.03 * count).astype(int)
        images = rng.normal(110, 30, (count, 8, 8)) + shift * labels[:, None, None]
        arrays |= {f"{split}_images": images.clip(0, 255).astype(np.uint8), f"{split}_labels": labels}
    np.savez(path, **arrays)
    return path


@pytest.mark.slow
def test_lopsided_classes_are_trained_and_judged_by_balanced_accuracy(tmp_path):
    # The classes' mean brightness is 2.1 deviations apart, which allows 86%. A plain loss would get about 65%.
    data = write_lopsided(tmp_path / "rare.npz", shift=8)
    answer = scaling.ask(data, tmp_path / "study", "4e8 flops", "2e8 flops", models="vit", quiet=True)
    comparison = answer.answers[0].comparison
    assert (answer.metric, comparison.metric) == ("balanced_accuracy", "test/balanced_accuracy")
    assert comparison.ranking[0].value > 0.72
    assert scaling.compare_families(tmp_path / "study").metric == "test/balanced_accuracy"


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["accuracy", "auroc", "loss"])
def test_models_that_learn_nothing_have_no_leader(tmp_path, metric):
    data = write_lopsided(tmp_path / "rare.npz", shift=0)
    answer = scaling.ask(
        data, tmp_path / "study", "8e8 flops", "2e8 flops", None, "vit,mixer", metric=metric, quiet=True
    )
    assert answer.answers[0].comparison.verdict == "nothing learnt"
    assert "There is no leader" in str(answer)
    assert "leader's model" not in str(answer)


@pytest.mark.slow
def test_it_says_that_the_data_has_changed_before_it_trains(tmp_path, capsys):
    for shift in (20, 30):
        data = write_lopsided(tmp_path / "rare.npz", shift)
        scaling.ask(data, tmp_path / "study", "2e8 flops", "2e8 flops", models="vit")
        before_training = capsys.readouterr().err.partition("Round 1")[0]
        assert ("is not the data that this study's earlier runs had" in before_training) == (shift == 30)


def test_a_dry_run_plans_for_gpus_and_prices_the_plan():
    data = "shapes"
    plans = [scaling.plan_ask(data, "4e16 flops", "1e15 flops", hardware=cards) for cards in ("1xH100", "8xH100")]
    assert {row["settings"]["precision"] for row in plans[0].recipes} == {"bf16"}
    assert 0.9 * 4e16 < plans[0].flops <= 4e16
    assert plans[0].wall_seconds > 5 * plans[1].wall_seconds
    assert "an estimate from 30% of the published peak" in str(plans[1])
    assert "on 8xH100 with a card for each run" in str(scaling.plan_sweeps("demo-data", hardware="8 x h100"))
    with pytest.raises(InputError, match="Write it like 8xH100"):
        scaling.plan_ask(data, "4e16 flops", hardware="a big one")


@pytest.mark.slow
def test_bayes_and_early_terminate_need_no_server_and_continue(tmp_path):
    top = {"method": "bayes", "run_cap": 7, "early_terminate": {"type": "hyperband", "s": 1, "eta": 3}}
    sweep = json.loads(write_sweep(tmp_path, top, data="digits", budget="180 steps", augmentation="none").read_text())
    sweep["parameters"]["lr"] = {"distribution": "log_uniform_values", "min": 1e-6, "max": 1e-1}
    runs = [run for run, _ in scaling.run_sweeps(sweep, tmp_path / "study", quiet=True).runs]
    short, full = ([run.config.lr for run in runs if run.steps == steps] for steps in (60, 180))
    assert len(short) == 7
    assert set(full) < set(short)
    early = scaling.read_table(tmp_path / "study").query("steps == 60").set_index("lr")["val/accuracy"]
    assert early.idxmax() in full
    assert early.idxmin() not in full
    assert 3e-4 < scaling.compare_families(tmp_path / "study").ranking[0].lr < 5e-2
    assert "; 0 of them trained now" in scaling.run_sweeps(sweep, tmp_path / "study", quiet=True).headline()


def test_plan_estimates_wall_time_from_the_timings_that_a_launch_keeps(tmp_path, monkeypatch):
    monkeypatch.setenv("SCALING_CACHE", str(tmp_path / "cache"))
    sweep = {"data": "digits", "model": "ViT-nano", "budget": "40 steps"}
    long = sweep | {"budget": "1M steps", "eval_every": 10**6}
    assert "a guess" in str(scaling.plan_sweeps(long))
    scaling.run_sweeps(sweep, tmp_path / "study", quiet=True)
    recorded, plan = scaling.read_table(tmp_path / "study")["train_seconds"][0], scaling.plan_sweeps(long)
    assert plan.wall_time.seconds == pytest.approx(recorded / 40 * 1e6, rel=0.02)
    assert "from its earlier runs" in str(plan)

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

import pytest
from helpers import command, finish, is_training, start, statuses, wait_for, write_sweep

import scaling
from scaling import InputError
from scaling.study.folder import Study
from scaling.sweep.plan import group_by_trunk, scheduled_flops

QUESTION = ("ask", "digits", "--models", "vit", "--models", "BiT-nano", "--budget", "2e9 flops", "--json")
pytestmark = pytest.mark.xdist_group("ask")


def asked(out, *more, spend="2e10 flops", **options):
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
        ({"budgets": "7 epochs"}, "epochs cost each model a different amount"),
        ({"budgets": ["1e9 flops", "5 minutes"]}, "both FLOPs and times"),
        ({"budgets": "1e5 flops"}, 'too small to train vit at all. Give --budget "'),
        ({"subsets": "1M"}, "--subset: subset 1M is larger than the data"),
        ({"models": "ViT-nanno"}, "Did you mean 'ViT-nano'"),
        ({"overrides": {"seed": 1}}, "the search chooses its seeds"),
        ({"overrides": {"epochs": 3}}, "Give it as --budget"),
        ({"overrides": {"lr": [0.1, -1]}}, "lr cannot be -1"),
        ({"overrides": {"patch_size": 3}}, "patch_size 3 .* does not divide"),
        ({"max_latency": "5"}, "not a time with a unit"),
        ({"max_latency": "1 us"}, r"no vit meets --max-latency: the quickest takes [\d.]+ ms"),
        ({"spend": "5 seconds"}, r'least that would do is --spend "\d+ seconds"'),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        scaling.ask("digits", tmp_path / "study", **{"spend": "1e12 flops", "models": "vit"} | arguments)
    assert not (tmp_path / "study").exists()


@pytest.mark.long
def test_the_least_spend_that_a_refusal_names_gives_an_answer(tmp_path):
    with pytest.raises(InputError, match="too small to answer") as refusal:
        scaling.ask("digits", tmp_path, "1e6 flops", models=["mixer", "convnext"])
    least = re.search(r'do is --spend "(.*?)"', str(refusal.value))[1]
    answer = scaling.ask("digits", tmp_path, least, models=["mixer", "convnext"], quiet=True)
    assert answer.spent_flops <= float(least.split()[0])
    assert all(standing.low is not None for standing in answer.answers[0].comparison.ranking)
    assert "was chosen from the first spend" in str(answer)


@pytest.mark.slow
def test_the_answer_is_whole_and_rests_on_fresh_seeds(answered, tmp_path):
    out, answer = answered
    (found,), runs = answer["answers"], list(Study(out).runs())
    assert found.keys() >= scaling.compare_families(out).to_dict().keys()
    assert answer["runs"] == len(runs) == len(list(out.glob("wandb/offline-run-*")))
    assert sum(map(scheduled_flops, group_by_trunk(runs))) <= answer["spent_flops"] <= 2e10
    assert all(("test/accuracy" in Study(out).result(run)["metrics"]) == (run.config.seed > 0) for run in runs)
    for standing in found["ranking"]:
        assert scaling.plan_run(standing["settings"] | {"seed": 7001}).id in standing["run_ids"]
    assert {run.id for run in scaling.plan_sweeps(answer["sweep"]).runs} == {run.id for run in runs if run.config.seed}
    assert scaling.load_trained(found["model_folder"]).run.id in found["ranking"][0]["run_ids"]
    assert f"{found['ranking'][0]['value']:.1%}" in Path(answer["report"]).read_text()
    assert sum(own["search_flops"] + own["seed_flops"] for own in answer["families"]) == answer["spent_flops"]
    assert all(own["outcome"] in Path(answer["report"]).read_text() for own in answer["families"])
    assert "Where the spend went" in scaling.write_report(out, tmp_path).read_text()
    again = asked(out)
    assert (again["trained_now"], verdicts(again)) == (0, verdicts(answer))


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
        launcher = start(*QUESTION, "--spend", "2e10 flops", "--out", tmp_path, start_new_session=True)
        wait_for(partial(has_come, share))
        time.sleep(rng.uniform(0, 0.5))
        os.killpg(launcher.pid, signal.SIGKILL)
        finish(launcher, code=-signal.SIGKILL)
        wait_for(lambda: not is_training(tmp_path, beyond=-1))
    resumed = asked(tmp_path, "--workers", 1)
    assert 0 < resumed["trained_now"] < resumed["runs"]
    assert (verdicts(resumed), resumed["spent_flops"]) == (verdicts(whole), whole["spent_flops"])


@pytest.mark.slow
def test_runs_in_the_folder_count_unless_their_recipe_differs(tmp_path):
    grid = {"data": "digits", "model": "BiT-nano", "budget": "2e9 flops", "lr": [0.007, 0.025], "augmentation": "none"}
    scaling.run_sweeps(grid | {"label_smoothing": [0, 0.1]}, tmp_path, quiet=True)
    answer = scaling.ask("digits", tmp_path, "9.5e9 flops", "2e9 flops", models="BiT-nano", quiet=True)
    assert answer.notes == ["2 runs that the study had already count as evidence, and cost nothing."]


@pytest.mark.slow
def test_bayes_and_early_terminate_need_no_server_and_continue(tmp_path):
    top = {"method": "bayes", "run_cap": 7, "early_terminate": {"type": "hyperband", "s": 1, "eta": 3}}
    sweep = json.loads(write_sweep(tmp_path, top, data="digits", budget="180 steps", augmentation="none").read_text())
    sweep["parameters"]["lr"] = {"distribution": "log_uniform_values", "min": 1e-6, "max": 1e-1}
    runs = [run for run, _ in scaling.run_sweeps(sweep, tmp_path / "study", quiet=True).runs]
    short, full = ([run.config.lr for run in runs if run.steps == steps] for steps in (60, 180))
    assert len(short) == 7
    assert set(full) < set(short)
    assert min(short) not in full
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

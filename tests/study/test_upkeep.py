"""Listing, showing, merging and cleaning a study, and seeing its damage."""

import json
import shutil
import signal

import pandas as pd
import pytest
from helpers import TINY, command, finish, is_training, outcome, start, tiny_run, train_here, wait_for, write_sweep

import scaling
from scaling import InputError
from scaling.study.files import cache_dir
from scaling.study.folder import Study

SWEEP = TINY | {"data": "digits", "model": ["ViT-nano", "BiT-nano"], "budget": ["6 steps", "12 steps"], "seed": [0, 1]}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    for run in scaling.plan_sweeps(SWEEP).runs:
        train_here(folder, run)
    return folder


@pytest.fixture
def study(original, tmp_path):
    return Study(shutil.copytree(original, tmp_path / "study"))


def cut(path):
    path.write_bytes(path.read_bytes()[:-25])


DAMAGE = {
    "truncated result": ("result.json", cut, False),
    "emptied result": ("result.json", lambda path: path.write_text("{}"), False),
    "missing config": ("run.json", lambda path: path.unlink(), False),
    "truncated config": ("run.json", cut, False),
    "lost weights": ("weights.safetensors", lambda path: path.unlink(), True),
    "truncated weights": ("weights.safetensors", cut, True),
    "truncated history": ("history.csv", cut, True),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_named_beside_every_answer_and_the_sweep_mends_it(study, original, kind):
    name, damage, still_counts = DAMAGE[kind]
    run = next(study.runs())
    assert len(scaling.read_table(study.path)) == 8
    damage(study.run_dir(run) / name)

    (row,) = (row for row in scaling.study_status(study.path) if row["state"] != "finished")
    assert (row["run_id"], row["state"], name in row["cause"]) == (run.id, "damaged", True)
    assert len(scaling.read_table(study.path)) == 7 + still_counts
    answers = (
        scaling.compare_families(study.path),
        scaling.list_runs(study.path),
        scaling.next_runs(study.path, runs=1),
        command("status", study.path).stdout,
    )
    assert all(run.id in str(answer) and name in str(answer) for answer in answers)

    assert scaling.run_sweeps(SWEEP, study.path, workers=1, quiet=True).complete
    assert outcome(study.path, run) == outcome(original, run)
    assert scaling.read_table(study.path).attrs["notes"] == []


def test_the_cache_never_shows_in_a_table(study):
    def check():
        kept = scaling.read_table(study.path)
        shutil.rmtree(cache_dir() / "studies")
        pd.testing.assert_frame_equal(kept, scaling.read_table(study.path))
        return kept

    check()
    train_here(study.path, other := tiny_run(data="digits", budget="2 steps", head_bias=0.5, model="Hybrid-nano"))
    assert check()["head_bias"].max() == 0.5
    scaling.evaluate_transfer(study.run_dir(other), "digits", shots=[1])
    assert "probe/digits/1shot" in check()
    shutil.rmtree(study.run_dir(other))
    assert "probe/digits/1shot" not in check()
    result = study.run_dir(next(study.runs())) / "result.json"
    with result.open("r+") as file:
        text = file.read().replace('"test/images": 797', '"test/images": 123')
        file.seek(0)
        file.write(text)
    assert check()["test/images"].min() == 123
    for path in (cache_dir() / "studies").iterdir():
        cut(path)
    check()


def test_the_leaderboard_groups_seeds_and_lists_only_what_varies(study):
    table = scaling.read_table(study.path)
    means = table.groupby(["model", "budget"])[["val/accuracy", "test/accuracy"]].mean()
    board = json.loads(command("runs", study.path, "--json").stdout)
    assert [row["val/accuracy"] for row in board] == pytest.approx(sorted(means["val/accuracy"], reverse=True))
    for row in board:
        assert row["test/accuracy"] == pytest.approx(means["test/accuracy"][row["model"], row["budget"]])
        seeds = table[table["run_id"].isin(row["run_ids"])]
        assert (row["seeds"], set(seeds["model"]), set(seeds["budget"])) == (2, {row["model"]}, {row["budget"]})
    header, *lines = scaling.list_runs(study.path, 1, "family=resnet").summary().splitlines()
    assert header.split() == ["#", "val/accuracy", "test/accuracy", "seeds", "model", "budget", "best", "run"]
    assert ("BiT-nano" in lines[0], "these 1 of 2" in lines[1]) == (True, True)


def test_the_start_of_an_id_names_a_run(study):
    one, other = (tiny_run(data="digits", budget="6 steps", seed=seed) for seed in (0, 1))
    shown = scaling.show_run(study.path, one.id[:4].upper())
    assert (shown.scores, shown.history) == (study.result(one)["metrics"], study.history(one))
    assert scaling.show_run(study.path, one.id[:4], other.id[:4]).differences["settings"] == {"seed": [0, 1]}
    assert "weights.safetensors" in command("show", study.path, one.id[:4]).stdout
    assert scaling.list_runs(study.path, where=f"run_id={one.id[:4]}").rows[0]["run_ids"] == [one.id]
    assert tiny_run(model=str(study.path / "runs" / one.id[:4])).start == str(study.run_dir(one))
    (study.path / "runs" / f"{one.id[:4]}{'0' * 12}").mkdir()
    for prefix, message in ((one.id[:4], "starts 2 ids"), ("xyz", "has no run")):
        with pytest.raises(InputError, match=message):
            scaling.show_run(study.path, prefix)


def test_merging_joins_halves_continues_a_checkpoint_and_reports_a_conflict(study, original, tmp_path):
    second = shutil.copytree(original, tmp_path / "second")
    runs = list(study.runs())
    for run in runs[:3]:
        shutil.rmtree(study.run_dir(run))
    for run in runs[6:]:
        shutil.rmtree(Study(second).run_dir(run))
    (study.run_dir(runs[3]) / "weights.safetensors").unlink()
    changed = Study(second).result(runs[4])
    Study(second).finish(runs[4], changed["metrics"] | {"test/accuracy": 0.99}, changed["provenance"])
    changed = Study(second).result(runs[5])
    Study(second).finish(runs[5], changed["metrics"] | {"train_seconds": 99}, changed["provenance"])
    train_here(second, stopped := tiny_run(data="digits", seed=5), stop_after=18)

    merged = json.loads(command("merge", study.path, second, "--out", tmp_path / "all", "--json", code=1).stdout)
    assert [(conflict["run_id"], conflict["column"], conflict["other"]) for conflict in merged["conflicts"]] == [
        (runs[4].id, "test/accuracy", 0.99)
    ]
    assert (merged["added"], merged["completed"], merged["known"]) == (9, 1, 1)
    assert all(outcome(tmp_path / "all", run) == outcome(original, run) for run in runs)
    assert train_here(tmp_path / "all", stopped) == 2


def test_cleaning_frees_what_it_says_and_keeps_results_and_what_is_needed(study, tmp_path):
    before = scaling.read_table(study.path)
    board = scaling.list_runs(study.path).rows
    source = board[-1]["run_ids"][-1]
    Study.create(tmp_path / "elsewhere").register([tiny_run(model=str(study.path / "runs" / source))])

    def size():
        return sum(path.stat().st_size for path in study.path.rglob("*") if path.suffix in (".ckpt", ".safetensors"))

    full = size()
    planned = scaling.clean_study(study.path)
    assert size() == full
    assert "freed" in command("clean", study.path, "--yes").stdout
    assert full - size() == planned.freed_bytes > 0
    best = before.sort_values(["val/accuracy", "val/loss"], ascending=[False, True]).groupby("family").head(1)
    assert {path.parent.name for path in study.path.glob("*/*/*.safetensors")} == {source, *best["run_id"]}
    pd.testing.assert_frame_equal(scaling.read_table(study.path), before)
    assert scaling.run_sweeps(SWEEP, study.path, quiet=True).finished_before == 8
    assert scaling.read_table(study.path).attrs["notes"] == []
    with pytest.raises(InputError, match="`scaling clean` deleted"):
        scaling.load_trained(next(iter(planned.weights)).removesuffix("weights.safetensors"))


def test_merge_and_clean_leave_a_running_launcher_alone(study, tmp_path):
    settings = {"data": "digits", "model": "ViT-nano", "seed": 0}
    sweep = write_sweep(tmp_path, **settings, budget=["12 steps", "100000 steps"])
    endless = tiny_run(**settings, budget="100000 steps")
    launcher = start("run", sweep, "--out", study.path, "--workers", 1, "--checkpoint-seconds", 0.05)
    try:
        wait_for(lambda: is_training(study.path, beyond=20))
        cleaned = scaling.clean_study(study.path, "seed=0,1", yes=True)
        assert len(cleaned.weights) == 6
        assert not any(endless.trunk_id in path for path in cleaned.checkpoints)
        assert not scaling.merge_studies([study.path], tmp_path / "copy").busy
        assert Study(tmp_path / "copy").status(endless).state == "interrupted"
        assert endless.id in scaling.merge_studies([tmp_path / "copy"], study.path).busy
        reached = study.status(endless).step
        wait_for(lambda: is_training(study.path, beyond=reached))
    finally:
        launcher.send_signal(signal.SIGTERM)
        finish(launcher, code=1)
    stopped = study.status(endless).step
    scaling.clean_study(study.path, yes=True)
    assert max(study.checkpoints(endless)) == stopped > reached
    assert len(scaling.read_table(tmp_path / "copy")) == 8

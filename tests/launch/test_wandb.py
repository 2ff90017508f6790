"""The real W&B client, offline and against a loopback stand-in."""

import io
import json
import os
import signal

import pandas as pd
import pytest
from helpers import TINY, command, finish, is_training, start, statuses, wait_for, write_sweep
from pictures import write_folders
from wandb_stand_in import StandIn

from scaling import evaluate_transfer, plan_sweeps
from scaling.study.folder import Study
from scaling.sweep.file import shipped_sweeps


@pytest.fixture
def server():
    with StandIn() as stand_in:
        yield stand_in
        stand_in.shutdown()


def only_run(folder):
    study = Study(folder)
    (run,) = study.runs()
    return run, study.history(run), study.result(run)["metrics"]


def steps(rows):
    return [row["step"] for row in rows]


def test_without_an_account_it_logs_offline_and_syncs_later_without_duplicates(tmp_path, server):
    out = tmp_path / "study"
    sweep = write_sweep(tmp_path, budget="2e9 flops", eval_every=20)
    command("run", sweep, "--out", out, env=server.environment(account=False))
    run, history, metrics = only_run(out)
    assert server.requests == []

    (folder,) = out.glob("wandb/offline-run-*")
    asked = ("leet", "history", folder, "--keys", "val/accuracy,test/accuracy,images_seen")
    logged = json.loads(command(*asked, program="wandb", env=server.environment(account=False)).stdout)
    assert set(logged["axes"].values()) == {"train_flops"}
    last = logged["rows"][-1]
    assert (last["val/accuracy"], last["test/accuracy"]) == (metrics["val/accuracy"], metrics["test/accuracy"])
    assert last["images_seen"] == run.images_seen
    assert 2e9 - run.step_flops < last["train_flops"] == run.train_flops <= 2e9

    command("sync", folder, program="wandb", env=server.environment(), cwd=tmp_path)
    assert steps(server.history(run.id)) == steps(history)
    command("sync", out, env=server.environment())
    assert steps(server.history(run.id)) == steps(history)
    assert "Sent 0 runs" in command("sync", out, env=server.environment()).stdout

    (score,) = evaluate_transfer(out, "digits", shots=[1])
    assert "Sent 1 run to" in command("sync", out, env=server.environment()).stdout
    assert json.loads(server.runs[run.id]["summary"])["fewshot/digits/1shot"] == score.accuracy
    assert steps(server.history(run.id)) == steps(history)


def test_a_login_sends_nothing_and_a_request_says_where_it_sends(tmp_path, server):
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1:{server.server_port} login user password {'0' * 40}\n")
    (tmp_path / "settings").write_text("[default]\nmode = online\nproject = another-job\n")
    logins = {"NETRC": str(tmp_path / "netrc"), "WANDB_CONFIG_DIR": str(tmp_path)}
    logged_in = server.environment(asked=False) | logins
    out = tmp_path / "study"
    settings = {"data": "digits", "budget": "4 steps"}
    private = command("run", write_sweep(tmp_path, **settings, transfer="digits"), "--out", out, env=logged_in)
    assert server.requests == []
    assert "W&B" not in private.stderr
    assert len(list(out.glob("wandb/offline-run-*"))) == 1

    sweep = write_sweep(tmp_path, {"project": "birds", "entity": "lab"}, **settings, seed=1)
    named = command("run", sweep, "--out", out, env=logged_in)
    assert named.stderr.count(f"W&B project lab/birds at {server.url}") == 1
    assert [run["project"] for run in server.runs.values()] == ["birds"]

    synced = command("sync", out, env=logged_in | {"WANDB_PROJECT": "bees", "WANDB_API_KEY": None})
    assert f"W&B project bees at {server.url}" in synced.stderr
    assert [run["project"] for run in server.runs.values()] == ["birds", "bees"]


@pytest.mark.slow
def test_a_resumed_run_stays_one_run_with_each_step_once(tmp_path, server):
    out = tmp_path / "study"
    sweep = write_sweep(tmp_path, budget="900 steps")
    process = start("run", sweep, "--out", out, env=server.environment())
    wait_for(lambda: is_training(out, beyond=20))
    process.send_signal(signal.SIGTERM)
    finish(process, code=1)
    (run_id,) = server.runs
    assert 0 < server.history(run_id)[-1]["step"] < 900

    command("run", sweep, "--out", out, env=server.environment())
    run, history, metrics = only_run(out)
    assert list(server.runs) == [run.id]
    assert steps(server.history(run.id)) == steps(history)
    assert json.loads(server.runs[run.id]["summary"])["test/accuracy"] == metrics["test/accuracy"]


@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.slow
def test_an_outage_costs_no_run_and_the_next_launch_catches_up(tmp_path, server, when):
    out = tmp_path / "study"
    sweep = write_sweep(tmp_path, budget="600 steps")
    server.down = when == "before"
    impatient = {"WANDB_INIT_TIMEOUT": "3", "WANDB_FINISH_TIMEOUT": "3"}
    process = start("run", sweep, "--out", out, env=server.environment() | impatient)
    wait_for(lambda: server.down or list(out.glob("runs/*/wandb.json")))
    server.down = True
    assert "scaling sync" in finish(process).stderr

    server.down = False
    assert "0 of them trained now" in command("run", sweep, "--out", out, env=server.environment()).stdout
    run, history, _ = only_run(out)
    assert steps(server.history(run.id)) == steps(history)


@pytest.mark.slow
def test_the_real_agent_runs_a_sweep_on_two_ranks_and_reports_duplicates_too(tmp_path, server):
    train = ["scaling", "train", "--out", "study", "--devices", "2", "--params", "${args_json_file}"]
    sweep = write_sweep(tmp_path, {"command": train}, model="BiT-nano", patch_size=[4, 7], lr=1e-3)
    options = {"program": "wandb", "env": server.environment(), "cwd": tmp_path}
    command("sweep", "--project", "vit-scaling", "--entity", "lab", sweep, **options)
    command("agent", "--count", "2", "lab/vit-scaling/sweep1", **options)

    run, history, metrics = only_run(tmp_path / "study")
    assert Study(tmp_path / "study").result(run)["provenance"]["resources"]["devices"] == 2
    assert sorted(server.runs) == ["agent0", "agent1"]
    for name, logged in server.runs.items():
        assert logged["sweep"] == "sweep1"
        assert steps(server.history(name)) == steps(history)
        assert json.loads(logged["summary"])["val/accuracy"] == metrics["val/accuracy"]


def test_a_deleted_run_is_sent_under_a_new_id_and_one_that_is_refused_silences_no_other(tmp_path, server):
    out = tmp_path / "study"
    sweep = write_sweep(tmp_path, budget="4 steps", seed=[0, 1, 2])
    refused, deleted, plain = (run.id for run in plan_sweeps(sweep).runs)
    server.refused = {refused}
    server.deleted = {deleted}
    options = {"env": server.environment() | {"WANDB_INIT_TIMEOUT": "2"}}
    assert "the config is too large" in command("run", sweep, "--out", out, "--workers", 1, **options).stderr
    assert sorted(name[:17] for name in server.runs) == sorted([f"{deleted}-", plain])

    server.refused = set()
    server.deleted = {deleted, plain}
    del server.runs[plain]
    assert "Sent 2 runs" in command("sync", out, **options).stdout
    assert sorted(name[:17] for name in server.runs) == sorted([refused, f"{deleted}-", f"{plain}-"])
    assert all(steps(server.history(name)) == [4] for name in list(server.runs))


def as_agent(server, tmp_path, name, **settings):
    """Start `scaling train` as an agent does."""
    (tmp_path / "params.json").write_text(json.dumps(TINY | settings))
    chosen = {"WANDB_SWEEP_ID": "sweep1", "WANDB_RUN_ID": name, "WANDB_PROJECT": "vit-scaling", "WANDB_ENTITY": "lab"}
    arguments = ("train", "--out", tmp_path / "study", "--params", tmp_path / "params.json")
    return start(*arguments, env=server.environment() | chosen, start_new_session=True)


def test_under_an_agent_a_diverged_run_is_no_failure_and_a_pre_empted_one_is_queued_again(tmp_path, server):
    finish(as_agent(server, tmp_path, "diverging", lr=1e30))
    assert (server.runs["diverging"]["state"], "not finite" in server.runs["diverging"]["summary"]) == ("failed", True)
    # SLURM signals every process. To stop a run for good, an agent signals only the one that it started.
    for name, send in (("pre-empted", os.killpg), ("stopped", os.kill)):
        process = as_agent(server, tmp_path, name, budget="90000 steps")
        wait_for(lambda name=name: name in server.runs)
        send(process.pid, signal.SIGTERM)
        finish(process, code=1)
    assert [name for name, run in server.runs.items() if run.get("preempting")] == ["pre-empted"]


@pytest.mark.slow
def test_under_an_agent_fine_tunes_reach_its_run_only_as_scores(tmp_path, server):
    data = str(write_folders(tmp_path / "task"))
    process = as_agent(server, tmp_path, "agent0", data="digits", transfer=f"finetune:{data}")
    wait_for(lambda: any(status.step > 1 for status in statuses(tmp_path / "study/transfer")))
    process.send_signal(signal.SIGTERM)
    finish(process, code=1)
    run, history, _ = only_run(tmp_path / "study")
    assert (list(server.runs), steps(server.history("agent0"))) == (["agent0"], steps(history))
    assert json.loads(server.runs["agent0"]["config"])["run_id"]["value"] == run.id
    finish(as_agent(server, tmp_path, "agent1", data="digits", transfer=data))
    assert "fewshot/task/1shot" in json.loads(server.runs["agent1"]["summary"])


@pytest.mark.slow
def test_wandb_sweep_accepts_every_shipped_file(tmp_path, server):
    # In one process, since the client takes seconds to start.
    script = (
        "import sys, wandb.cli.cli as wandb\n"
        "for path in sys.argv[1:]: wandb.cli(['sweep', '-p', 'vit-scaling', '-e', 'lab', path], standalone_mode=False)"
    )
    command("-c", script, *shipped_sweeps().values(), program="python", env=server.environment(), cwd=tmp_path)
    assert len(server.sweeps) == len(shipped_sweeps())
    assert all("${args_json_file}" in sweep for sweep in server.sweeps)


def test_a_project_is_read_across_all_its_pages(server):
    for number in range(230):
        config = {"family": {"value": "vit"}, "seed": {"value": number}, "_wandb": {"value": {"t": 1}}}
        summary = {"test/accuracy": number / 1000, "train_flops": 1e21, "_runtime": 3, "plot": {"_type": "image"}}
        state = "crashed" if number == 7 else "finished"
        server.runs[f"r{number}"] |= {"config": json.dumps(config), "summary": json.dumps(summary), "state": state}
    result = command("results", "wandb://lab/vit-scaling", env=server.environment())
    table = pd.read_csv(io.StringIO(result.stdout))
    assert list(table["seed"]) == [number for number in range(230) if number != 7]
    assert list(table["test/accuracy"]) == list(table["seed"] / 1000)
    assert "Left out 1 of 230" in result.stderr

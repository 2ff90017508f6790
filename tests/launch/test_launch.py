"""Sweeps as real processes: workers, signals, crashes, several ranks and several launchers."""

import json
import os
import random
import resource
import signal

import pytest
import soak
import torch
from helpers import (
    children,
    command,
    finish,
    is_training,
    outcome,
    start,
    statuses,
    tiny_run,
    train_here,
    wait_for,
    weights,
    write_sweep,
)

import scaling
from scaling.launch.job import Job
from scaling.launch.local import Supervisor
from scaling.launch.worker_pool import Rendezvous, WorkerPool, free_local_address, gpus_of_worker
from scaling.study.folder import Study
from scaling.study.resources import Resources
from scaling.train.devices import is_cpu_with_bf16

# Adam divides by the root of tiny gradients, which blows rounding up. SGD shows the arithmetic itself.
STEADY = {"optimizer": "sgd", "lr": 0.01, "batch_size": 18, "early_stopping": True, "eval_every": 10}
STEADY |= {"max_val_images": 101, "max_test_images": 101}


def written_at(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("runs/*/result.json")}


def assert_close(folder, reference, run):
    torch.testing.assert_close(weights(folder, run), weights(reference, run), atol=2e-5, rtol=1e-4)
    for mine, theirs in zip(outcome(folder, run)[0], outcome(reference, run)[0], strict=True):
        assert mine == pytest.approx(theirs, abs=1.1e-3)


def test_four_workers_run_six_runs_once_and_the_same_command_runs_none(tmp_path):
    out = tmp_path / "study"
    sweep = write_sweep(tmp_path, model=["ViT-nano", "BiT-nano", "Hybrid-nano"], budget=["10 steps", "20 steps"])
    first = command("run", sweep, "--out", out, "--workers", 4, cold=True)
    assert "6 finished; 6 of them trained now" in first.stdout
    assert "[6/6]" in first.stderr
    assert "ETA" in first.stderr
    before = written_at(out)
    assert "0 of them trained now" in command("run", sweep, "--out", out, "--workers", 4).stdout
    assert written_at(out) == before
    assert [row["state"] for row in json.loads(command("status", out, "--json").stdout)] == ["finished"] * 6

    run = tiny_run(model="Hybrid-nano")
    train_here(tmp_path / "alone", run)
    assert outcome(out, run) == outcome(tmp_path / "alone", run)


@pytest.mark.slow
def test_two_launchers_at_once_run_nothing_twice(tmp_path):
    out = tmp_path / "study"
    sweep = write_sweep(tmp_path, budget="150 steps", seed=list(range(6)))
    launchers = [start("run", sweep, "--out", out, "--workers", 1) for _ in range(2)]
    workers_of = {}

    def note_workers():
        for place, status in enumerate(statuses(out)):
            if status.worker:
                workers_of.setdefault(status.worker, set()).add(place)
        return all(launcher.poll() is not None for launcher in launchers)

    wait_for(lambda: len(statuses(out)) == 6)
    wait_for(note_workers)
    assert all("6 finished" in finish(launcher).stdout for launcher in launchers)
    first, second = workers_of.values()
    assert first.isdisjoint(second)
    assert first | second == set(range(6))


def test_signals_save_a_checkpoint_and_the_same_command_continues_exactly(tmp_path):
    # Long enough that a quick machine is still training at the third signal.
    settings = {"budget": "2500 steps", "dropout": 0.1, "max_val_images": 50}
    out = tmp_path / "study"
    sweep = write_sweep(tmp_path, **settings)
    run = tiny_run(**settings)
    reached = 0
    # A shell's background job, which these tests may be, inherits an ignored SIGINT.
    foreground = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    for number, loaders in ((signal.SIGINT, 1), (signal.SIGTERM, 0), (signal.SIGUSR1, 0)):
        process = start("run", sweep, "--out", out, "--loader-workers", loaders, **foreground)
        wait_for(lambda reached=reached: is_training(out, beyond=reached))
        os.killpg(process.pid, number)
        assert "Traceback" not in finish(process, code=1).stderr
        (status,) = statuses(out)
        assert status.state == "interrupted"
        assert reached < status.step == max(Study(out).checkpoints(run))
        reached = status.step
    command("run", sweep, "--out", out)
    train_here(tmp_path / "alone", run)
    assert outcome(out, run) == outcome(tmp_path / "alone", run)


def test_workers_outlive_a_hang_up_under_nohup_but_save_and_exit_when_their_launcher_is_killed(tmp_path):
    out = tmp_path / "study"
    run = tiny_run(budget="9000 steps")
    nohup = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)}
    process = start("run", write_sweep(tmp_path, budget="9000 steps"), "--out", out, **nohup)
    wait_for(lambda: is_training(out))
    os.killpg(process.pid, signal.SIGHUP)
    reached = statuses(out)[0].step
    wait_for(lambda: is_training(out, beyond=reached))
    process.kill()
    finish(process, code=-signal.SIGKILL)
    assert statuses(out)[0].step == max(Study(out).checkpoints(run))


def test_a_run_that_diverges_or_runs_out_of_memory_is_recorded_and_the_others_finish(tmp_path):
    cases = [{"lr": 3e-3}, {"lr": 1e30}, {"image_size": 4096, "patch_size": 1024, "batch_size": 2**14}]
    out = tmp_path / "study"
    sweep = write_sweep(tmp_path, case=cases, lr=None, batch_size=None, budget=["10 steps", "40 steps"])

    def small_memory():
        resource.setrlimit(resource.RLIMIT_AS, (32 * 2**30,) * 2)

    result = command("run", sweep, "--out", out, "--workers", 1, code=1, preexec_fn=small_memory)
    causes = sorted((row["state"], row["cause"][:13]) for row in scaling.study_status(out))
    assert causes == [("diverged", "the loss was ")] * 2 + [("failed", "out of memory")] * 2 + [("finished", "")] * 2
    assert "--retry-failed" in result.stderr
    assert len(list(out.glob("runs/*/error.log"))) == 2
    assert "2 diverged" in scaling.read_table(out).attrs["notes"][0]


@pytest.mark.slow
def test_a_run_that_kills_its_worker_fails_after_three_tries_and_can_be_retried(tmp_path):
    out = tmp_path / "study"
    sweep = write_sweep(tmp_path, budget="500 steps")
    process = start("run", sweep, "--out", out)
    killed = {""}
    for _ in range(3):
        killed.add(wait_for(lambda: next((s.worker for s in statuses(out) if s.worker not in killed), None)))
        os.kill(children(process)[0], signal.SIGKILL)
    assert "SIGKILL 3 times" in finish(process, code=1).stderr
    assert scaling.run_sweeps(sweep, out).counts == {"failed": 1}
    assert scaling.run_sweeps(sweep, out, retry_failed=True).complete


def test_a_full_disk_stops_the_sweep_and_loses_nothing(tmp_path):
    out = tmp_path / "study"
    run = tiny_run()
    train_here(out, run, stop_after=5)

    def no_room_for_a_checkpoint():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    result = command("run", write_sweep(tmp_path), "--out", out, code=1, preexec_fn=no_room_for_a_checkpoint)
    assert "Nothing is lost" in result.stderr
    assert "Traceback" not in result.stderr
    assert statuses(out)[0].state == "interrupted"
    assert not list(out.rglob("*.partial"))
    assert train_here(out, run) == 15


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_ranks_with_accumulation_match_one_process_and_resume_either_way(tmp_path, strategy):
    settings = STEADY | {"model": ["ViT-nano", "BiT-nano"], "budget": ["20 steps", "30 steps"]}
    out = tmp_path / "study"
    alone = tmp_path / "alone"
    train_here(out, tiny_run(**STEADY), stop_after=12)
    resources = Resources(devices=2, strategy=strategy, micro_batch=5)
    assert scaling.run_sweeps(write_sweep(tmp_path, **settings), out, resources=resources).complete

    longer = tiny_run(**STEADY, budget="40 steps")
    assert train_here(out, longer) == 16
    for run in Study(out).runs():
        train_here(alone, run)
        assert_close(out, alone, run)


def stop_one_of_two_ranks(sweep, out, strategy):
    process = start("run", sweep, "--out", out, "--devices", 2, "--strategy", strategy)
    wait_for(lambda: is_training(out))
    os.kill(max(children(process)), signal.SIGTERM)
    finish(process, code=1, timeout=60)
    return statuses(out)[0].step


@pytest.mark.slow
def test_a_signal_to_one_rank_saves_a_checkpoint_that_one_process_continues(tmp_path):
    out = tmp_path / "study"
    settings = {"budget": "400 steps"}
    reached = stop_one_of_two_ranks(write_sweep(tmp_path, **settings), out, "ddp")
    assert train_here(out, tiny_run(**settings)) == 400 - reached


@pytest.mark.slow
def test_fsdp_with_adam_resumes_exactly(tmp_path):
    settings = {"budget": "120 steps", "max_val_images": 50, "max_test_images": 50}
    out = tmp_path / "study"
    sweep = write_sweep(tmp_path, **settings)
    run = tiny_run(**settings)
    assert stop_one_of_two_ranks(sweep, out, "fsdp") == max(Study(out).checkpoints(run))
    for folder in (out, tmp_path / "undisturbed"):
        assert scaling.run_sweeps(sweep, folder, resources=Resources(devices=2, strategy="fsdp")).complete
    assert outcome(out, run) == outcome(tmp_path / "undisturbed", run)


def test_the_workers_of_two_nodes_train_one_run_together(tmp_path):
    run = tiny_run(**STEADY)
    study = Study.create(tmp_path / "study")
    port = free_local_address().port
    job = Job(study=study.path, trunks=[[run]], resources=Resources(nodes=2))
    with WorkerPool() as here, WorkerPool() as there:
        nodes = [
            Supervisor(job, pool, 1, Rendezvous("127.0.0.1", port, node)) for node, pool in enumerate((here, there))
        ]
        for node in nodes:
            node.start(1)
        wait_for(lambda: [node.poll() for node in nodes] == [False, False])
    train_here(tmp_path / "alone", run)
    assert_close(study.path, tmp_path / "alone", run)


@pytest.mark.slow
def test_when_a_rank_on_another_node_dies_the_run_resumes_and_is_not_failed(tmp_path):
    run = tiny_run(**STEADY, budget="200 steps")
    study = Study.create(tmp_path / "study")
    job = Job(study=study.path, trunks=[[run]], resources=Resources(nodes=2, checkpoint_seconds=0.05))
    port = free_local_address().port
    with WorkerPool() as here, WorkerPool() as there:
        nodes = [Supervisor(job, pool, 1, Rendezvous("127.0.0.1", port, at)) for at, pool in enumerate((here, there))]
        for node in nodes:
            node.start(1)
        wait_for(lambda: study.checkpoints(run))
        os.kill(nodes[1]._busy[0].ranks[0].pid, signal.SIGKILL)
        # The lost node stays away until the survivor has given up.
        wait_for(lambda: nodes[0]._busy[0].ranks[0].poll())
        assert study.status(run).state == "interrupted"
        wait_for(lambda: [node.poll() for node in nodes] == [False, False])
    train_here(tmp_path / "alone", run)
    assert_close(study.path, tmp_path / "alone", run)


@pytest.mark.long
def test_a_study_that_is_killed_at_random_ends_like_an_undisturbed_one(tmp_path):
    assert soak.trial("trunks", tmp_path, random.Random(0), 10).total() == 10


def test_small_runs_share_cards_evenly_and_large_ones_get_their_own():
    cards = ["0", "1", "2", "3"]
    assert [gpus_of_worker(cards, slot, 1)[0] for slot in range(8)] == cards * 2
    assert [gpus_of_worker(cards, slot, 2) for slot in range(2)] == [["0", "1"], ["2", "3"]]


def test_a_time_budget_is_calibrated_once_and_keeps_its_steps(tmp_path):
    out = tmp_path / "study"
    sweep = write_sweep(tmp_path, budget=["1 seconds", "2 seconds"], seed=[0, 1])
    first = scaling.run_sweeps(sweep, out, workers=1)
    (timing,) = written_at(out / "calibration").items()
    short, long = sorted({run.steps for run, _ in first.runs})
    assert long - 2 * short in (0, 1)
    assert scaling.run_sweeps(sweep, out).finished_before == 4
    assert scaling.plan_sweeps(sweep, out=out).runs == tuple(run for run, _ in first.runs)
    assert list(written_at(out / "calibration").items()) == [timing]


@pytest.mark.slow
def test_the_studys_timing_and_not_this_machine_decides_on_bf16(tmp_path):
    out = tmp_path / "study"
    shape = {"width": 128, "depth": 1, "image_size": 16, "patch_size": 4, "batch_size": 128}
    keys = {"data": "fashion-mnist-small", "model": "vit", "budget": "1 seconds", "max_test_images": 0} | shape
    sweep = {"parameters": {key: {"value": value} for key, value in keys.items()}}
    ((run, _),) = scaling.run_sweeps(sweep, out, workers=1).runs
    assert run.config.precision == ("bf16" if is_cpu_with_bf16(torch.device("cpu")) else "fp32")
    for path in written_at(out / "calibration"):
        result = json.loads(path.read_text())
        del result["provenance"]["cpu_has_bf16"]
        path.write_text(json.dumps(result))
    assert scaling.plan_sweeps(sweep, out=out).runs[0].config.precision == "fp32"

"""Warm workers: who is forked from whom, how long they last, and what they keep."""

import gc
import os
import signal
import subprocess
import sys

import psutil
import pytest
from helpers import TINY, outcome, tiny_run, train_here

import scaling
from scaling.launch.fork_server import fork_server
from scaling.launch.job import Job
from scaling.launch.job_loop import JobLoop
from scaling.study.folder import Study

BRIEF = TINY | {"budget": "4 steps", "max_val_images": 20, "max_test_images": 20}


def workers():
    return {child.pid for child in psutil.Process(fork_server().pid).children()}


def test_a_pool_keeps_its_worker_from_round_to_round_and_ends_it_on_leaving(tmp_path, monkeypatch):
    with scaling.WorkerPool() as pool:

        def one_round(seed, **options):
            assert scaling.train_run(BRIEF | {"seed": seed}, tmp_path, pool=pool, quiet=True, **options).complete
            (worker,) = workers()
            return worker

        first = one_round(0)
        # A Ctrl-C at the prompt, between rounds, stops nothing.
        os.kill(first, signal.SIGINT)
        assert one_round(1) == first
        os.kill(first, signal.SIGKILL)
        after_a_death = one_round(2)
        monkeypatch.setenv("SCALING_CACHE", str(tmp_path / "elsewhere"))
        in_a_new_environment = one_round(3)
        with_other_resources = one_round(4, resources=scaling.Resources(micro_batch=8))
        assert len({first, after_a_death, in_a_new_environment, with_other_resources}) == 4
    assert not workers()
    run = tiny_run(**BRIEF, seed=1)
    train_here(tmp_path / "alone", run)
    assert outcome(tmp_path, run) == outcome(tmp_path / "alone", run)


def test_ranks_stay_together_for_a_second_round(tmp_path):
    with scaling.WorkerPool() as pool:
        rounds = []
        for seed in (0, 1):
            options = {"pool": pool, "resources": scaling.Resources(devices=2), "quiet": True}
            assert scaling.train_run(BRIEF | {"seed": seed}, tmp_path, **options).complete
            rounds.append(workers())
    assert len(rounds[0]) == 2
    assert rounds[0] == rounds[1]


def test_a_worker_keeps_no_model_that_it_has_trained(tmp_path):
    def alive():
        return sum(type(tracked) is scaling.Classifier for tracked in gc.get_objects())

    runs = [tiny_run(**BRIEF | {"seed": seed, "lr": lr}) for seed in (0, 1) for lr in (1e-3, 1e30)]
    Study.create(tmp_path).register(runs)
    gc.collect()
    before = alive()
    gc.disable()
    try:
        job = Job(study=tmp_path, trunks=[[run] for run in runs], resources=scaling.Resources())
        assert JobLoop(job, "here", lambda: False).work() == 0
        assert alive() == before
    finally:
        gc.enable()
    assert sorted(row["state"] for row in scaling.study_status(tmp_path)) == ["diverged"] * 2 + ["finished"] * 2


WARMING_UP = """
import os, torch
os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)
calls = []
torch._C._cuda_getDeviceCount = torch._C._cuda_init = lambda: calls.append(1) or 0
torch.cuda._device_count_nvml = lambda: 0
from scaling.launch.fork_server import warm_up
warm_up()
print(len(calls))
torch.cuda.is_available()
print(len(calls))
"""


@pytest.mark.slow
def test_warming_up_never_asks_the_cuda_driver():
    environment = os.environ | {"WANDB_MODE": "offline"}
    printed = subprocess.run([sys.executable, "-c", WARMING_UP], env=environment, capture_output=True, check=True)
    assert printed.stdout.split() == [b"0", b"1"]

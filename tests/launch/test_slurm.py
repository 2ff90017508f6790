"""SLURM: its script anywhere, and a real cluster where SCALING_TEST_SLURM says that there is one to use."""

import os
import re
import subprocess
import time

import pytest
from helpers import finish, outcome, start, statuses, tiny_run, train_here, wait_for, write_sweep
from own_code import write_code
from pictures import write_folders

from scaling import InputError, slurm_script

real_slurm = pytest.mark.skipif("SCALING_TEST_SLURM" not in os.environ, reason="SCALING_TEST_SLURM is not set")


def script(tmp_path, text, out="my study; $(x)", **settings):
    (tmp_path / "slurm.yaml").write_text(text)
    return slurm_script(write_sweep(tmp_path, seed=[0, 1, 2], **settings), tmp_path / out, tmp_path / "slurm.yaml")


def test_a_dry_run_shows_an_array_of_multi_node_jobs_quotes_text_and_writes_nothing(tmp_path):
    text = script(
        tmp_path, "time: 1-02:30:00\nnodes: '2'\ngpus-per-node: 4\njob_name: a b; `c`\nsetup: [module load x]"
    )
    for line in ("array=0-2%3", "nodes=2", "gpus-per-node=4", "time=1590", "requeue", "job-name='a b; `c`'"):
        assert f"#SBATCH --{line}\n" in text
    assert "\nmodule load x\n" in text
    assert "my study" in text
    assert "$(x)" not in re.sub("'[^']*'", "", text)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["slurm.yaml", "sweep.yaml"]


def test_setup_can_be_one_line_or_a_block_of_text(tmp_path):
    assert "\nmodule load x\n" in script(tmp_path, "time: 5\nsetup: module load x")
    assert "\nmodule load x\nsource env\n" in script(tmp_path, "time: 5\nsetup: |\n  module load x\n  source env\n")


def test_all_memory_can_be_asked_for_and_a_gpu_gets_cores_to_decode_on(tmp_path):
    assert "#SBATCH --mem=0\n" in script(tmp_path, "time: 5\nmem: 0\nexclusive: false")
    photos = str(write_folders(tmp_path / "photos"))
    cases = {
        "gpus_per_node: 4": 32,
        "gres: gpu:a100:1": 8,
        "gpus_per_node: 0": 1,
        "gpus_per_node: 2\ncpus_per_task: 5": 5,
    }
    for text, cores in cases.items():
        written = script(tmp_path, f"time: 5\n{text}", data=photos, patch_size=4)
        assert f"#SBATCH --cpus-per-task={cores}\n" in written
        assert re.search(rf"^srun .*--cpus-per-task={cores} ", written, re.MULTILINE)
    assert "--cpus-per-task=4\n" in script(tmp_path, "time: 5\ngpus_per_node: 4")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("partition: a", "time is not set"),
        ("time: 5\npartiton: a", "Did you mean 'partition'"),
        ("time: 1:30", "HH:MM:SS"),
        ('time: 5\ncomment: "a\\ntouch x"', "one line"),
    ],
)
def test_a_bad_slurm_file_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        script(tmp_path, text)


@real_slurm
@pytest.mark.slow
def test_a_sweep_finishes_with_one_job_pre_empted_and_one_out_of_time(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", os.environ["SCALING_TEST_SLURM"])
    (tmp_path / "slurm.yaml").write_text("time: 20\nmem: 1G\noffline: true")
    models = ["ViT-nano", write_code(tmp_path)[0]]
    out = tmp_path / "my study"
    sweep = write_sweep(tmp_path, budget="900 steps", model=models)
    launcher = start(
        "run", sweep, "--out", out, "--slurm", tmp_path / "slurm.yaml", env={"WANDB_MODE": None}, cold=True
    )
    array = next(filter(None, (re.search(r"job (\d+) with 2 workers", line) for line in launcher.stderr)))[1]
    wait_for(lambda: [status.state for status in statuses(out)] == ["running"] * 2)
    jobs = [f"{array}_0", f"{array}_1"]
    subprocess.run(["scancel", "--signal=USR2", jobs[1]], check=True)
    # It needs both CPUs. The first job has ten minutes of grace, in which it must not end as completed.
    subprocess.run(["sbatch", "-p", "urgent", "-c", "2", "-o", "/dev/null", "--wrap", "true"], check=True)
    wait_for(lambda: all(status.cause == "stopped by a signal" for status in statuses(out)))

    def is_requeued(job):
        shown = subprocess.run(["scontrol", "show", "job", job], capture_output=True, text=True).stdout
        return "JobState=PENDING" in shown and "Restarts=1" in shown

    wait_for(lambda: all(map(is_requeued, jobs)))
    # SLURM would keep them waiting for two minutes. A job that starts in the second in which it was ended finds its
    # credential revoked, and fails.
    time.sleep(2)
    for job in jobs:
        subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"], check=True)
    assert "2 finished" in finish(launcher).stdout
    for run in (tiny_run(budget="900 steps", model=model) for model in models):
        train_here(tmp_path / "alone", run)
        assert outcome(out, run) == outcome(tmp_path / "alone", run)
    assert len(list(out.glob("wandb/offline-run-*"))) == 2

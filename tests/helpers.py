"""Small runs, sweep files and commands for the tests."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
from warm_command import WarmCommand

from scaling.asking.question import Question
from scaling.asking.runs import Runs
from scaling.asking.setup import Setup
from scaling.study.folder import Study
from scaling.study.resources import Resources
from scaling.study.timings import TIMED_METRICS, Timings

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
TINY = {
    "data": "fashion-mnist-small",
    "model": "ViT-nano",
    "budget": "20 steps",
    "batch_size": 16,
    "warmup_steps": 2,
    "lr": 3e-3,
}


def tiny_run(**settings):
    from scaling.sweep.resolve import Resolver

    return Resolver()(TINY | settings)


def train_here(folder, run, stop_after=None, siblings=(), **resources):
    """Train in this process, as a worker would, and return the steps taken. `stop_after` counts this call's steps."""
    from scaling.study.resources import Resources
    from scaling.train.fit import fit
    from scaling.train.recorder import StudyRecorder

    study, asked = Study.create(folder), []
    study.register([run, *siblings])

    def should_stop():
        asked.append(1)
        return len(asked) == stop_after

    recorder = StudyRecorder(folder, siblings=siblings, should_stop=should_stop)
    return fit(run, Resources(**resources), [recorder]) + len(asked)


def weights(folder, run):
    import safetensors.torch

    return safetensors.torch.load_file(Study(folder).run_dir(run) / "weights.safetensors")


def outcome(folder, run):
    """Return all that a run produced but its timings."""
    study = Study(folder)
    rows = [study.result(run)["metrics"], *study.history(run)]
    untimed = [{key: value for key, value in row.items() if key not in TIMED_METRICS} for row in rows]
    return untimed, (study.run_dir(run) / "weights.safetensors").read_bytes()


def write_sweep(folder, top=None, **settings):
    """Write a grid over TINY, in which a list is swept and None removes a key."""
    given = {key: value for key, value in (TINY | settings).items() if value is not None}
    parameters = {key: {"values" if isinstance(value, list) else "value": value} for key, value in given.items()}
    path = Path(folder) / "sweep.yaml"
    path.write_text(json.dumps({"method": "grid", "parameters": parameters} | (top or {})))
    return path


def start(*arguments, env=None, program="scaling", cold=False, **options):
    """Start a command. Ours is spared its imports, unless it is to be `cold` or needs more of a process's options."""
    environment = {key: value for key, value in (os.environ | (env or {})).items() if value is not None}
    environment["PATH"] = f"{BIN}{os.pathsep}{environment['PATH']}"
    # The hub's client reads its variables when it is imported, so a warm one would not stay offline.
    cold = cold or any(name.startswith("HF_") for name in env or ())
    if program == "scaling" and not cold and options.keys() <= {"cwd", "start_new_session"}:
        return WarmCommand(list(map(str, arguments)), environment, **options)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([BIN / program, *map(str, arguments)], env=environment, text=True, **pipes | options)


def finish(process, code=0, timeout=600):
    out, err = process.communicate(timeout=timeout)
    assert process.returncode == code, f"{out}\n{err}"
    return subprocess.CompletedProcess(process.args, code, out, err)


def command(*arguments, code=0, **options):
    return finish(start(*arguments, **options), code)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def statuses(folder):
    if not (Path(folder) / "study.json").exists():
        return []
    study = Study(folder)
    return [study.status(run) for run in study.runs()]


def is_training(folder, beyond=0):
    return any(status.state == "running" and status.step > beyond for status in statuses(folder))


def children(process):
    """Return the ids of a launcher's worker processes, which are the children of its fork server."""
    return [worker.pid for server in psutil.Process(process.pid).children() for worker in server.children()]


def entrants_for(out, models, overrides=None):
    question = Question.checked("digits", "1e9 flops", models=models, overrides=overrides)
    return Setup(Runs(question, out, Resources(), Timings({}, False), 1), out).entrants

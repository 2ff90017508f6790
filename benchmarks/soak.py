"""Kill workers, ranks and the launcher at random, and require every result to equal an undisturbed study's.

    python benchmarks/soak.py [--kills 200] [--seed 0]

Commands are forked from a process that has done their imports, as in the tests, so that the kills land in the work.
"""

import argparse
import json
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

TESTS = str(Path(__file__).parents[1] / "tests")
sys.path.insert(0, TESTS)

from helpers import TINY, finish, outcome, start, wait_for  # noqa: E402

from scaling.study.folder import Study, is_study  # noqa: E402

SMALL = TINY | {"data": "digits", "dropout": 0.1, "max_test_images": 100}
SWEEPS = {
    "trunks": SMALL
    | {"model": ["ViT-nano", "BiT-nano"], "budget": ["100 steps", "200 steps", "400 steps"], "seed": [0, 1]},
    "ddp": SMALL | {"model": ["ViT-nano", "BiT-nano"], "budget": ["150 steps", "300 steps"]},
    "fine-tunes": SMALL,
}
# A run whose worker dies three times without a new checkpoint is failed, by design.
MOST_WORKER_KILLS = 2


def command_for(kind, folder, out):
    if kind == "ask":
        return (
            "ask",
            "digits",
            "--models",
            "vit,BiT-nano",
            "--budget",
            "2e9 flops",
            "--spend",
            "2e10 flops",
            "--out",
            out,
        )
    parameters = {key: {"values" if isinstance(v, list) else "value": v} for key, v in SWEEPS[kind].items()}
    (folder / "sweep.yaml").write_text(json.dumps({"parameters": parameters}))
    if kind != "fine-tunes":
        return "run", folder / "sweep.yaml", "--out", out, *("--devices", 2) * (kind == "ddp")
    finish(start("run", folder / "sweep.yaml", "--out", folder / "pretrained"))
    options = ("--tasks", "digits", "--protocol", "finetune", "--set", "batch_size=16", "--set", "budget=400 steps")
    return "transfer", folder / "pretrained", *options, "--out", out


def workers_of(launcher):
    with suppress(psutil.Error):
        return [worker.pid for server in psutil.Process(launcher.pid).children() for worker in server.children()]
    return []


def states(out):
    return [Study(out).status(run).state for run in Study(out).runs()] if is_study(out) else []


def results(out):
    answer = json.loads((out / "answer.json").read_text())["answers"] if (out / "answer.json").exists() else []
    verdicts = [{key: value for key, value in each.items() if key != "model_folder"} for each in answer]
    return {run.id: Study(out).result(run) and outcome(out, run) for run in Study(out).runs()}, verdicts


def disturbed(arguments, out, rng, wanted, worker):
    """Run a command to its end, with up to `wanted` kills on the way, and return those."""
    kills = Counter()
    while True:
        launcher = start(*arguments, "--checkpoint-seconds", 0.1, env={"WANDB_MODE": "offline"}, start_new_session=True)
        wait_for(lambda launcher=launcher: launcher.poll() is not None or os.getpgid(launcher.pid) == launcher.pid)
        for left in reversed(range(rng.randint(0, MOST_WORKER_KILLS) + 1)):
            # One kill in four comes while things start.
            if rng.random() < 0.75:
                wait_for(lambda launcher=launcher: launcher.poll() is not None or "running" in states(out))
            time.sleep(rng.uniform(0, 0.8) ** 2)
            if kills.total() >= wanted or launcher.poll() is not None:
                finish(launcher)
                return kills
            with suppress(ProcessLookupError):
                if not left:
                    # Alone, its workers save and stop. With them, all since the last checkpoint is lost.
                    (os.kill if rng.random() < 0.3 else os.killpg)(launcher.pid, signal.SIGKILL)
                    kills["launcher"] += 1
                elif pids := workers_of(launcher):
                    os.kill(rng.choice(pids), signal.SIGKILL)
                    kills[worker] += 1
        launcher.communicate(timeout=60)
        wait_for(lambda: "running" not in states(out))


def trial(kind, folder, rng, wanted):
    """Disturb fresh studies of one kind until the kills are made, and return them."""
    (folder := folder / kind).mkdir()
    finish(start(*command_for(kind, folder, folder / "undisturbed")))
    expected, kills = results(folder / "undisturbed"), Counter()
    while kills.total() < wanted:
        out = Path(tempfile.mkdtemp(dir=folder)) / "study"
        worker = "rank" if kind == "ddp" else "worker"
        kills += disturbed(command_for(kind, folder, out), out, rng, wanted - kills.total(), worker)
        assert results(out) == expected, f"{out} differs from the undisturbed study"
        logged = Counter(path.name.rpartition("-")[2] for path in out.glob("wandb/offline-run-*"))
        assert logged == Counter(name for name, result in expected[0].items() if result), "a run is not logged once"
    return kills


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kind", action="append", choices=[*SWEEPS, "ask"])
    options = parser.parse_args()
    folder, rng, kinds = Path(tempfile.mkdtemp()), random.Random(options.seed), options.kind or [*SWEEPS, "ask"]
    os.environ |= {"PYTHONPATH": TESTS, "WANDB_MODE": "disabled", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    for kind in kinds:
        began, kills = time.monotonic(), trial(kind, folder, rng, -(-options.kills // len(kinds)))
        print(f"{kind}: identical after {dict(kills)}, in {time.monotonic() - began:.0f} s", flush=True)
    # Kept if a result differs.
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

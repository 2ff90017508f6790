"""How long the reading commands take on a large study. Its runs are copies of one, with invented scores."""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import scaling
from scaling.study.folder import Study
from scaling.study.run import Run

SEEDS = 5
SWEEP = {"data": "fashion-mnist-small", "model": ["ViT-nano", "BiT-nano", "Hybrid-nano"], "budget": "2e8 flops"}
SWEEP |= {"batch_size": 16, "warmup_steps": 1}


def write_study(folder: Path, count: int) -> None:
    scaling.run_sweeps(SWEEP, folder / "real", quiet=True)
    real, study, random = Study(folder / "real"), Study.create(folder / "study"), np.random.default_rng(0)
    rates = np.geomspace(1e-4, 1e-1, -(-count // (3 * 5 * SEEDS)))
    cases = itertools.product(rates, scaling.plan_sweeps(SWEEP).runs, range(5), range(SEEDS))
    for lr, model, doublings, seed in itertools.islice(cases, count):
        config = model.config.model_copy(update={"lr": lr, "seed": seed, "budget": f"{2e10 * 2**doublings:g} flops"})
        steps = int(2e10 * 2**doublings // model.step_flops)
        run, result = Run(**model.model_dump() | {"config": config, "steps": steps}), real.result(model)
        score = 0.7 + 0.03 * doublings - 0.01 * np.log(lr / 3e-3) ** 2
        result["metrics"] |= {f"{split}/accuracy": score + random.normal(0, 0.005) for split in ("val", "test")}
        study.run_dir(run).mkdir(parents=True)
        (study.run_dir(run) / "run.json").write_text(run.model_dump_json(indent=1))
        (study.run_dir(run) / "result.json").write_text(json.dumps(result, indent=1))
        rows = (f"{step},{step * run.step_flops},{score * step / steps}\n" for step in (steps // 2, steps))
        (study.run_dir(run) / "history.csv").write_text("step,train_flops,val/accuracy\n" + "".join(rows))
        for name in ("weights.safetensors", "test-answers.txt"):
            (study.run_dir(run) / name).symlink_to(real.run_dir(model) / name)


def timed(*arguments: object) -> tuple[float, float]:
    """Return a command's seconds and its peak memory in GB."""
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "scaling", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, code, usage = os.wait4(process.pid, 0)
    assert not code
    return time.perf_counter() - began, usage.ru_maxrss / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--write", type=Path, help="Only write the study, into this folder.")
    options = parser.parse_args()
    if options.write:
        write_study(options.write, options.runs)
        return
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"SCALING_CACHE": f"{scratch}/cache", "WANDB_MODE": "disabled"}
        # In a process of its own, since a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, __file__, "--runs", str(options.runs), "--write", scratch], check=True)
        shutil.rmtree(f"{scratch}/cache", ignore_errors=True)
        print("The first reading: {:.1f} s, {:.2f} GB".format(*timed("runs", f"{scratch}/study")))
        for command in ("runs", "compare"):
            seconds, memory = np.median([timed(command, f"{scratch}/study") for _ in range(5)], axis=0)
            print(f"{command}: {seconds:.2f} s, {memory:.2f} GB")


if __name__ == "__main__":
    main()

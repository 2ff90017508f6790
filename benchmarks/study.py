"""A study of three families by five doubling budgets: ours against the stock stack, in turns.

    python benchmarks/study.py [--json] [--rounds 1] [--seeds 2] [--smallest 4e10] [--workers N]

The stock stack gets a process on each core, as a careful user would give it. Each side is timed from its imports to
its last result. Ours also writes checkpoints, and logs to W&B offline.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean, median

import scaling
from scaling.study.resources import usable_cores

RATES = {"ViT-nano": 3e-3, "BiT-nano": 3e-2, "Hybrid-nano": 3e-3}


def write_sweep(path, smallest, seeds):
    parameters = {
        "data": {"value": "fashion-mnist-small"},
        "tuned": {"values": [{"model": model, "lr": lr} for model, lr in RATES.items()]},
        "augmentation": {"value": "pad_crop"},
        "budget": {"values": [f"{smallest * 2**power:g} flops" for power in range(5)]},
        "eval_every": {"value": 10**6},
        "seed": {"values": seeds},
    }
    path.write_text(json.dumps({"parameters": parameters}))
    return path


def _stock_run(run):
    import baseline

    return baseline.train(run)


def stock_side(sweep, processes):
    """Import once, fork a one-thread process for each core, and hand out the runs from the longest down."""
    import baseline  # noqa: F401

    runs = sorted(scaling.plan_sweeps(sweep).runs, key=lambda run: -run.steps)
    with multiprocessing.get_context("fork").Pool(int(processes)) as pool:
        scores, step_seconds = zip(*pool.map(_stock_run, runs, chunksize=1), strict=True)
    print(mean(scores), sum(run.steps * seconds for run, seconds in zip(runs, step_seconds, strict=True)))


def timed(*arguments):
    start, offline = time.perf_counter(), os.environ | {"WANDB_MODE": "offline", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=offline, capture_output=True, text=True, check=True
    )
    return time.perf_counter() - start, done.stdout


def one_round(folder, options, number):
    seeds = list(range(number * options.seeds, (number + 1) * options.seeds))
    sweep, out = write_sweep(folder / "sweep.yaml", options.smallest, seeds), folder / f"study{number}"
    seconds, _ = timed("-m", "scaling", "run", sweep, "--out", out, "--workers", options.workers)
    stock_seconds, printed = timed(__file__, "--stock-side", sweep, options.workers)
    stock_accuracy, stock_step_seconds = map(float, printed.split()[-2:])
    table, plan = scaling.read_table(out), scaling.plan_sweeps(sweep)
    trunks, step = plan.flops_standalone / plan.flops_scheduled, stock_step_seconds / table["train_seconds"].sum()
    return {
        **{"seconds": seconds, "baseline_seconds": stock_seconds, "speedup": stock_seconds / seconds},
        **{"from_trunks": trunks, "from_step": step, "from_scheduling": stock_seconds / seconds / trunks / step},
        **{"accuracy": table["test/accuracy"].mean(), "baseline_accuracy": stock_accuracy},
        "best_accuracy": table["test/accuracy"].max(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--smallest", type=float, default=4e10, help="The smallest budget, in FLOPs.")
    parser.add_argument("--workers", type=int, default=usable_cores(), help="Runs at a time, on each side.")
    parser.add_argument("--stock-side", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.stock_side:
        return stock_side(*options.stock_side)

    with tempfile.TemporaryDirectory() as scratch:
        rounds = [one_round(Path(scratch), options, number) for number in range(options.rounds)]
    result = {key: median(each[key] for each in rounds) for key in rounds[0]}
    result["speedup_range"] = [pick(each["speedup"] for each in rounds) for pick in (min, max)]
    result |= {"baseline_processes": options.workers, "rounds": rounds}
    print(json.dumps(result) if options.json else "\n".join(f"{key}: {value}" for key, value in result.items()))


if __name__ == "__main__":
    main()

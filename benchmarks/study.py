"""A study of three families by five doubling budgets: ours against the stock stack, in turns.

    python benchmarks/study.py [--json] [--rounds 3] [--seeds 2] [--smallest 5e9] [--workers N]

Each side is timed from its imports to its last result. Ours also writes checkpoints, and logs to W&B offline.
"""

import argparse
import json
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


def stock_side(sweep, settings):
    import baseline
    import torch

    scores = []
    for run in scaling.plan_sweeps(sweep).runs:
        threads, workers = json.loads(settings)[run.config.model]
        torch.set_num_threads(threads)
        scores.append(baseline.train(run, workers)[0])
    print(mean(scores))


def timed(*arguments):
    start, offline = time.perf_counter(), os.environ | {"WANDB_MODE": "offline"}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=offline, capture_output=True, text=True, check=True
    )
    return time.perf_counter() - start, done.stdout


def one_round(folder, options, number, settings):
    seeds = list(range(number * options.seeds, (number + 1) * options.seeds))
    sweep, out = write_sweep(folder / "sweep.yaml", options.smallest, seeds), folder / f"study{number}"
    workers = ["--workers", options.workers] if options.workers else []
    seconds, _ = timed("-m", "scaling", "run", sweep, "--out", out, *workers)
    stock_seconds, printed = timed(__file__, "--stock-side", sweep, json.dumps(settings))
    table, plan = scaling.read_table(out), scaling.plan_sweeps(sweep)
    trunks = plan.flops_standalone / plan.flops_scheduled
    # Our runs' own step times, as if each had been trained alone on one core, against the stock stack's whole time.
    step = stock_seconds / table["train_seconds"].sum()
    return {
        **{"seconds": seconds, "baseline_seconds": stock_seconds, "speedup": stock_seconds / seconds},
        **{"from_trunks": trunks, "from_step": step, "from_scheduling": stock_seconds / seconds / trunks / step},
        **{"accuracy": table["test/accuracy"].mean(), "baseline_accuracy": float(printed.split()[-1])},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--smallest", type=float, default=5e9, help="The smallest budget, in FLOPs.")
    parser.add_argument("--workers", type=int, help="Our runs at a time. Several can share a GPU.")
    parser.add_argument("--stock-side", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.stock_side:
        return stock_side(*options.stock_side)

    import baseline

    with tempfile.TemporaryDirectory() as scratch:
        sweep = write_sweep(Path(scratch) / "sweep.yaml", options.smallest, [0])
        probes = scaling.plan_sweeps(sweep, {"budget": "40 steps"}).runs
        settings = {run.config.model: baseline.best_setting(run, usable_cores()) for run in probes}
        rounds = [one_round(Path(scratch), options, number, settings) for number in range(options.rounds)]
    result = {key: median(each[key] for each in rounds) for key in rounds[0]}
    result["speedup_range"] = [pick(each["speedup"] for each in rounds) for pick in (min, max)]
    result |= {"baseline_threads_and_workers": settings, "rounds": rounds}
    print(json.dumps(result) if options.json else "\n".join(f"{key}: {value}" for key, value in result.items()))


if __name__ == "__main__":
    main()

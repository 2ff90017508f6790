"""One run's time per step, ours against the stock stack's, in turns.

    python benchmarks/step.py [MODEL...] [--rounds 3] [--threads 1] [--set KEY=VALUE]...

On a CPU both sides get the same threads and no loader process, so this compares the work that a step takes.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import baseline
import numpy as np
import torch

import scaling
from scaling.study.resources import usable_cores
from scaling.sweep.file import parse_overrides


def sgemm_rate():
    matrix, times = torch.randn(1024, 1024), []
    for _ in range(12):
        start = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - start)
    return 2 * 1024**3 / median(times)


def our_step_seconds(sweep, out, threads):
    scaling.run_sweeps(sweep, out, workers=1, resources=scaling.Resources(threads=threads), quiet=True)
    rows = scaling.study_histories(out).groupby("run_id")
    return {run: float(np.median(np.diff(own["train_seconds"]) / np.diff(own["step"]))) for run, own in rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=[f"{f}-{size}" for size in ("nano", "midi") for f in ("ViT", "BiT", "Hybrid")]
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    os.environ["WANDB_MODE"] = "disabled"
    torch.set_num_threads(options.threads)
    on_gpu = torch.cuda.is_available()

    cases = [
        {"model": model}
        | ({"budget": "100 steps"} if on_gpu or "nano" in model else {"budget": "6 steps", "log_every": 1})
        for model in options.models
    ]
    common = {
        "data": "fashion-mnist-small",
        "warmup_steps": 1,
        "eval_every": 10**6,
        "max_val_images": 2,
        "max_test_images": 0,
    }
    common |= {"augmentation": "pad_crop"} | parse_overrides(options.set)
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as scratch:
        sweep = Path(scratch) / "sweep.yaml"
        sweep.write_text(json.dumps({"parameters": {"case": {"values": [common | case for case in cases]}}}))
        runs = scaling.plan_sweeps(sweep).runs
        for number in range(options.rounds):
            ours.append(our_step_seconds(sweep, Path(scratch) / str(number), options.threads))
            theirs.append({run.id: baseline.train(run, on_gpu * (usable_cores() - 1), False)[1] for run in runs})
    rate = sgemm_rate()
    for run in runs:
        ratios = [stock[run.id] / own[run.id] for own, stock in zip(ours, theirs, strict=True)]
        seconds, stock_seconds = (median(each[run.id] for each in side) for side in (ours, theirs))
        share = "" if on_gpu else f", {run.step_flops / seconds / rate:.0%} of sgemm's {rate / 1e9:.0f} GFLOP/s"
        print(
            f"{run.config.model}: {1000 * seconds:.1f} ms against {1000 * stock_seconds:.1f}, {median(ratios):.2f}x "
            f"({min(ratios):.2f}-{max(ratios):.2f}), {run.config.batch_size / seconds:,.0f} images/s{share}"
        )


if __name__ == "__main__":
    main()

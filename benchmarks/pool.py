"""A warm pool: how soon a later round of runs starts, and a worker's memory over many runs.

    python benchmarks/pool.py [--runs 200]

W&B is offline. A round has started when its first run says that it is running.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

import scaling
from scaling.launch.fork_server import fork_server
from scaling.study.folder import Study

BRIEF = {"data": "fashion-mnist-small", "budget": "10 steps", "warmup_steps": 2, "max_test_images": 200}
MODELS = ["ViT-micro", "BiT-micro", "Hybrid-micro", "ViT-nano"]


def seconds_to_start(sweep, out, pool):
    with ThreadPoolExecutor(1) as thread:
        start = time.perf_counter()
        launch = thread.submit(scaling.run_sweeps, sweep, out, pool=pool, workers=1, quiet=True)
        while not launch.done():
            if (out / "study.json").exists() and any(
                Study(out).status(run).state == "running" for run in Study(out).runs()
            ):
                break
            time.sleep(0.01)
        waited = time.perf_counter() - start
        assert launch.result().complete
    return waited


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    rounds = parser.parse_args().runs // (5 * len(MODELS))
    os.environ["WANDB_MODE"] = "offline"
    with tempfile.TemporaryDirectory() as scratch, scaling.WorkerPool() as pool:
        for number in range(rounds):
            sweep = BRIEF | {"model": MODELS, "seed": range(5 * number, 5 * number + 5)}
            waited = seconds_to_start(sweep, Path(scratch) / str(number), pool)
            (worker,) = psutil.Process(fork_server().pid).children()
            print(
                f"round {number + 1}: started after {waited:.2f} s; after {5 * len(MODELS) * (number + 1)} runs, "
                f"worker {worker.pid} holds {worker.memory_info().rss / 1e6:.0f} MB",
                flush=True,
            )


if __name__ == "__main__":
    main()

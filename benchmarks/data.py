"""Time and memory as the data grows: the first step on `shapes`, and making and opening packs.

    python benchmarks/data.py [--rows 1000000]

The packs hold the real images of `fashion-mnist-small`, repeated. The larger takes 2.4 GB of temporary disk.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

import scaling
from scaling.data.builtin import BUILTIN
from scaling.data.source import Selection
from scaling.data.transforms.framing import Framing
from scaling.sweep.resolve import Resolver
from scaling.train.fit import fit


def first_step(folder, subset):
    start = time.perf_counter()
    run = Resolver()({"data": "shapes", "model": "ViT-nano", "subset": subset, "budget": "1 epochs"})
    fit(run, scaling.Resources(), [scaling.StudyRecorder(folder, should_stop=lambda: True)])
    return f"shapes, subset {subset}: first step after {time.perf_counter() - start:.1f} s"


def packing(folder, rows):
    small = scaling.open_source("fashion-mnist-small")
    repeated = Selection(small.splits["train"], rows, lambda indices: indices % 10_000)
    BUILTIN["repeated"] = lambda: replace(small, splits={"train": repeated})
    start = time.perf_counter()
    scaling.pack_source("repeated", folder, workers=1)
    packed = time.perf_counter()
    scaling.open_source(folder).train.load(np.arange(64), Framing(28))
    return f"{rows:,} rows: packed in {packed - start:.1f} s, first batch in {time.perf_counter() - packed:.2f} s"


def with_memory(task, *arguments):
    torch.set_num_threads(1)
    return f"{task(*arguments)}, peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**6, help="In the larger pack.")
    rows = parser.parse_args().rows
    for task, size in ((first_step, "10M"), (first_step, "100M"), (packing, rows // 10), (packing, rows)):
        with tempfile.TemporaryDirectory() as scratch, multiprocessing.get_context("spawn").Pool(1) as fresh:
            print(fresh.apply(with_memory, (task, Path(scratch) / "out", size)), flush=True)

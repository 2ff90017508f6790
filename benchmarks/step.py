"""One run's time per step, ours against the stock stack's, in turns.

    python benchmarks/step.py [MODEL...] [--rounds 5] [--steps N] [--compile on] [--set KEY=VALUE]...

On a CPU each side gets one thread and no loader process, so this compares the work that a step takes. On a GPU the
stock stack gets a loader process for each spare core.
"""

import argparse
import tempfile
import time
from statistics import median

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode
from turns import process, with_range

import scaling
from scaling.models.cost import model_cost
from scaling.models.fast import speed_up
from scaling.study.folder import Study
from scaling.study.resources import usable_cores
from scaling.sweep.resolve import Resolver
from scaling.sweep.settings import parse_overrides
from scaling.train.speed import peak_flops

MODELS = [f"{family}-{size}" for size in ("nano", "midi") for family in ("ViT", "BiT", "Hybrid")]
COMMON = {
    **{"data": "fashion-mnist-small", "augmentation": "pad_crop", "warmup_steps": 1},
    **{"eval_every": 10**6, "max_val_images": 2, "max_test_images": 0},
}


def our_step_seconds(run, resources):
    from scaling.train.fit import fit

    with tempfile.TemporaryDirectory() as folder:
        fit(run, resources, [scaling.StudyRecorder(folder)])
        study = Study(folder)
        seconds, steps = np.diff([[row["train_seconds"], row["step"]] for row in study.history(run)], axis=0).T
    return float(np.median(seconds / steps))


def stock_step_seconds(run):
    import baseline

    workers = usable_cores() - 1 if torch.cuda.is_available() else 0
    return baseline.train(run, workers, evaluate=False)[1]


def matrix_rate(precision):
    if torch.cuda.is_available():
        return peak_flops(torch.device("cuda"), precision)
    matrix, times = torch.randn(1024, 1024), []
    for _ in range(7):
        start = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - start)
    return 2 * 1024**3 / median(times)


def computed_share(shape):
    """Return the share of a model's counted FLOPs that is left once the last block skips the patch tokens."""
    with torch.device("meta"):
        # Not counted, since building a hybrid runs its ResNet once.
        network = speed_up(scaling.build_model(shape))
        with FlopCounterMode(display=False) as counter:
            network(torch.empty(1, 3, shape.image_size, shape.image_size))
    return counter.get_total_flops() / model_cost(shape).forward_flops


def race(run, resources, rounds, ours, stock):
    turns = [
        (
            ours(our_step_seconds, run, resources),
            ours(matrix_rate, run.config.precision),
            stock(stock_step_seconds, run),
        )
        for _ in range(rounds)
    ]
    seconds, rates, stock_seconds = np.transpose(turns)
    share = np.median(run.step_flops / seconds / rates)
    print(
        f"{run.config.model}: {1000 * median(seconds):.1f} ms against {1000 * median(stock_seconds):.1f}, "
        f"{with_range(stock_seconds / seconds)}, {run.config.batch_size / median(seconds):,.0f} images/s. "
        f"Of {median(rates) / 1e9:,.0f} GFLOP/s: {share:.0%} as counted, "
        f"{share * computed_share(run.architecture):.0%} as computed.",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, help="In a turn. By default 60, or 4 for a large model on a CPU.")
    parser.add_argument("--compile", choices=["on", "off"], default="off")
    parser.add_argument("--set", action="append", default=[])
    options = parser.parse_args()
    with process(ours=True) as ours, process(ours=False) as stock:
        for model in options.models:
            steps = options.steps or (60 if torch.cuda.is_available() or "nano" in model else 4)
            case = {"model": model, "budget": f"{steps} steps", "log_every": 10 if steps >= 30 else 1}
            run = Resolver()(COMMON | case | parse_overrides(options.set))
            race(run, scaling.Resources(compile=options.compile), options.rounds, ours, stock)


if __name__ == "__main__":
    main()

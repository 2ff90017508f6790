"""What masked pre-training and distillation give a ViT that has 300 labels: python benchmarks/objectives.py [FOLDER]"""

import argparse
import tempfile
from pathlib import Path

import pandas as pd

import scaling

COMMON = {"data": "fashion-mnist-small", "augmentation": "flip", "eval_every": 10**6, "lr": [1e-3, 3e-3, 1e-2]}
FEW_LABELS = COMMON | {"subset": 300, "budget": "4e10 flops", "seed": [0, 1, 2]}
TEACHER = COMMON | {"model": "BiT-nano", "stem_stride": 4, "budget": "1e11 flops"}


def main(folder: Path, share: float) -> None:
    with scaling.WorkerPool() as pool:

        def best(name: str, sweep: dict) -> pd.DataFrame:
            """Train a sweep, and return the runs of the rate that is best on validation data."""
            budget = f"{share * float(sweep['budget'].split()[0]):g} flops"
            scaling.run_sweeps(sweep | {"budget": budget}, folder / name, quiet=True, pool=pool)
            runs = scaling.read_table(folder / name)
            return runs[runs["lr"] == runs.groupby("lr")["val/accuracy"].mean().idxmax()]

        def trained(name: str, sweep: dict) -> str:
            return str(folder / name / "runs" / best(name, sweep)["run_id"].iloc[0])

        masked = trained("masked", COMMON | {"model": "ViT-nano", "objective": "masked_patch", "budget": "2e11 flops"})
        student = {"model": "ViT-nano", "objective": "distill"}
        ways = {
            "from scratch": {"model": "ViT-nano"},
            "after masked pre-training": {"model": masked},
            "taught by a ResNet with the same labels": student | {"teacher": trained("few", TEACHER | {"subset": 300})},
            "taught by a ResNet with all labels": student | {"teacher": trained("all", TEACHER)},
        }
        for number, (way, settings) in enumerate(ways.items()):
            scores = 100 * best(f"way-{number}", FEW_LABELS | settings)["test/accuracy"]
            print(f"{way}: {scores.mean():.1f}% ({scores.min():.1f} to {scores.max():.1f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="Keep the studies here.")
    parser.add_argument("--share", type=float, default=1, help="Of every budget.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(options.folder or scratch), options.share)

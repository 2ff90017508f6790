"""Train the random settings on which benchmarks/search.py shapes its surfaces: search_sample.py FOLDER"""

import random
import sys
from pathlib import Path

import scaling
from scaling.families import PAPER_FAMILIES
from scaling.search.ladders import LADDERS, coarseness, resolutions

SAMPLE = Path(__file__).with_name("search-sample.csv")
COMMON = {"data": "fashion-mnist-small", "eval_every": 10**6}
COLUMNS = ["family", "model", "width", "patch_size", "stem_stride", "image_size", "params", "lr", "weight_decay"]
COLUMNS += ["augmentation", "subset_size", "steps", "train_flops", "val/accuracy", "test/accuracy"]


def draw(family: str, rng: random.Random) -> dict:
    while True:
        side = rng.choices(resolutions(28), [1, 2])[0]
        shape = rng.choice(LADDERS[family][:5]) | rng.choice(list(coarseness(family, side))) | {"image_size": side}
        if 120 <= scaling.plan_run(COMMON | shape | {"budget": "1e11 flops"}).steps <= 3000:
            return shape | {
                "lr": float(f"{10 ** rng.uniform(-3.2, -1.2):.2g}"),
                "weight_decay": rng.choice([0.01, 0.1, 0.1, 1]),
                "augmentation": rng.choice(["none", "flip", "pad_crop"]),
                "subset": rng.choice([500, "all", "all"]),
            }


if __name__ == "__main__":
    rng = random.Random(0)
    drawn = [draw(family, rng) for _ in range(26) for family in PAPER_FAMILIES]
    budgets = [f"{1e11 / share:g} flops" for share in (8, 4, 2, 1)]
    scaling.run_sweeps(COMMON | {"drawn": drawn, "budget": budgets, "warmup_steps": 10}, sys.argv[1])
    scaling.read_table(sys.argv[1])[COLUMNS].to_csv(SAMPLE, index=False, float_format="%.4g")

"""What the recipes reach with no search, and what each ingredient is worth: python benchmarks/recipes.py DATA PART

`table` trains each family at each budget. `ablation` takes one ingredient away at a time. `head` tries both heads.
`named` trains the small named models under the plain defaults. Runs are kept in --out, so the same command continues.
"""

import argparse
from pathlib import Path

import pandas as pd

import scaling
from scaling.families import our_families

# Each change, with the setting that a family needs to have for it.
ABLATIONS = {
    "AdamW for Muon": ({"optimizer": "adamw"}, None),
    "no whitening": ({"whiten": False}, None),
    "identity start": ({"init": "identity"}, None),
    "random start": ({"init": "random"}, None),
    "average pooling": ({"pool": "avg"}, "pool"),
    "class token": ({"pool": "token"}, "positions"),
    "sincos positions": ({"positions": "sincos"}, "positions"),
    "learned positions": ({"positions": "learned"}, "positions"),
    "bottleneck blocks": ({"block": "bottleneck"}, "block"),
    "strides for max-pools": ({"downsample": "stride"}, "downsample"),
    "group norm": ({"norm": "group"}, "norm"),
}
LADDERS = {"vit": "ViT", "resnet": "BiT", "hybrid": "Hybrid", "convnext": "ConvNeXt", "swin": "Swin", "mixer": "Mixer"}


def variants(part: str, family: str) -> dict[str, dict]:
    if part == "named":
        return {size: {"model": f"{LADDERS[family]}-{size}"} for size in ("nano", "micro")}
    if part == "head":
        return {pool: {"pool": pool} for pool in ("flat", "avg")}
    space = our_families()[family].space
    changes = {name: keys for name, (keys, needed) in ABLATIONS.items() if needed is None or needed in space}
    return {"recipe": {}} | (changes if part == "ablation" else {})


def main(arguments: argparse.Namespace) -> None:
    common = {"data": arguments.data, "seed": list(range(arguments.seeds)), "eval_every": 10**9, "log_every": 200}
    sweeps = {
        (family, budget, subset, variant): common
        | {"model": family, "budget": f"{budget} flops", "subset": subset}
        | keys
        for budget in arguments.budgets
        for subset in arguments.subsets
        for family in arguments.families
        for variant, keys in variants(arguments.part, family).items()
    }
    scaling.run_sweeps(list(sweeps.values()), arguments.out, workers=arguments.workers, quiet=True)
    results = scaling.read_table(arguments.out).set_index("run_id")
    requested = iter(scaling.plan_sweeps(list(sweeps.values())).requested)
    rows = []
    for place in sweeps:
        runs = results.loc[[next(requested).id for _ in range(arguments.seeds)]]
        scores = 100 * runs["test/accuracy"]
        means = (
            100 * runs["val/accuracy"].mean(),
            scores.mean(),
            scores.min(),
            scores.max(),
            runs["train_seconds"].mean(),
        )
        rows.append([*place, *means])
    columns = ["family", "flops", "subset", "variant", "val", "test", "lowest", "highest", "seconds"]
    print(pd.DataFrame(rows, columns=columns).round(1).to_string(index=False))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("part", choices=["table", "ablation", "head", "named"])
    parser.add_argument("--families", nargs="+", default=list(our_families()))
    parser.add_argument("--budgets", nargs="+", default=["1e11"])
    parser.add_argument("--subsets", nargs="+", default=["all"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("studies/recipes"))
    main(parser.parse_args())

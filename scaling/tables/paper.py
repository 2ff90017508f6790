"""The published numbers of Dosovitskiy et al. 2021, as results tables."""

from importlib.resources import files

import pandas as pd

CITATION = 'Dosovitskiy et al., "An Image is Worth 16x16 Words", ICLR 2021'
DATA_SIZES = {"imagenet": 1.3e6, "imagenet_21k": 14e6, "jft_300m": 303e6}
DATA_NAMES = {"imagenet": "ImageNet", "imagenet_21k": "ImageNet-21k", "jft_300m": "JFT-300M"}
_AVERAGED = ["imagenet", "cifar10", "cifar100", "pets", "flowers"]


def published(name: str) -> pd.DataFrame:
    """Return one of the shipped tables as it is printed, such as `table5_pretrain_datasets`."""
    with (files("scaling") / "paper" / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)


def paper_results() -> pd.DataFrame:
    """Return Table 6, the table that the name `paper` stands for."""
    table6 = published("table6_scaling")
    scores = table6[[*_AVERAGED, "imagenet_real"]] / 100
    settings = {
        "run_id": "Table 6: " + table6["model"] + ", " + table6["epochs"].astype(str) + " epochs",
        "family": table6["family"],
        "model": table6["model"],
        "patch_size": table6["model"].str.extract(r"/(\d+)")[0].astype("Int64"),
        "params": table6["model"].map(published("table6_params").set_index("model")["params"]),
        "data": "jft_300m",
        "subset_size": int(DATA_SIZES["jft_300m"]),
        "images_seen": table6["epochs"] * int(DATA_SIZES["jft_300m"]),
        "train_flops": table6["exaflops"] * 1e18,
        "epochs": table6["epochs"],
        "origin": "published",
    }
    return pd.DataFrame(settings).join(scores).assign(average5=scores[_AVERAGED].mean(axis=1))

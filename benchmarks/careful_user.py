"""`ask` against a careful user's own search, for the same minutes: python benchmarks/careful_user.py DATA

That user has timm's ViT and ResNet, AdamW, all images in memory, and Optuna's TPE with Hyperband. Each family gets a
process of its own. The best trial on validation data is scored on the test split.
"""

import argparse
import math
import multiprocessing
import time
from pathlib import Path

import numpy as np
import optuna
import torch
import torch.nn.functional as F
from timm.models.resnet import BasicBlock, ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import nn

import scaling
from scaling.data.source import Split
from scaling.data.transforms.framing import Framing

FAMILIES = ("vit", "resnet")
SIDE = 32
# A full trial takes this share of the time, and Hyperband may stop it after one or three of its nine parts.
TRIAL_SHARE = 1 / 6
PARTS = 9
MOST_VAL_IMAGES = 2000

Images = tuple[torch.Tensor, torch.Tensor]


def in_memory(split: Split, most: int | None = None) -> Images:
    indices = np.random.default_rng(0).permutation(len(split))[:most]
    framing = Framing(SIDE, squash=True)
    return split.render(split.load(indices, framing), framing), torch.from_numpy(split.labels(indices)[:, 0])


def as_input(pixels: torch.Tensor) -> torch.Tensor:
    return ((pixels / 255 - 0.47) / 0.25).contiguous(memory_format=torch.channels_last)


def network_of(family: str, trial: optuna.Trial, classes: int) -> nn.Module:
    if family == "vit":
        width = trial.suggest_int("width", 32, 128, step=32)
        return VisionTransformer(
            img_size=SIDE,
            patch_size=trial.suggest_categorical("patch", [4, 8]),
            num_classes=classes,
            global_pool=trial.suggest_categorical("pool", ["avg", "token"]),
            embed_dim=width,
            depth=trial.suggest_int("depth", 2, 4),
            num_heads=width // 16,
            mlp_ratio=2,
        )
    width = trial.suggest_int("width", 16, 48, step=8)
    network = ResNet(BasicBlock, (1, 1, 1, 1), classes, channels=(width, 2 * width, 3 * width, 4 * width))
    if trial.suggest_categorical("stem", ["small", "stock"]) == "small":
        # The usual change for CIFAR: a 3 x 3 convolution, and no max-pool.
        network.conv1 = nn.Conv2d(3, 64, 3, 2, 1, bias=False)
        network.maxpool = nn.Identity()
    return network.to(memory_format=torch.channels_last)


@torch.no_grad()
def accuracy(network: nn.Module, images: Images) -> float:
    pixels, labels = images
    answers = torch.cat([network.eval()(as_input(batch)).argmax(dim=1) for batch in pixels.split(250)])
    network.train()
    return float((answers == labels).float().mean())


def trained(network: nn.Module, trial: optuna.Trial, train: Images, val: Images, seconds: float) -> float:
    """Train for some seconds on a cosine schedule, and return the validation accuracy."""
    rate = trial.suggest_float("lr", 5e-4, 1e-2, log=True)
    decay = trial.suggest_float("weight_decay", 1e-3, 0.2, log=True)
    batch_size = trial.suggest_categorical("batch_size", [64, 128])
    optimizer = torch.optim.AdamW(network.parameters(), rate, weight_decay=decay, fused=True)
    pixels, labels = train
    order = torch.empty(0, dtype=torch.long)
    spent = 0.0
    for part in (1, 3, PARTS):
        while spent < seconds * part / PARTS:
            started = time.monotonic()
            if len(order) < batch_size:
                order = torch.randperm(len(labels))
            batch, order = order[:batch_size], order[batch_size:]
            images = as_input(pixels[batch])
            images = torch.where(torch.rand(len(batch), 1, 1, 1) < 0.5, images.flip(3), images)
            share = spent / seconds
            optimizer.param_groups[0]["lr"] = rate * min(share / 0.05 + 0.01, (1 + math.cos(math.pi * share)) / 2)
            optimizer.zero_grad()
            F.cross_entropy(network(images), labels[batch], label_smoothing=0.1).backward()
            optimizer.step()
            spent += time.monotonic() - started
        trial.report(score := accuracy(network, val), part)
        if part < PARTS and trial.should_prune():
            raise optuna.TrialPruned
    return score


def by_hand(family: str, data: str, seconds: float) -> str:
    """Its imports, and the test at the end, are not on its clock."""
    deadline = time.monotonic() + seconds
    torch.set_num_threads(1)
    torch.manual_seed(0)
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    source = scaling.open_source(data)
    train = in_memory(source.train)
    val = in_memory(source.val, MOST_VAL_IMAGES)
    networks = {}

    def objective(trial: optuna.Trial) -> float:
        networks[trial.number] = network_of(family, trial, len(source.classes))
        return trained(networks[trial.number], trial, train, val, TRIAL_SHARE * seconds)

    study = optuna.create_study(
        study_name=family,
        direction="maximize",
        sampler=optuna.samplers.TPESampler(n_startup_trials=4, seed=0),
        pruner=optuna.pruners.HyperbandPruner(1, PARTS, 3),
    )
    # The user's own first guess.
    shape = {"width": 64, "patch": 4, "depth": 2, "pool": "avg"} if family == "vit" else {"width": 32, "stem": "small"}
    study.enqueue_trial(shape | {"lr": 3e-3, "weight_decay": 0.05, "batch_size": 128})
    study.optimize(objective, timeout=deadline - time.monotonic() - TRIAL_SHARE * seconds / 2)
    score = accuracy(networks[study.best_trial.number], in_memory(source.test))
    return f"{family}, by hand: {score:.1%}, the best of {len(study.trials)} trials: {study.best_params}"


def by_ask(data: str, seconds: float, out: Path) -> None:
    started = time.monotonic()
    answer = scaling.ask(data, out, f"{seconds:g} seconds", models=FAMILIES, workers=len(FAMILIES), quiet=True)
    wall = time.monotonic() - started
    comparison = answer.answers[0].comparison
    for standing in comparison.ranking:
        print(f"{standing.family}, by ask: {standing.value:.1%}, at {comparison.budget:g} FLOPs")
    runs = scaling.read_table(out)
    training = runs["train_seconds"].sum()
    loading = (runs["train_seconds"] * runs["data_wait_share"]).sum()
    print(
        f"ask took {wall:.0f} s for {len(runs)} runs. Its workers trained for {training / len(FAMILIES) / wall:.0%} "
        f"of that, and loading was {loading / training:.0%} of their training.",
        flush=True,
    )


def main(arguments: argparse.Namespace) -> None:
    seconds = 60 * arguments.minutes
    if "ask" in arguments.sides:
        by_ask(arguments.data, seconds, arguments.out)
    if "hand" in arguments.sides:
        with multiprocessing.get_context("spawn").Pool(len(FAMILIES)) as pool:
            print(*pool.starmap(by_hand, [(family, arguments.data, seconds) for family in FAMILIES]), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--sides", nargs="+", choices=["ask", "hand"], default=["ask", "hand"])
    parser.add_argument("--out", type=Path, default=Path("studies/careful-user"), help="A new folder.")
    main(parser.parse_args())

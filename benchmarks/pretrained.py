"""`ask --pretrained` against a careful user's probe, on new images: python benchmarks/pretrained.py PHOTOS NEW

Both are class folders. The baseline is a class-weighted logistic regression on ResNet-18's features at 224 px, with its
penalty tuned by cross-validation. It learns from all of PHOTOS, where `ask` keeps a tenth back for testing.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torchvision.datasets import ImageFolder

import scaling


@torch.no_grad()
def features_of(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    images = ImageFolder(folder, timm.data.create_transform(**timm.data.resolve_model_data_config(network)))
    features = torch.cat([network(batch) for batch, _ in torch.utils.data.DataLoader(images, 16)])
    return features.numpy(), np.array(images.classes)[images.targets]


def report(name: str, labels: np.ndarray, predicted: np.ndarray, confidence: np.ndarray, seconds: float) -> None:
    recalls = recall_score(labels, predicted, labels=np.unique(labels), average=None)
    gaps = np.bincount(np.minimum(14, (15 * confidence).astype(int)), confidence - (labels == predicted))
    print(
        f"{name}: balanced accuracy {recalls.mean():.1%}, lowest recall {recalls.min():.1%}, "
        f"calibration error {np.abs(gaps).sum() / len(labels):.3f}, {seconds:.0f} s to learn",
        flush=True,
    )


def by_ask(arguments: argparse.Namespace) -> None:
    started = time.monotonic()
    print(scaling.ask(arguments.photos, arguments.out, arguments.spend, pretrained=True))
    seconds = time.monotonic() - started
    found = scaling.predict(arguments.out, arguments.new, quiet=True)
    labels = np.array([Path(entry["path"]).parent.name for entry in found])
    report("ask", labels, *(np.array([entry[key] for entry in found]) for key in ("label", "probability")), seconds)


def by_hand(arguments: argparse.Namespace) -> None:
    started = time.monotonic()
    probe = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000))
    grid = {"logisticregression__C": np.logspace(-4, 0, 9)}
    search = GridSearchCV(probe, grid, scoring="balanced_accuracy").fit(*features_of(arguments.photos))
    seconds = time.monotonic() - started
    features, labels = features_of(arguments.new)
    report("baseline", labels, search.predict(features), search.predict_proba(features).max(axis=1), seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("--sides", nargs="+", choices=["ask", "baseline"], default=["ask", "baseline"])
    parser.add_argument("--spend", default="4 minutes")
    parser.add_argument("--out", type=Path, default=Path("studies/pretrained"))
    arguments = parser.parse_args()
    for side in arguments.sides:
        {"ask": by_ask, "baseline": by_hand}[side](arguments)

"""Trained models: our own runs, `timm:NAME` and `hf:REPO`, and carrying their weights to a new task."""

import hashlib
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from scaling.errors import InputError, ScalingWarning, listed, located, shown
from scaling.models.build import build_model, classifier_of, head_name
from scaling.models.huggingface import read_vit
from scaling.models.positions import resize_grid, resize_positions
from scaling.study.files import read_json
from scaling.study.folder import Study, is_study
from scaling.study.run import Architecture, Run

Weights = dict[str, torch.Tensor]
ModelSpec = str | os.PathLike[str]


@dataclass(frozen=True)
class Trained:
    """An architecture with its weights. `spec` finds it again, and `run` is set where it is one of ours."""

    spec: str
    name: str
    architecture: Architecture
    weights: Weights
    fingerprint: str
    run: Run | None = None

    def network(self) -> nn.Module:
        """Return the model, in evaluation mode. It takes images in [-1, 1], and normalises them its own way."""
        network = build_model(self.architecture)
        network.load_state_dict(self.weights)
        return network.eval()

    def body(self) -> Weights:
        """Return the weights without the head: the classifier, and any pre-logits layer before it."""
        with (
            torch.random.fork_rng([]),
            torch.device("cpu" if self.architecture.factory or self.architecture.timm_name else "meta"),
        ):
            head = head_name(build_model(self.architecture))
        return {name: weight for name, weight in self.weights.items() if not name.startswith(f"{head}.")}


def is_trained(model: str) -> bool:
    """Tell a trained model from the name of an architecture."""
    return model.startswith(("timm:", "hf:")) or (Path(model).expanduser() / "run.json").is_file()


def _fingerprint(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]


def _timm_family(name: str, network: nn.Module) -> str:
    if isinstance(network, VisionTransformer):
        return "hybrid" if hasattr(network.patch_embed, "backbone") else "vit"
    return "resnet" if "resne" in name else "other"


def _from_timm(name: str) -> tuple[Architecture, Weights]:
    if not timm.is_model(name):
        raise InputError("timm has no such model. `timm.list_models(pretrained=True)` lists those that it has.")
    try:
        network: Any = timm.create_model(name, pretrained=True)
    except Exception as error:  # A failed download can be any of the hub client's errors.
        raise InputError(
            f"its weights could not be loaded ({str(error).strip().splitlines()[0]}). Check the tag after the dot, or "
            "load it once on a machine with internet and copy the Hugging Face cache."
        ) from None
    config = timm.data.resolve_model_data_config(network)
    is_vit = isinstance(network, VisionTransformer)
    if not network.num_classes:
        network.reset_classifier(1)
        for weight in classifier_of(network).parameters():
            nn.init.zeros_(weight)
    architecture = Architecture(
        family=_timm_family(name, network),
        timm_name=name,
        image_size=config["input_size"][-1],
        classes=network.num_classes,
        patch_size=config["input_size"][-1] // network.patch_embed.grid_size[0] if is_vit else None,
        bicubic=config["interpolation"] == "bicubic",
        mean=config["mean"],
        std=config["std"],
    )
    return architecture, dict(network.state_dict())


def _from_run(folder: Path) -> Trained:
    record = read_json(folder / "run.json") if folder.is_dir() else None
    if record is None:
        raise InputError("this is not a model. Give a run folder, a study folder, timm:NAME or hf:REPO.")
    if not (folder / "result.json").exists():
        raise InputError("this run has not finished. Run its sweep again.")
    run = Run.model_validate(record)
    try:
        weights = safetensors.torch.load_file(folder / "weights.safetensors")
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"its weights cannot be read ({error}). Restore them, or delete the run and redo it."
        ) from None
    return Trained(str(folder), run.config.model, run.architecture, weights, _fingerprint(weights), run)


def load_trained(model: ModelSpec) -> Trained:
    """Load a run folder, `timm:NAME`, or `hf:REPO` for a ViT in the format of the transformers library."""
    spec = str(model)
    with located(spec):
        kind, _, name = spec.partition(":")
        if kind not in ("timm", "hf"):
            return _from_run(Path(spec).expanduser().resolve())
        architecture, weights = _from_timm(name) if kind == "timm" else read_vit(name)
    return Trained(spec, spec, architecture, weights, _fingerprint(weights))


def best_of(model: ModelSpec) -> str:
    """Return the folder of a study's run that is best on validation data, or else the one model that is named."""
    return (
        max(
            model_specs(model),
            key=lambda spec: (read_json(Path(spec) / "result.json") or {}).get("metrics", {}).get("val/accuracy", 0),
        )
        if is_study(model)
        else str(model)
    )


def model_specs(model: ModelSpec) -> list[str]:
    """Return the folders of a study's finished runs, or else the one model that is named."""
    if not is_study(model):
        return [str(model)]
    study = Study(model)
    found = [str(study.run_dir(run)) for run in study.runs() if study.result(run)]
    if not found:
        raise InputError(f"{shown(str(model))} has no finished run. Run its sweep first.")
    return found


def adapt_weights(network: nn.Module, body: Weights) -> None:
    """Load pre-trained weights under a new head, resizing the position grid to the network's resolution."""
    wanted, body = network.state_dict(), dict(body)
    for name, weight in body.items():
        if name == "pos_embed" and isinstance(network, VisionTransformer):
            prefix = 0 if network.no_embed_class else network.num_prefix_tokens
            body[name] = resize_positions(weight, wanted[name].shape[1], prefix)
        elif name.startswith("pos_drop."):
            body[name] = resize_grid(weight, *wanted[name].shape[:2])
    for name in (name for name, weight in body.items() if name in wanted and weight.shape != wanted[name].shape):
        raise InputError(f"the trained model's {name} fits only its own image size. Remove image_size.")
    if unused := network.load_state_dict(body, strict=False).unexpected_keys:
        warnings.warn(f"weights left unloaded: {listed(unused, 'and')}.", ScalingWarning, stacklevel=2)

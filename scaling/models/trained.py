"""Trained models: our own runs and exports, `timm:NAME` and `hf:REPO`, and carrying their weights to a new task."""

import hashlib
import os
import sys
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from scaling.errors import InputError, ScalingWarning, first_line, listed, located, shown, suggestion
from scaling.models.build import build_model
from scaling.models.head import classifier_of, classifiers_of, head_name, set_head
from scaling.models.hub import hub_file
from scaling.models.huggingface import read_model
from scaling.models.positions import resize_grid, resize_positions
from scaling.models.vetting import record_network, require_trusted_network
from scaling.printing import harmless
from scaling.study.choosing import choose_run
from scaling.study.damage import CLEANED, CONFIG, RESULT, WEIGHTS, read_record, read_run
from scaling.study.folder import Study, is_study
from scaling.study.naming import run_folder, usable_runs, with_weights
from scaling.study.run import Architecture, Run
from scaling.study.trust import trusting, vouching_for

Weights = dict[str, torch.Tensor]
ModelSpec = str | os.PathLike[str]
# The file that marks a folder as an export, and describes its network.
EXPORTED = "config.json"


@dataclass(frozen=True)
class Trained:
    """An architecture with its weights. `load_trained(spec)` loads it again. `run` is set if it was trained here.

    `classes` are the names that a published model comes with.
    """

    spec: str
    name: str
    architecture: Architecture
    weights: Weights
    fingerprint: str
    run: Run | None = None
    classes: tuple[str, ...] = ()
    is_export: bool = False

    def _build(self) -> nn.Module:
        # Its code was checked when it was loaded, perhaps under a `trust_code` that has ended since.
        factory = self.architecture.factory
        with vouching_for([factory.digest] if factory else []):
            return build_model(self.architecture)

    def network(self) -> nn.Module:
        """Return the model, in evaluation mode. It takes images in [-1, 1], and normalises them its own way."""
        network = self._build()
        network.load_state_dict(self.weights)
        return network.eval()

    def body(self) -> Weights:
        """Return the weights without the head: the classifier, and any pre-logits layer before it."""
        # The network is built only for the names of its layers.
        with (
            torch.random.fork_rng([]),
            torch.device("meta" if self.architecture.is_ours else "cpu"),
        ):
            network = self._build()
        further_heads = classifiers_of(network)[1:]
        heads = [head_name(network), *(name for name, layer in network.named_modules() if layer in further_heads)]
        prefixes = tuple(f"{head}." for head in heads)
        return {name: weight for name, weight in self.weights.items() if not name.startswith(prefixes)}


def is_trained(model: str) -> bool:
    """Tell a trained model from the name of an architecture."""
    if model.startswith(("timm:", "hf:")):
        return True
    return any((run_folder(model) / name).is_file() for name in (CONFIG, EXPORTED))


def _fingerprint(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name in sorted(weights):
        digest.update(weights[name].contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]


def _timm_family(name: str, network: nn.Module) -> str:
    if isinstance(network, VisionTransformer):
        return "hybrid" if hasattr(network.patch_embed, "backbone") else "vit"
    return "resnet" if "resne" in name else "other"


def _timm_classes(network: nn.Module) -> tuple[str, ...]:
    if not (subset := timm.data.infer_imagenet_subset(network)):
        return ()
    names = timm.data.ImageNetInfo(subset)
    return tuple(map(names.index_to_description, range(names.num_classes())))


def _pretrained_timm_network(name: str) -> Any:
    if not timm.is_model(name):
        raise InputError("timm has no such model. `timm.list_models(pretrained=True)` lists those that it has.")
    try:
        published = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        tags = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise InputError(f"timm has no such weights. {suggestion(name, tags[:20])}") from None
    if not published or not published.has_weights:
        raise InputError("timm has no weights for it. Set pretrained to false, or choose another model.")
    overlay = {}
    if published.hf_hub_id and not published.hf_hub_filename:
        # `hub_file` fetches the weights in timm's place, since it does not wait long on a machine without internet.
        repo = published.hf_hub_id.partition("@")[0]
        overlay = {"file": str(hub_file(repo, "model.safetensors")), "custom_load": False}
    try:
        with torch.random.fork_rng([]):
            return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay)
    except Exception as error:  # A failed download can be any of the hub client's errors.
        raise InputError(
            f"its weights could not be loaded ({first_line(error)}). Download them again, or copy "
            "the Hugging Face cache from a machine with internet."
        ) from None


def _from_timm(name: str) -> tuple[Architecture, Weights, tuple[str, ...]]:
    network = _pretrained_timm_network(name)
    config = timm.data.resolve_model_data_config(network)
    is_vit = isinstance(network, VisionTransformer)
    if not network.num_classes:
        # A model that was published without a classifier gets one of a single class.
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
    return architecture, dict(network.state_dict()), _timm_classes(network)


def _weights_in(path: Path, way_out: str) -> Weights:
    try:
        return safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"its weights cannot be read ({error}). {way_out}") from None


def _from_export(folder: Path) -> Trained:
    config = read_record(folder / EXPORTED) or {}
    try:
        # The first exports had the architecture's keys at the top level.
        shape = Architecture.model_validate(config.get("network", config))
    except ValueError:
        raise InputError(
            f"its {EXPORTED} is not that of an export. For a transformers model, write hf:{folder}."
        ) from None
    require_trusted_network(shape, folder / EXPORTED)
    weights = _weights_in(folder / "model.safetensors", "Copy or export it again.")
    return Trained(str(folder), config.get("name", folder.name), shape, weights, _fingerprint(weights), is_export=True)


def start_of(run: Run) -> Trained:
    """Return the trained model that a run starts from."""
    trained = load_trained(run.start)
    if trained.fingerprint != run.start_fingerprint:
        raise InputError(f"the weights of {run.start} changed after this run was planned. Plan it again.")
    return trained


def backbone_of(run: Run) -> nn.Module:
    """Return a run's network with the weights that it starts from, in evaluation mode."""
    start = start_of(run)
    with torch.random.fork_rng([]):
        network = replace(start, architecture=run.architecture)._build()
    adapt_weights(network, start.body())
    return network.eval()


def has_one_size(shape: Architecture) -> bool:
    """Tell whether a network's weights may fit only the image size that it was trained at."""
    if shape.timm_name and not shape.patch_size:
        return bool(getattr(timm.models.get_pretrained_cfg(shape.timm_name), "fixed_input_size", False))
    return bool(shape.factory or shape.takes_image_size or shape.family in ("swin", "mixer"))


def _from_run(folder: Path) -> Trained:
    if not any((folder / name).is_file() for name in (CONFIG, RESULT)):
        raise InputError("this is not a model. Give a run folder, a study folder, an export, timm:NAME or hf:REPO.")
    if not (run := read_run(folder)):
        raise InputError(f"its {CONFIG} is missing or damaged. Run its sweep again.")
    if not (folder / RESULT).exists():
        raise InputError("this run has not finished. Run its sweep again.")
    if (folder / CLEANED).exists() and not (folder / WEIGHTS).exists():
        raise InputError(f"`scaling clean` deleted its weights. Delete its file {CLEANED!r}, and run its sweep again.")
    require_trusted_network(run.architecture, folder / CONFIG)
    weights = _weights_in(folder / WEIGHTS, "Run its sweep again.")
    if run.is_probe:
        # A probe stores only its head.
        network = backbone_of(run)
        set_head(network, weights["weight"], weights["bias"])
        weights = dict(network.state_dict())
    return Trained(str(folder), run.config.model, run.architecture, weights, _fingerprint(weights), run)


def load_trained(model: ModelSpec, *, trust_code: bool = False) -> Trained:
    """Load a run, a study's model, an export, `timm:NAME`, or `hf:REPO` for a model of the transformers library.

    One that holds code which was not planned on this machine is refused, unless `trust_code` is given.
    """
    spec = best_of(model)
    with located(spec), trusting(trust_code):
        kind, _, name = spec.partition(":")
        if kind not in ("timm", "hf"):
            folder = run_folder(spec).resolve()
            return _from_export(folder) if (folder / EXPORTED).is_file() else _from_run(folder)
        architecture, weights, classes = _from_timm(name) if kind == "timm" else read_model(name)
    return Trained(spec, spec, record_network(architecture), weights, _fingerprint(weights), classes=classes)


def best_of(model: ModelSpec, *, quiet: bool = False) -> str:
    """Return the folder of a study's chosen run, and print which run that is. Any other model is returned as is."""
    if not is_study(Path(model).expanduser()):
        return str(model)
    choice = choose_run(Study(Path(model).expanduser()))
    if not quiet:
        run = read_run(choice.folder)
        name = f"run {choice.folder.name} ({run.label} on {run.data_name})" if run else f"run {choice.folder.name}"
        print(harmless(f"{model} stands for {name}. It is {choice.reason}."), file=sys.stderr)
    return str(choice.folder)


def model_specs(model: ModelSpec) -> list[str]:
    """Return the folders of a study's finished runs that have their weights, or else the one model that is named."""
    if not is_study(model):
        return [str(model)]
    study = Study(model)
    folders = sorted(map(str, with_weights(study, usable_runs(study))))
    if not folders:
        raise InputError(f"{shown(str(model))} has no finished run with weights. Run its sweep first.")
    return folders


def adapt_weights(network: nn.Module, body: Weights) -> None:
    """Load pre-trained weights under a new head, resizing the position grid to the network's resolution."""
    expected = network.state_dict()
    body = dict(body)
    for name, weight in body.items():
        if name == "pos_embed" and isinstance(network, VisionTransformer):
            prefix = 0 if network.no_embed_class else network.num_prefix_tokens
            body[name] = resize_positions(weight, expected[name].shape[1], prefix)
        elif name.startswith("pos_drop."):
            # These are the rows and the columns of `GridPositions`.
            body[name] = resize_grid(weight, *expected[name].shape[:2])
        if name in expected and body[name].shape != expected[name].shape:
            raise InputError(f"the trained model's {name} fits only its own image size. Remove image_size.")
    if unused := network.load_state_dict(body, strict=False).unexpected_keys:
        warnings.warn(f"weights left unloaded: {listed(unused, 'and')}.", ScalingWarning, stacklevel=2)

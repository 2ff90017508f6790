"""What it takes, beside its weights, to use a model as it was scored: its classes and its preprocessing."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from scaling.data.builtin import BUILTIN
from scaling.data.catalog import source_of
from scaling.data.description import describe
from scaling.data.transforms.augment import evaluation_framing
from scaling.data.transforms.framing import CENTRAL_SHARE, Framing
from scaling.errors import InputError, ScalingWarning
from scaling.models.trained import EXPORTED as CONFIG_JSON, Trained
from scaling.study.damage import CALIBRATION, DATA, read_record, read_result
from scaling.study.run import Run

EXPORT_FORMAT = 1
_REQUIRED_KEYS = ("label_names", "preprocessing", "loss", "several_labels", "precision", "fast_layers")
# The defaults for preprocessing steps that a data record or an export leaves out.
_STORAGE_DEFAULTS: dict[str, Any] = {
    "stored_size": None,
    "stored_whole": False,
    "packed_side": None,
    "ranges": {},
    "peaks": {},
}


def _temperature(record: dict[str, Any] | None) -> float:
    """Return a record's temperature, or 1 for a model that was saved without calibration."""
    value = (record or {}).get("temperature")
    return float(value) if isinstance(value, int | float) and value > 0 else 1.0


def temperature_of(run_dir: Path) -> float:
    return _temperature(read_record(run_dir / CALIBRATION))


def _export_settings(folder: Path) -> dict[str, Any]:
    config = read_record(folder / CONFIG_JSON, export_format=int)
    if config and config["export_format"] > EXPORT_FORMAT:
        raise InputError(f"{folder} was exported by a later version. Upgrade vit-scaling, or use its model.py.")
    if not config or not config.keys() >= set(_REQUIRED_KEYS):
        raise InputError(f"{folder} has no class names and no preprocessing. Export its run again, or give that run.")
    settings = {key: config[key] for key in _REQUIRED_KEYS}
    settings["preprocessing"] = _STORAGE_DEFAULTS | config["preprocessing"]
    settings["temperature"] = _temperature(config)
    return settings


def _data_record(run: Run, folder: Path) -> dict[str, Any]:
    """Return a run's record of its data. Older runs have none, so their data is opened and described again."""
    if record := read_record(folder / DATA, classes=list, storage=dict, several_labels=bool):
        return record
    with suppress(InputError, OSError):
        source = source_of(run.config)
        if source.has_images_of(run.data_fingerprint):
            return describe(source)
    warnings.warn(
        f"this run has no record of its classes, and {run.config.data} is gone or has changed. Classes go by their "
        "numbers, and images may be resized a little differently. Put the data back to mend that.",
        ScalingWarning,
        stacklevel=2,
    )
    return {}


def _preprocessing(framing: Framing, storage: dict[str, Any]) -> dict[str, Any]:
    preprocessing = {name: getattr(framing, name) for name in ("size", "keep", "squash", "bicubic")}
    preprocessing |= _STORAGE_DEFAULTS | storage
    # If all training images were square, a square crop cut no edge off them. So none is cut off a new image either.
    if preprocessing.pop("square", False) and not preprocessing["stored_size"]:
        preprocessing["squash"] = True
    return preprocessing


def had_fast_layers(folder: Path, run: Run) -> bool:
    """Tell whether a run was scored with our faster layers, which round a little differently."""
    resources = (read_result(folder) or {}).get("provenance", {}).get("resources", {})
    return not run.user_code and resources.get("fast_layers", True)


def _published_settings(trained: Trained) -> dict[str, Any]:
    shape = trained.architecture
    framing = Framing(shape.image_size, CENTRAL_SHARE, bicubic=shape.bicubic)
    return {
        "label_names": list(trained.classes or map(str, range(shape.classes))),
        "preprocessing": _preprocessing(framing, {}),
        "loss": "softmax",
        "temperature": 1.0,
        "several_labels": False,
        "precision": "fp32",
        "fast_layers": False,
    }


def _run_settings(run: Run, folder: Path, classes: int) -> dict[str, Any]:
    data = _data_record(run, folder)
    storage = data.get("storage", {})
    if run.config.data in BUILTIN:
        storage = storage | {"stored_whole": True}
    return {
        "label_names": list(data.get("classes") or map(str, range(classes))),
        "preprocessing": _preprocessing(evaluation_framing(run), storage),
        "loss": run.config.loss,
        "temperature": temperature_of(folder),
        "several_labels": data.get("several_labels", False),
        "precision": run.config.precision,
        "fast_layers": bool(had_fast_layers(folder, run)),
    }


def settings_for_use(trained: Trained) -> dict[str, Any]:
    """Return a model's classes, preprocessing and calibration, as an export's config.json has them."""
    if trained.is_export:
        return _export_settings(Path(trained.spec))
    if trained.run:
        return _run_settings(trained.run, Path(trained.spec), trained.architecture.classes)
    return _published_settings(trained)

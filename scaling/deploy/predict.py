"""Labelling image files with a trained model: `scaling predict`."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from scaling.data.readers.file_tree import FileTree
from scaling.data.transforms.images import MAX_FILE_BYTES, BadImage
from scaling.deploy.in_memory import as_file, is_in_memory, one_by_one
from scaling.deploy.labelling import labels_of, logits_of
from scaling.deploy.preparing import as_stored
from scaling.deploy.settings import settings_for_use
from scaling.errors import InputError, ScalingWarning, listed, shown
from scaling.models.fast import speed_up
from scaling.models.trained import ModelSpec, Trained, best_of, load_trained
from scaling.printing import harmless
from scaling.study.damage import read_result
from scaling.study.resources import usable_cores
from scaling.train.devices import default_device

_PIXELS_PER_BATCH, _MOST_IMAGES = 32 * 224**2, 128


def _warn(message: str) -> None:
    warnings.warn(harmless(message), ScalingWarning, stacklevel=3)


def _listed(images: Any) -> list[Any]:
    if is_in_memory(images):
        return one_by_one(images)
    given = list(images) if isinstance(images, Iterable) and not isinstance(images, str) else [images]
    if not all(isinstance(each, str | os.PathLike) or is_in_memory(each) for each in given):
        raise InputError(f"{shown(images)} are not images. Give files, folders, PIL images or arrays.")
    return given


def _files(given: list[Any]) -> list[Any]:
    """Return the paths of the image files, with the images in memory in their places among them."""
    found = []
    for each in given:
        if is_in_memory(each):
            found.append(each)
            continue
        path = Path(each).expanduser()
        if not path.is_dir():
            found.append(str(path))
            continue
        top = FileTree(path).top
        found += [str(path / name) for name in top.paths()]
        if others := top.other_paths():
            _warn(f"{path}: {len(others):,} files are not named like images and are left out, such as {others[0]}.")
    if not found:
        raise InputError(f"there are no images in {listed(given[:3], 'and')}. Give image files, or folders with some.")
    if not any(is_in_memory(each) or os.path.lexists(each) for each in found):
        raise InputError(f"there is no {listed(found[:3])}. Give image files, or folders with some.")
    return found


def _pixels(path: Any, steps: dict[str, Any]) -> np.ndarray | str:
    """Return an image as the model's own were read, or for a file that cannot be read the cause."""
    if is_in_memory(path):
        # None is left out, since only its place in the list tells which answer is its own.
        try:
            return as_stored(as_file(path, steps), steps)
        except BadImage as error:
            raise InputError(f"an image cannot be read: {error}.") from None
    try:
        if not Path(path).is_file():
            return "there is no such file"
        if Path(path).stat().st_size > MAX_FILE_BYTES:
            return f"it is larger than the limit of {MAX_FILE_BYTES // 10**6} MB"
        return as_stored(Path(path).read_bytes(), steps)
    except (BadImage, OSError) as error:
        return getattr(error, "strerror", None) or str(error)


def _batches(files: list[Any], steps: dict[str, Any], quiet: bool) -> Iterator[list[tuple[str | None, np.ndarray]]]:
    size = min(_MOST_IMAGES, max(1, _PIXELS_PER_BATCH // max(steps["size"], steps["stored_size"] or 0) ** 2))
    console, starts = Console(stderr=True), range(0, len(files), size)
    # Pillow lets other threads run while it decodes.
    with ThreadPoolExecutor(usable_cores()) as threads:
        for start in track(
            starts, "labelling", console=console, transient=True, disable=quiet or not console.is_terminal
        ):
            paths = files[start : start + size]
            # The threads silence Pillow's warnings in turn, and the last would leave all warnings silenced.
            with warnings.catch_warnings(action="ignore"):
                read = list(zip(paths, threads.map(_pixels, paths, [steps] * size), strict=True))
            for path, cause in ((path, cause) for path, cause in read if isinstance(cause, str)):
                _warn(f"{path} cannot be read, and is left out: {cause}.")
            if batch := [(path, pixels) for path, pixels in read if not isinstance(pixels, str)]:
                yield [(None if is_in_memory(path) else path, pixels) for path, pixels in batch]
            is_another_tenth = 10 * (start + size) // len(files) > 10 * start // len(files)
            if not (quiet or console.is_terminal) and len(starts) >= 10 and is_another_tenth:
                print(f"{start + len(paths):,} of {len(files):,} files", file=sys.stderr)


def _about(trained: Trained) -> str:
    metrics = ((trained.run and read_result(Path(trained.spec))) or {}).get("metrics", {})
    splits = {"validation": metrics.get("val/accuracy"), "test": metrics.get("test/accuracy")}
    scores = [f"{score:.1%} on {split} data" for split, score in splits.items() if score is not None]
    name = f"run {trained.run.id} ({trained.run.label})" if trained.run else trained.name
    return f"The model is {name}" + f", with {listed(scores, 'and')}" * bool(scores) + "."


def _against_folders(found: list[dict[str, Any]], classes: set[str]) -> Iterator[str]:
    pairs = [(Path(entry["path"]).parent.name, entry["label"]) for entry in found if entry["path"]]
    if agree := [folder == label for folder, label in pairs if folder in classes]:
        yield f"Of {len(agree):,} images in folders named like classes, {np.mean(agree):.1%} get their folder's name."


def predict(
    model: ModelSpec, images: Any, *, top: int | None = None, quiet: bool = False, trust_code: bool = False
) -> list[dict[str, Any]]:
    """Label image files, folders of them, PIL images or arrays, with a study's model, a run, or an export.

    Each entry has a `path`, which is None for an image in memory, its likeliest `label`, and that one's `probability`.
    With `top`, or where the model's data has several labels to an image, `labels` maps some to theirs. A file that
    cannot be read is named in a warning.
    `trust_code` lets a model's stored code run although it was not planned on this machine.
    """
    if top is not None and top < 1:
        raise InputError(f"--top cannot be {shown(top)}. Give a number from 1 up.")
    trained = load_trained(best_of(model, quiet=quiet), trust_code=trust_code)
    files = _files(_listed(images))
    config = settings_for_use(trained)
    network = (speed_up(trained.network()) if config["fast_layers"] else trained.network()).to(default_device())
    if not quiet:
        print(harmless(_about(trained)), file=sys.stderr)
    found = []
    for batch in _batches(files, config["preprocessing"], quiet):
        entries = labels_of(logits_of(network, [pixels for _, pixels in batch], config), config, top)
        found += [{"path": path} | entry for (path, _), entry in zip(batch, entries, strict=True)]
    if not found:
        raise InputError(f"none of the {len(files):,} files could be read as an image. The warnings say why.")
    for line in () if quiet else _against_folders(found, set(config["label_names"])):
        print(line, file=sys.stderr)
    return found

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

# Batches hold about this many pixels, so that their memory does not grow with the resolution.
_PIXELS_PER_BATCH = 32 * 224**2
_MAX_BATCH_SIZE = 128
# Without a terminal there is no bar, and a job of at least this many batches prints this many lines of progress.
_PROGRESS_LINES = 10


def _warn(message: str) -> None:
    warnings.warn(harmless(message), ScalingWarning, stacklevel=3)


def _as_list(images: Any) -> list[Any]:
    if is_in_memory(images):
        return one_by_one(images)
    inputs = list(images) if isinstance(images, Iterable) and not isinstance(images, str) else [images]
    if not all(isinstance(item, str | os.PathLike) or is_in_memory(item) for item in inputs):
        raise InputError(f"{shown(images)} are not images. Give files, folders, PIL images or arrays.")
    return inputs


def _expand_folders(inputs: list[Any]) -> list[Any]:
    """Return the paths of the image files, in order. An image in memory keeps its place in the list."""
    images = []
    for item in inputs:
        if is_in_memory(item):
            images.append(item)
            continue
        path = Path(item).expanduser()
        if not path.is_dir():
            images.append(str(path))
            continue
        tree = FileTree(path).top
        images += [str(path / name) for name in tree.paths()]
        if others := tree.other_paths():
            _warn(f"{path}: {len(others):,} files are not named like images and are left out, such as {others[0]}.")
    if not images:
        raise InputError(f"there are no images in {listed(inputs[:3], 'and')}. Give image files, or folders with some.")
    if not any(is_in_memory(image) or os.path.lexists(image) for image in images):
        raise InputError(f"there is no {listed(images[:3])}. Give image files, or folders with some.")
    return images


def _pixels(image: Any, preprocessing: dict[str, Any]) -> np.ndarray | str:
    """Return an image's pixels, read as the training images were, or the reason why its file cannot be read."""
    if is_in_memory(image):
        # An image in memory has no path to identify its prediction, so skipping it would misalign the later ones.
        try:
            return as_stored(as_file(image, preprocessing), preprocessing)
        except BadImage as error:
            raise InputError(f"an image cannot be read: {error}.") from None
    try:
        if not Path(image).is_file():
            return "there is no such file"
        if Path(image).stat().st_size > MAX_FILE_BYTES:
            return f"it is larger than the limit of {MAX_FILE_BYTES // 10**6} MB"
        return as_stored(Path(image).read_bytes(), preprocessing)
    except (BadImage, OSError) as error:
        return getattr(error, "strerror", None) or str(error)


def _batches(
    files: list[Any], preprocessing: dict[str, Any], quiet: bool
) -> Iterator[list[tuple[str | None, np.ndarray]]]:
    """Yield the path and the pixels of each readable image, a batch at a time, and show the progress."""
    side = max(preprocessing["size"], preprocessing["stored_size"] or 0)
    batch_size = min(_MAX_BATCH_SIZE, max(1, _PIXELS_PER_BATCH // side**2))
    starts = range(0, len(files), batch_size)
    console = Console(stderr=True)
    shows_bar = not quiet and console.is_terminal
    prints_lines = not quiet and not console.is_terminal and len(starts) >= _PROGRESS_LINES
    # Pillow lets other threads run while it decodes.
    with ThreadPoolExecutor(usable_cores()) as threads:
        for start in track(starts, "labelling", console=console, transient=True, disable=not shows_bar):
            images = files[start : start + batch_size]
            # Each thread turns warnings off and then restores the filters, which are global. Threads that overlap
            # can leave warnings off for good, so this block restores the filters after them all.
            with warnings.catch_warnings(action="ignore"):
                results = list(threads.map(lambda image: _pixels(image, preprocessing), images))
            batch = []
            for image, result in zip(images, results, strict=True):
                if isinstance(result, str):
                    _warn(f"{image} cannot be read, and is left out: {result}.")
                else:
                    batch.append((None if is_in_memory(image) else image, result))
            if batch:
                yield batch
            lines_printed = _PROGRESS_LINES * start // len(files)
            lines_due = _PROGRESS_LINES * (start + batch_size) // len(files)
            if prints_lines and lines_due > lines_printed:
                print(f"{start + len(images):,} of {len(files):,} files", file=sys.stderr)


def _model_sentence(trained: Trained) -> str:
    if not trained.run:
        return f"The model is {trained.name}."
    metrics = (read_result(Path(trained.spec)) or {}).get("metrics", {})
    accuracies = {"validation": metrics.get("val/accuracy"), "test": metrics.get("test/accuracy")}
    scores = [f"{accuracy:.1%} on {split} data" for split, accuracy in accuracies.items() if accuracy is not None]
    sentence = f"The model is run {trained.run.id} ({trained.run.label})"
    if scores:
        sentence += f", with {listed(scores, 'and')}"
    return f"{sentence}."


def _print_folder_accuracy(predictions: list[dict[str, Any]], classes: set[str]) -> None:
    pairs = [(Path(entry["path"]).parent.name, entry["label"]) for entry in predictions if entry["path"]]
    if matches := [folder == label for folder, label in pairs if folder in classes]:
        print(
            f"Of {len(matches):,} images in folders named like classes, "
            f"{np.mean(matches):.1%} get their folder's name.",
            file=sys.stderr,
        )


def predict(
    model: ModelSpec, images: Any, *, top: int | None = None, quiet: bool = False, trust_code: bool = False
) -> list[dict[str, Any]]:
    """Label image files, folders of them, PIL images or arrays, with a study's model, a run, or an export.

    Each entry has a `path`, which is None for an image in memory, its likeliest `label`, and that one's `probability`.
    With `top`, or for multi-label data, `labels` maps the likeliest classes to their probabilities. A file that
    cannot be read is named in a warning.
    `trust_code` lets a model's stored code run although it was not planned on this machine.
    """
    if top is not None and top < 1:
        raise InputError(f"--top cannot be {shown(top)}. Give a number from 1 up.")
    trained = load_trained(best_of(model, quiet=quiet), trust_code=trust_code)
    files = _expand_folders(_as_list(images))
    config = settings_for_use(trained)
    network = trained.network()
    if config["fast_layers"]:
        speed_up(network)
    network.to(default_device())
    if not quiet:
        print(harmless(_model_sentence(trained)), file=sys.stderr)
    predictions = []
    for batch in _batches(files, config["preprocessing"], quiet):
        entries = labels_of(logits_of(network, [pixels for _, pixels in batch], config), config, top)
        predictions += [{"path": path} | entry for (path, _), entry in zip(batch, entries, strict=True)]
    if not predictions:
        raise InputError(f"none of the {len(files):,} files could be read as an image. The warnings say why.")
    if not quiet:
        _print_folder_accuracy(predictions, set(config["label_names"]))
    return predictions

"""The held-out images that a model gets wrong: `scaling mistakes`."""

import base64
import io
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scaling.data.catalog import source_of
from scaling.data.source import Selection, Source, Split
from scaling.data.store.shards import StoredSplit
from scaling.data.transforms.framing import Framing
from scaling.deploy.held_out import HeldOut, held_out_answers
from scaling.errors import InputError, listed, located
from scaling.models.trained import ModelSpec, best_of
from scaling.printing import harmless
from scaling.study.damage import read_result, read_run
from scaling.study.files import write_json
from scaling.study.folder import is_study
from scaling.study.gallery import GALLERY, Confusion, Gallery, Picture
from scaling.study.naming import run_folder
from scaling.study.run import Run
from scaling.study.trust import trusting

# The gallery is embedded in the report's one file, so it is kept small.
_MOST_PAIRS = 12
_PICTURES_PER_PAIR = 8
_THUMBNAIL_SIDE = 112
_SPLIT_WORDS = {"train": "cross-validated training", "val": "validation", "test": "test"}


@dataclass(frozen=True)
class Mistake:
    split: str
    index: int
    path: str
    label: str
    predicted: str
    probability: float


def _paths(split: Split, name: str, indices: np.ndarray) -> list[str]:
    """Return each image's file path. An image without a file is named by its split and its index there."""
    # A selection is a part of a larger split, and only a stored split knows its files.
    rows = indices
    while isinstance(split, Selection):
        rows = split.locate(rows)
        split = split.whole
    files = split.files(rows) if isinstance(split, StoredSplit) else [None] * len(rows)
    return [str(file or f"{name} image {index}") for file, index in zip(files, indices, strict=True)]


def _most_confident_first(source: Source, answers: dict[str, HeldOut]) -> list[Mistake]:
    errors = []
    for name, held_out in answers.items():
        wrong = np.flatnonzero(held_out.is_wrong)
        paths = _paths(getattr(source, name), name, held_out.indices[wrong])
        for row, path, predicted in zip(wrong, paths, held_out.predicted[wrong], strict=True):
            label = "; ".join(source.classes[number] for number in held_out.labels[row] if number >= 0)
            probability = float(held_out.probabilities[row, predicted])
            index = int(held_out.indices[row])
            errors.append(Mistake(name, index, path, label, source.classes[predicted], probability))
    return sorted(errors, key=lambda mistake: -mistake.probability)


def _picture(source: Source, mistake: Mistake) -> Picture:
    split = getattr(source, mistake.split)
    framing = Framing(min(_THUMBNAIL_SIDE, source.image_size), squash=True)
    (pixels,) = split.render(split.load(np.array([mistake.index]), framing), framing)
    file = io.BytesIO()
    Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(file, "JPEG", quality=85)
    # Reports get shared, so they show only a file's folder and name.
    name = harmless("/".join(Path(mistake.path).parts[-2:]))
    return Picture(path=name, probability=mistake.probability, jpeg=base64.b64encode(file.getvalue()).decode())


def _write_gallery(study: Path, run: Run, source: Source, errors: list[Mistake], images: int) -> None:
    confusions = []
    pairs = Counter((error.label, error.predicted) for error in errors)
    for (label, predicted), count in pairs.most_common(_MOST_PAIRS):
        examples = [error for error in errors if (error.label, error.predicted) == (label, predicted)]
        pictures = [_picture(source, error) for error in examples[:_PICTURES_PER_PAIR]]
        confusions.append(Confusion(label=label, predicted=predicted, count=count, pictures=pictures))
    gallery = Gallery(model=f"{run.label} (run {run.id})", images=images, wrong=len(errors), confusions=confusions)
    # The study may be read-only, as another user's often is.
    with suppress(OSError):
        write_json(study / GALLERY, gallery.model_dump())


def find_mistakes(folder: Path, run: Run, source: Source, splits: list[str]) -> tuple[list[Mistake], str]:
    """Return a run's mistakes and a sentence about them, and leave their gallery in its study."""
    answers = held_out_answers(folder, run, source, splits)
    if not answers:
        raise InputError("it learnt from its validation images and has no test split, so none are held out.")
    errors = _most_confident_first(source, answers)
    images = sum(len(held_out.indices) for held_out in answers.values())
    study = folder.parent.parent
    if is_study(study):
        _write_gallery(study, run, source, errors, images)
    split_names = listed((_SPLIT_WORDS[name] for name in answers), "and")
    return errors, f"It gets {len(errors):,} of {images:,} {split_names} images wrong."


def mistakes(
    model: ModelSpec, *, training: bool = False, quiet: bool = False, trust_code: bool = False
) -> list[dict[str, Any]]:
    """Return the validation and test images that a study's model or a run gets wrong, the most confident first.

    Each has its `path`, its `label`, the class `predicted`, that one's `probability`, and its `split`. `training` adds
    the training images of a cross-validated probe, each as judged by the fold that left it out.
    """
    folder = run_folder(best_of(model, quiet=quiet)).resolve()
    with located(model), trusting(trust_code):
        run = read_run(folder)
        if not run or not read_result(folder):
            raise InputError(
                "this is not a finished run, and only a run has held-out images. Give a study, or STUDY/ID."
            )
        if training and not run.config.folds:
            raise InputError("only a cross-validated probe can judge its own training images. Drop --training.")
        source = source_of(run.config)
        if source.fingerprint != run.data_fingerprint:
            raise InputError(
                f"{run.config.data} has changed since it was trained, so its held-out images are no longer known. "
                "Train it again on today's data."
            )
        splits = ["train", "val", "test"] if training else ["val", "test"]
        errors, sentence = find_mistakes(folder, run, source, splits)
    if not quiet:
        print(sentence, file=sys.stderr)
    keys = ("path", "label", "predicted", "probability", "split")
    return [{key: getattr(mistake, key) for key in keys} for mistake in errors]

"""Images that are numbers already: an .npz file as MedMNIST has it, NumPy arrays, or a torch Dataset."""

import io
import os
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from scaling.data.grouping.group_names import group_rank
from scaling.data.options import is_none
from scaling.data.readers.class_names import composed, sorted_classes
from scaling.data.readers.listing import Listing, Sample, in_parts
from scaling.data.readers.names import split_in, words
from scaling.data.transforms.depth import to_bytes, value_range
from scaling.data.transforms.images import as_rgb
from scaling.errors import InputError, ScalingWarning, listed, located, shown

_IMAGE_WORDS = {"image", "images", "img", "imgs", "x", "data", "pixels", "inputs"}
_LABEL_WORDS = {"label", "labels", "y", "target", "targets", "class"}
_PROBED_IMAGES = 1000
_WAY_OUT = "Give (images, labels), a Dataset of such pairs, or a dict of those under train, val and test."


def channels_last(image: Any) -> np.ndarray:
    """Return [height, width] or [height, width, 1, 3 or 4]."""
    if isinstance(image, Image.Image):
        return np.asarray(image if image.mode[0] in "IF" else as_rgb(image))
    array = np.asarray(image.detach().cpu() if hasattr(image, "detach") else image)
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.dtype.kind not in "buif" or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (1, 3, 4))):
        raise InputError(
            f"an image has the shape {array.shape} and the type {array.dtype}. Give numbers as [height, width], or "
            "with 1, 3 or 4 channels before or after. Flat rows must be reshaped, and volumes sliced."
        )
    return array


@dataclass(frozen=True)
class _Split:
    """`images` are arrays, or with no `labels` a Dataset's items. `groups` has a value for each image, by name."""

    images: Any
    labels: Any = None
    groups: Mapping[str, Any] = field(default_factory=dict)

    def item(self, at: int) -> tuple[Any, Any, dict[str, Any]]:
        """Return an image, its label, and its groups by name."""
        groups = {name: values[at] for name, values in self.groups.items()}
        if self.labels is not None:
            return self.images[at], self.labels[at], groups
        item = self.images[at]
        if isinstance(item, Mapping):
            groups = {str(key): item[key] for key in item if group_rank(str(key)) is not None}
            found = [[key for key in item if str(key).lower() in known] for known in (_IMAGE_WORDS, _LABEL_WORDS)]
            item = [item[keys[0]] for keys in found if len(keys) == 1]
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise InputError(f"item {at} is not an image and its label. {_WAY_OUT}")
        return item[0], item[1], groups

    def label(self, at: int) -> np.ndarray:
        return np.ravel(self.item(at)[1] if self.labels is None else self.labels[at])


def _split(given: Any) -> _Split:
    if isinstance(given, _Split):
        return given
    is_pair = isinstance(given, tuple | list) and len(given) == 2 and not isinstance(given[0], tuple)
    images, labels = given if is_pair else (given, None)
    if not (hasattr(images, "__len__") and hasattr(images, "__getitem__")) or (
        labels is None and hasattr(images, "shape") and not hasattr(images, "features")
    ):
        raise InputError(f"a {type(given).__name__} is no labelled data with a length. {_WAY_OUT}")
    if labels is not None and len(labels) != len(images):
        raise InputError(f"there are {len(images):,} images and {len(labels):,} labels. Give one for each.")
    return _Split(images, getattr(labels, "to_numpy", lambda: labels)())


def _numbers(label: np.ndarray, names: dict[str, int], hot: bool, place: str) -> tuple[int, ...]:
    if label.dtype.kind in "USO":
        return tuple(names[composed(name)] for name in label.astype(str))
    if np.any(label != np.round(label)):
        raise InputError(
            f"{place} has the label {shown(label.tolist())}, which is no class. Use whole numbers or names."
        )
    return tuple(map(int, np.flatnonzero(label) if hot else label))


def _samples(
    name: str, split: _Split, names: dict[str, int], hot: bool, span: Any, side: int | None, places: range
) -> Iterator[Sample]:
    for at in places:
        image, label, named_groups = split.item(at)
        groups = tuple((column, str(value)) for column, value in named_groups.items() if value is not None)
        place, pixels = f"{name} image {at}", channels_last(image)
        pixels = to_bytes(pixels, span) if pixels.dtype != np.uint8 or span[1] == 1 else pixels
        picture = as_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))
        labels = _numbers(np.ravel(label), names, hot, place)
        if side is None:
            picture.save(written := io.BytesIO(), "PNG", compress_level=1)
            yield Sample(place, labels, content=written.getvalue(), groups=groups)
        elif picture.size == (side, side):
            yield Sample(place, labels, pixels=np.asarray(picture), groups=groups)
        else:
            raise InputError(f"{place} is {picture.size}, unlike the others. Give them one size.")


def array_listing(given: Any, root: Path) -> Listing:
    """List one split, or a mapping of them."""
    splits, listing = {}, Listing(root, labels_from="the given labels")
    for key, own in given.items() if isinstance(given, Mapping) else [("train", given)]:
        if (name := split_in(str(key))[0]) is None or name in splits:
            raise InputError(f"{shown(key)} is no split, or one that was given already. {_WAY_OUT}")
        splits[name] = _split(own)
    if not len((train := splits.get("train", _Split(()))).images):
        raise InputError(f"there are no training images. {_WAY_OUT}")
    listing.splits_from = "the given names" * (len(splits) > 1)
    places = np.unique(np.linspace(0, len(train.images) - 1, _PROBED_IMAGES).astype(int)).tolist()
    shapes, low, high, kind = set(), np.inf, -np.inf, "u"
    for pixels in (channels_last(train.item(at)[0]) for at in places):
        shapes.add(pixels.shape[:2])
        low, high, kind = np.fmin(low, np.nanmin(pixels)), np.fmax(high, np.nanmax(pixels)), pixels.dtype.kind
    span = (0, 1) if low >= 0 and high <= 1 else value_range(float(low), float(high), kind == "f")
    if span not in ((0, 1), (0, 255)):
        listing.notes.append(f"values from {span[0]:g} to {span[1]:g} are taken as black to white")
    once, again = (channels_last(train.item(0)[0]) for _ in range(2))
    if not np.array_equal(once, again, equal_nan=kind == "f"):
        message = "the Dataset has random transforms, and one draw of each image is kept. Remove them: runs augment."
        warnings.warn(message, ScalingWarning, stacklevel=2)
    # A Dataset may have another size anywhere, so only arrays are kept as raw pixels.
    (height, width), *others = shapes
    same = (
        all(getattr(own.images, "shape", [0])[1:] == train.images.shape[1:] for own in splits.values())
        if hasattr(train.images, "dtype")
        else False
    )
    listing.raw_side = height if same and height == width >= 4 and not others else None

    probed = [train.label(at) for at in places]
    hot = all(
        len(label) == len(probed[0]) > 1 and label.dtype.kind in "buif" and np.isin(label, (0, 1)).all()
        for label in probed
    )
    if probed[0].dtype.kind in "USO":
        everything = (own.label(at).astype(str) for own in splits.values() for at in range(len(own.images)))
        listing.classes = sorted_classes(str(name) for label in everything for name in label)
    elif isinstance(declared := getattr(train.images, "classes", None), Sequence):
        listing.classes = list(map(str, declared))
    names = {name: number for number, name in enumerate(listing.classes or ())}
    for name, own in splits.items():
        read = partial(_samples, name, own, names, hot, span, listing.raw_side)
        listing.parts[name] = in_parts(read, range(len(own.images)))
    return listing


def _group_arrays(arrays: Mapping[str, np.ndarray], split: str, images: int, wanted: str | None) -> dict[str, Any]:
    """Return a split's arrays such as `train_patient_ids`, under a name that is the same in every split."""
    groups = {}
    for key in arrays:
        key_split, others = split_in(key)
        name = "_".join(others)
        is_group = name == "_".join(split_in(wanted)[1]) if wanted else group_rank(name.removesuffix("s")) is not None
        if is_group and (key_split or "train") == split and arrays[key].shape[:1] == (images,):
            groups[name.removesuffix("s")] = arrays[key]
    return groups


def npz_listing(path: Path, group_column: str | None) -> Listing:
    """List a file with arrays such as `train_images` and `train_labels`, or `x` and `y`. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2:
            raise InputError("its arrays would fill over half of the memory. Save the images as files.")
        found: dict[str, list[list[str]]] = {}
        with np.load(path, allow_pickle=False) as arrays:
            for key in arrays:
                for side, known in enumerate((_IMAGE_WORDS, _LABEL_WORDS)):
                    if known.intersection(words(key)) and not {"name", "names", "id", "ids"} & set(words(key)):
                        found.setdefault(split_in(key)[0] or "train", [[], []])[side].append(key)
            pairs = {split: keys for split, keys in found.items() if keys[1] or split == "train"}
            if "train" not in pairs or any(len(side) != 1 for keys in pairs.values() for side in keys):
                raise InputError(
                    f"it has the arrays {listed(list(arrays)[:12], 'and')}. Give each split one of images and one of "
                    "labels, named as in train_images and train_labels."
                )
            splits = {}
            for split, ((images,), (labels,)) in pairs.items():
                with located(path.name):
                    pair = _split((arrays[images], arrays[labels]))
                groups = _group_arrays(arrays, split, len(pair.images), group_column)
                splits[split] = _Split(pair.images, pair.labels, groups)
            if group_column and not is_none(group_column) and not splits["train"].groups:
                raise InputError(f"group_column: it has no array {shown(group_column)} with a value for each image.")
            unused = len(arrays) - sum(2 + len(split.groups) for split in splits.values())
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        if isinstance(error, InputError):
            raise
        cause = "it holds Python objects, which are never unpickled" if "pickle" in str(error) else str(error)[:200]
        raise InputError(f"it cannot be read as .npz ({cause}). Save plain arrays with numpy.savez.") from None
    with located(path.name):
        listing = array_listing(splits, path.parent)
    listing.labels_from, listing.splits_from = pairs["train"][1][0], "the arrays' names" * (len(splits) > 1)
    listing.group_column = group_column
    listing.left_out.update({"other arrays": unused} if unused else {})
    return listing

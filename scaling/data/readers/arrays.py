"""Reading images from arrays: an .npz file such as MedMNIST's, NumPy arrays, or a torch Dataset."""

import io
import os
import warnings
import zipfile
from collections import defaultdict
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
# The range of values, the size and the kind of labels are judged from this many, since a Dataset may be slow to read.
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
    """One split's arrays. Without `labels`, `images` is a Dataset. `groups` maps a name to a value for each image."""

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
            matches = [[key for key in item if str(key).lower() in known] for known in (_IMAGE_WORDS, _LABEL_WORDS)]
            item = [item[keys[0]] for keys in matches if len(keys) == 1]
        if not isinstance(item, tuple | list) or len(item) < 2:
            raise InputError(f"item {at} is not an image and its label. {_WAY_OUT}")
        return item[0], item[1], groups

    def label(self, at: int) -> np.ndarray:
        return np.ravel(self.item(at)[1] if self.labels is None else self.labels[at])


def _split(data: Any) -> _Split:
    if isinstance(data, _Split):
        return data
    is_pair = isinstance(data, tuple | list) and len(data) == 2 and not isinstance(data[0], tuple)
    images: Any = data[0] if is_pair else data
    labels: Any = data[1] if is_pair else None
    is_sequence = hasattr(images, "__len__") and hasattr(images, "__getitem__")
    # A Hugging Face Dataset has a shape too, and is told from an array by its features.
    is_unlabelled_array = labels is None and hasattr(images, "shape") and not hasattr(images, "features")
    if not is_sequence or is_unlabelled_array:
        raise InputError(f"a {type(data).__name__} is not a sequence of labelled images. {_WAY_OUT}")
    if labels is not None and len(labels) != len(images):
        raise InputError(f"there are {len(images):,} images and {len(labels):,} labels. Give one for each.")
    return _Split(images, labels.to_numpy() if hasattr(labels, "to_numpy") else labels)


def _numbers(label: np.ndarray, names: dict[str, int], hot: bool, place: str) -> tuple[int, ...]:
    if label.dtype.kind in "USO":
        return tuple(names[composed(name)] for name in label.astype(str))
    if np.any(label != np.round(label)):
        raise InputError(
            f"{place} has the label {shown(label.tolist())}, which is not a class. Use whole numbers or names."
        )
    return tuple(map(int, np.flatnonzero(label) if hot else label))


def _samples(
    name: str, split: _Split, names: dict[str, int], hot: bool, span: Any, side: int | None, places: range
) -> Iterator[Sample]:
    for at in places:
        image, label, named_groups = split.item(at)
        groups = tuple((column, str(value)) for column, value in named_groups.items() if value is not None)
        place = f"{name} image {at}"
        pixels = channels_last(image)
        pixels = to_bytes(pixels, span) if pixels.dtype != np.uint8 or span[1] == 1 else pixels
        picture = as_rgb(Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))
        labels = _numbers(np.ravel(label), names, hot, place)
        if side is None:
            written = io.BytesIO()
            picture.save(written, "PNG", compress_level=1)
            yield Sample(place, labels, content=written.getvalue(), groups=groups)
        elif picture.size == (side, side):
            yield Sample(place, labels, pixels=np.asarray(picture), groups=groups)
        else:
            raise InputError(f"{place} is {picture.size}, unlike the others. Give them one size.")


def array_listing(data: Any, root: Path) -> Listing:
    """List one split, or a mapping of them."""
    splits = {}
    listing = Listing(root, labels_from="the given labels")
    for key, split in data.items() if isinstance(data, Mapping) else [("train", data)]:
        if (name := split_in(str(key))[0]) is None or name in splits:
            raise InputError(f"{shown(key)} is not the name of a split, or repeats one. {_WAY_OUT}")
        splits[name] = _split(split)
    train = splits.get("train")
    if train is None or not len(train.images):
        raise InputError(f"there are no training images. {_WAY_OUT}")
    listing.splits_from = "the given names" if len(splits) > 1 else ""
    places = np.unique(np.linspace(0, len(train.images) - 1, _PROBED_IMAGES).astype(int)).tolist()
    shapes = set()
    low = np.inf
    high = -np.inf
    for at in places:
        pixels = channels_last(train.item(at)[0])
        shapes.add(pixels.shape[:2])
        low = np.fmin(low, np.nanmin(pixels))
        high = np.fmax(high, np.nanmax(pixels))
    is_float = pixels.dtype.kind == "f"
    span = (0, 1) if low >= 0 and high <= 1 else value_range(float(low), float(high), is_float)
    if span not in ((0, 1), (0, 255)):
        listing.notes.append(f"values from {span[0]:g} to {span[1]:g} are taken as black to white")
    once, again = (channels_last(train.item(0)[0]) for _ in range(2))
    if not np.array_equal(once, again, equal_nan=is_float):
        message = "the Dataset has random transforms, and one draw of each image is kept. Remove them."
        warnings.warn(message, ScalingWarning, stacklevel=2)
    # A Dataset may have another size anywhere, so only arrays are kept as raw pixels.
    (height, width), *other_shapes = shapes
    are_like_arrays = hasattr(train.images, "dtype") and all(
        getattr(split.images, "shape", [0])[1:] == train.images.shape[1:] for split in splits.values()
    )
    listing.raw_side = height if are_like_arrays and height == width >= 4 and not other_shapes else None

    probed = [train.label(at) for at in places]
    hot = all(
        len(label) == len(probed[0]) > 1 and label.dtype.kind in "buif" and np.isin(label, (0, 1)).all()
        for label in probed
    )
    if probed[0].dtype.kind in "USO":
        everything = (split.label(at).astype(str) for split in splits.values() for at in range(len(split.images)))
        listing.classes = sorted_classes(str(name) for label in everything for name in label)
    elif isinstance(declared := getattr(train.images, "classes", None), Sequence):
        listing.classes = list(map(str, declared))
    names = {name: number for number, name in enumerate(listing.classes or ())}
    for name, split in splits.items():
        read = partial(_samples, name, split, names, hot, span, listing.raw_side)
        listing.parts[name] = in_parts(read, range(len(split.images)))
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


def _array_pairs(keys: list[str]) -> dict[str, tuple[str, str]]:
    """Return the names of each labelled split's array of images, and of its array of labels."""
    images: dict[str, list[str]] = defaultdict(list)
    labels: dict[str, list[str]] = defaultdict(list)
    for key in keys:
        key_words = set(words(key))
        split = split_in(key)[0] or "train"
        if key_words & {"name", "names", "id", "ids"}:
            continue
        if key_words & _IMAGE_WORDS:
            images[split].append(key)
        if key_words & _LABEL_WORDS:
            labels[split].append(key)
    if "train" not in labels or any(len(images[split]) != 1 or len(labels[split]) != 1 for split in labels):
        raise InputError(
            f"it has the arrays {listed(keys[:12], 'and')}. Give each split one of images and one of labels, named as "
            "in train_images and train_labels."
        )
    return {split: (images[split][0], labels[split][0]) for split in images if split in labels}


def npz_listing(path: Path, group_column: str | None) -> Listing:
    """List a file with arrays such as `train_images` and `train_labels`, or `x` and `y`. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2:
            raise InputError("its arrays would fill over half of the memory. Save the images as files.")
        with np.load(path, allow_pickle=False) as arrays:
            pairs = _array_pairs(list(arrays))
            splits = {}
            for split, (images, labels) in pairs.items():
                with located(path.name):
                    pair = _split((arrays[images], arrays[labels]))
                groups = _group_arrays(arrays, split, len(pair.images), group_column)
                splits[split] = _Split(pair.images, pair.labels, groups)
            if group_column and not is_none(group_column) and not splits["train"].groups:
                raise InputError(f"group_column: it has no array {shown(group_column)} with a value for each image.")
            unused = len(arrays) - sum(2 + len(split.groups) for split in splits.values())
    except InputError:
        raise
    except (zipfile.BadZipFile, ValueError, EOFError) as error:
        cause = "it holds Python objects, which are never unpickled" if "pickle" in str(error) else str(error)[:200]
        raise InputError(f"it cannot be read as .npz ({cause}). Save plain arrays with numpy.savez.") from None
    with located(path.name):
        listing = array_listing(splits, path.parent)
    listing.labels_from = pairs["train"][1]
    listing.splits_from = "the arrays' names" if len(splits) > 1 else ""
    listing.group_column = group_column
    if unused:
        listing.left_out["other arrays"] = unused
    return listing

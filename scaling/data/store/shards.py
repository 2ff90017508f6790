"""Reading a store: memory-mapped Arrow shards with a manifest. docs/data-reference.md describes the format.

A pack is a store that holds the images. An index, in the cache, is one that points into a user's files.
Each split is written in parts, one worker's task each, and a part in pieces, one shard each.
"""

import hashlib
from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import torch
from PIL import Image

from scaling.data.source import Source
from scaling.data.store.decoded import decoded_split
from scaling.data.store.relations import read_relations
from scaling.data.store.squares import LARGEST_SIDE, MOST_IMAGES, decoded_squares, resized_together
from scaling.data.transforms.crops import Crops, cropped
from scaling.data.transforms.framing import Framing, packed_side
from scaling.data.transforms.images import resized_box, shrinks_for, with_8_bits
from scaling.errors import InputError
from scaling.study.files import cache_dir, read_json

FORMAT = 2
# The format of packs from the first releases, and of packs of built-in sets.
WITHOUT_RELATIONS = 1
MANIFEST = "pack.json"
# This folder exists while a store is being written. In a pack it holds the request: the source and the image size.
UNFINISHED = "unfinished"
REQUEST = f"{UNFINISHED}/request.json"
# Linux allows a process 65,530 memory maps.
_OPEN_SHARDS = 40_000
# Files other than JPEGs are decoded at full size, so a whole batch of them at once might not fit in memory.
_DECODED_AT_ONCE = 8


def digest_of(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "little")


def shard_path(folder: Path, split: str, part: int, piece: int) -> Path:
    return folder / f"{split}-{part:06d}-{piece:04d}.arrow"


def _matrix(column: pa.FixedSizeListArray) -> np.ndarray:
    return column.values.to_numpy().reshape(len(column), -1)


class _Shard:
    def __init__(self, path: Path) -> None:
        try:
            with pa.memory_map(str(path)) as mapped:
                self.rows = pa.ipc.open_file(mapped).get_batch(0)
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{path} is missing or damaged ({error}). Delete {path.parent} and make it again."
            ) from None
        self.labels = _matrix(self.rows["labels"])
        self.sizes = _matrix(self.rows["size"])
        self.digests = self.rows["digest"].to_numpy()
        self.pixels = _matrix(self.rows["pixels"]) if "pixels" in self.rows.schema.names else None

    def file(self, row: int, root: Path) -> Path | None:
        name = self.rows["file"][row].as_py()
        is_in_archive = self.rows["offset"][row].as_py() != 0
        return root / name.decode(errors="surrogateescape") if name and not is_in_archive else None

    def content(self, row: int, root: Path) -> bytes:
        content = self.rows["content"][row].as_py()
        if content is not None:
            return content
        path = root / self.rows["file"][row].as_py().decode(errors="surrogateescape")
        try:
            with path.open("rb") as file:
                file.seek(self.rows["offset"][row].as_py())
                content = file.read(self.rows["length"][row].as_py())
        except FileNotFoundError:
            content = b""
        if digest_of(content) != self.digests[row]:
            raise InputError(
                f"{path} changed or went missing after it was checked. Put it back, or run `scaling data check "
                "--refresh` on the data. Then run the sweep again, with --retry-failed."
            )
        return content


def _storage(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return how storing changed the images, which `predict` repeats on new ones."""
    is_raw = manifest["encoding"] == "raw"
    is_pack = "source" in manifest
    storage = {
        "stored_size": manifest["image_size"] if is_raw else None,
        "packed_side": packed_side(manifest["image_size"]) if manifest["encoding"] == "jpeg" else None,
        "ranges": manifest.get("ranges") or {},
        "peaks": manifest.get("peaks", {}),
        "square": manifest.get("square", is_raw),
        # An index keeps whole frames. Packs of the first releases hold central squares.
        "stored_whole": not is_pack,
    }
    # Later packs record the `ranges`, `peaks` and `stored_whole` of their source, which replace the values above.
    return storage | manifest.get("packed_from", {})


class StoredSplit:
    """A split whose shards are mapped on first use, so that opening it takes no time at any size."""

    def __init__(self, folder: Path, name: str, manifest: dict[str, Any], root: Path) -> None:
        self.root = root
        self.raw = manifest["encoding"] == "raw"
        self._side = manifest["image_size"]
        self._max_labels = manifest["most_labels"]
        self._ranges = manifest.get("ranges")
        self.storage = _storage(manifest)
        shards = manifest["splits"][name]
        self._starts = np.cumsum([0, *(rows for _, _, rows in shards)])

        def open_shard(number: int) -> _Shard:
            part, piece, _ = shards[number]
            return _Shard(shard_path(folder, name, part, piece))

        self._shard = lru_cache(_OPEN_SHARDS)(open_shard)
        self._decoded = partial(decoded_split, f"{folder} {manifest['fingerprint']}", name, len(self))
        self._is_index = manifest["encoding"] == "files" and folder.is_relative_to(cache_dir())
        self._squares_stem = folder / "decoded" / name

    def __len__(self) -> int:
        return int(self._starts[-1])

    def release(self) -> None:
        """Unmap the shards, which a pass over all of them would otherwise leave counted as memory in use."""
        self._shard.cache_clear()
        decoded_split.cache_clear()

    def _by_shard(self, indices: np.ndarray) -> Iterator[tuple[_Shard, np.ndarray, np.ndarray]]:
        """Yield each shard with the positions in `indices` that fall in it, and their rows there."""
        if not len(indices):
            return
        shard_numbers = np.searchsorted(self._starts, indices, side="right") - 1
        order = np.argsort(shard_numbers, kind="stable")
        boundaries = np.flatnonzero(np.diff(shard_numbers[order])) + 1
        for positions in np.split(order, boundaries):
            number = int(shard_numbers[positions[0]])
            yield self._shard(number), positions, indices[positions] - self._starts[number]

    def _gather(self, indices: np.ndarray, column: str, shape: tuple[int, ...], dtype: type) -> np.ndarray:
        values: np.ndarray = np.empty((len(indices), *shape), dtype)
        for shard, positions, rows in self._by_shard(indices):
            values[positions] = getattr(shard, column)[rows].reshape(len(rows), *shape)
        return values

    def labels(self, indices: np.ndarray) -> np.ndarray:
        labels = np.full((len(indices), self._max_labels), -1, np.int64)
        for shard, positions, rows in self._by_shard(indices):
            labels[positions, : shard.labels.shape[1]] = shard.labels[rows]
        return labels

    def sizes(self, indices: np.ndarray) -> np.ndarray:
        """Return [images, 2] widths and heights."""
        return self._gather(indices, "sizes", (2,), np.int64)

    def digests(self, indices: np.ndarray) -> np.ndarray:
        return self._gather(indices, "digests", (), np.uint64)

    def contents(self, indices: np.ndarray) -> list[bytes]:
        """Return the image files, of a split that is not raw."""
        contents = [b""] * len(indices)
        for shard, positions, rows in self._by_shard(indices):
            for position, row in zip(positions, rows, strict=True):
                contents[position] = shard.content(row, self.root)
        return [with_8_bits(content, self._ranges) for content in contents] if self._ranges else contents

    def files(self, indices: np.ndarray) -> list[Path | None]:
        """Return each image's own file, or None for one inside a pack, an archive or a table."""
        files: list[Path | None] = [None] * len(indices)
        if self.raw:
            return files
        for shard, positions, rows in self._by_shard(indices):
            for position, row in zip(positions, rows, strict=True):
                files[position] = shard.file(row, self.root)
        return files

    def load(self, indices: np.ndarray, framing: Framing) -> torch.Tensor:
        if self.raw:
            return torch.from_numpy(self._gather(indices, "pixels", (self._side, self._side, 3), np.uint8))
        if framing.draws is None:
            return torch.from_numpy(self._decoded().framed(indices, framing, self._framed))
        if not framing.decode_later:
            return torch.stack([cropped(*region, framing) for region in self._regions(indices, framing)])
        sizes = self.sizes(indices)
        # `Crops` stands in for a tensor until it is moved to its device.
        return cast(torch.Tensor, Crops(self.contents(indices), sizes, framing.boxes(*sizes.T), framing))

    def _regions(self, indices: np.ndarray, framing: Framing) -> Iterator[tuple[Image.Image, np.ndarray, np.ndarray]]:
        """Yield each image's picture, its full size, and the box to take from it."""
        sizes = self.sizes(indices)
        boxes = framing.boxes(*sizes.T)
        shrinks = shrinks_for(boxes, framing.size)
        for start in range(0, len(indices), _DECODED_AT_ONCE):
            chunk = slice(start, start + _DECODED_AT_ONCE)
            pictures = self._decoded().pictures(indices[chunk], sizes[chunk], shrinks[chunk], self.contents)
            yield from zip(pictures, sizes[chunk], boxes[chunk], strict=True)

    @cached_property
    def _square_side(self) -> int | None:
        """The images' side, if this is an index of not too many small squares of one size, or else None."""
        side = int(self.sizes(np.arange(1))[0, 0])
        if not self._is_index or side > LARGEST_SIDE or len(self) > MOST_IMAGES:
            return None
        return side if (self.sizes(np.arange(len(self))) == side).all() else None

    def _framed_squares(self, indices: np.ndarray, framing: Framing) -> np.ndarray | None:
        if not (side := self._square_side):
            return None
        full_size = np.array([side, side])
        (box,) = framing.boxes(np.array([side]), np.array([side]))
        shrink = float(shrinks_for(box, framing.size))
        squares = decoded_squares(self._squares_stem, self.contents, len(self), side, shrink)
        if squares is None:
            return None
        return resized_together(squares[indices], full_size, box, framing.size, framing.bicubic)

    def _framed(self, indices: np.ndarray, framing: Framing) -> np.ndarray:
        images = self._framed_squares(indices, framing)
        if images is None:
            regions = self._regions(indices, framing)
            images = np.stack([resized_box(*region, framing.size, framing.bicubic) for region in regions])
        return np.ascontiguousarray(images.transpose(0, 3, 1, 2))

    def render(self, loaded: torch.Tensor, framing: Framing) -> torch.Tensor:
        return framing.apply(loaded) if self.raw else loaded


def open_store(folder: Path) -> Source:
    """Open a pack or an index."""
    manifest = read_json(folder / MANIFEST)
    if manifest["format"] > FORMAT:
        raise InputError(
            f"{folder} has pack format {manifest['format']}, and this version reads up to {FORMAT}. "
            "Upgrade vit-scaling to open it."
        )
    names = [name for name in ("train", "val", "test") if name in manifest["splits"]]
    return Source(
        name=manifest["name"],
        fingerprint=manifest["fingerprint"],
        classes=tuple(manifest["classes"]),
        image_size=manifest["image_size"],
        splits={name: StoredSplit(folder, name, manifest, Path(manifest.get("root", folder))) for name in names},
        synthetic=manifest["synthetic"],
        encoded=manifest["encoding"] != "raw",
        bad_files=tuple(map(tuple, manifest["bad_files"])),
        notes=tuple(manifest["notes"]),
        labels_from=manifest.get("labels_from", ""),
        splits_from=manifest.get("splits_from", ""),
        left_out=tuple(manifest.get("left_out", {}).items()),
        doubts=tuple(manifest.get("doubts", ())),
        kept_together=tuple(manifest.get("kept_together", ())),
        images_fingerprint=manifest.get("images_fingerprint", ""),
        read_relations=None if manifest["format"] == WITHOUT_RELATIONS else partial(read_relations, folder),
    )

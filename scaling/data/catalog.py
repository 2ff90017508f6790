"""From the value of `data:` to a source: a name, `hf:REPO`, or a path whose kind is recognised."""

import itertools
import os
import warnings
from functools import cache
from pathlib import Path

from scaling.data.builtin import BUILTIN
from scaling.data.readers.folders import folder_layout
from scaling.data.readers.listing import Layout, walk
from scaling.data.readers.lists import LIST_SUFFIXES, list_layout
from scaling.data.readers.parquets import parquet_layout
from scaling.data.readers.tars import TAR_SUFFIXES, tar_layout
from scaling.data.source import Source
from scaling.data.store.index import indexed
from scaling.data.store.shards import MANIFEST, open_store
from scaling.data.transforms.images import is_image_name
from scaling.errors import InputError, ScalingWarning, located, shown, suggestion

_SHARD_DEPTH = 3


def _builtin_name(data: str) -> str | None:
    plain = data.lower().replace("_", "-").replace("cifar-", "cifar")
    return plain if plain in BUILTIN else None


def canonical_data(data: str) -> str:
    """Return a form of `data` that means the same from any working directory."""
    return _builtin_name(data) or (data if data.startswith("hf:") else str(Path(data).expanduser().resolve()))


@cache
def _download(name: str) -> Path:
    """Fetch the parquet files of `OWNER/NAME` or `OWNER/NAME/FOLDER`."""
    from huggingface_hub import snapshot_download

    repo, folder = "/".join(name.split("/")[:2]), "/".join(name.split("/")[2:])
    try:
        root = snapshot_download(repo, repo_type="dataset", allow_patterns=f"{folder}/*.parquet".lstrip("/"))
    except Exception as error:  # The hub client's errors share no base class with its HTTP library's.
        raise InputError(
            f"hf:{name} could not be downloaded ({str(error).strip().splitlines()[0]}). Check its name, run "
            f"`hf auth login` if it is gated, or run `hf download {repo} --repo-type dataset --local-dir DIR` on "
            "a machine with internet and give DIR as the data."
        ) from None
    if not any((Path(root) / folder).rglob("*.parquet")):
        raise InputError(f"hf:{name} has no parquet files. Download its images, and give their folder as the data.")
    return Path(root) / folder


def _layout(path: Path) -> Layout:
    if (path.is_dir() or path.suffix.lower() in LIST_SUFFIXES) and (lists := list_layout(path)):
        return lists
    root, files = (path.parent, [path]) if path.is_file() else (path, [])
    if path.is_dir():
        # A folder of images is known by its first few, so that a large one is not listed here.
        found = (Path(entry) for entry in walk(path, _SHARD_DEPTH))
        images = itertools.count()
        files = list(itertools.takewhile(lambda file: not is_image_name(file.name) or next(images) < 20, found))
        if any(is_image_name(file.name) and file.parent != path for file in files):
            return folder_layout(path)
    if parquets := [file for file in files if file.suffix.lower() == ".parquet"]:
        return parquet_layout(root, parquets)
    if shards := [file for file in files if file.name.lower().endswith(TAR_SUFFIXES)]:
        return tar_layout(root, shards)
    if path.is_file():
        raise InputError("this file is not a list, a tar or parquet. Give one of those, or a folder. Unzip a zip.")
    return folder_layout(path)


@cache
def _builtin(name: str) -> Source:
    return BUILTIN[name]()


def open_source(data: str | os.PathLike[str], refresh: bool = False) -> Source:
    """Return the source that a value of `data:` names. `refresh` reads its files again, whatever the cache holds."""
    # A Path is never a name, though it prints without its "./".
    data = data if isinstance(data, str) else str(Path(data).absolute())
    if name := _builtin_name(data):
        if Path(data).exists():
            message = f"{data} means the built-in data set. For the folder of that name, write ./{data}."
            warnings.warn(message, ScalingWarning, stacklevel=2)
        return _builtin(name)
    path = _download(data[3:]) if data.startswith("hf:") else Path(canonical_data(data))
    if not path.exists():
        raise InputError(f"data {shown(data)} is neither a path nor a known name. {suggestion(data, BUILTIN)}")
    if (path / MANIFEST).is_file():
        return open_store(path)
    if (path / "unfinished" / "request.json").is_file():
        raise InputError(f"{data} is a pack that is not finished. Run the same `scaling data pack` command again.")
    with located(f"data {data}"):
        return indexed(path, _layout(path), data[3:] if data.startswith("hf:") else path.name, refresh)

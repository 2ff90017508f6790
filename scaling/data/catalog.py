"""Opens the source that a value of `data:` names: a built-in data set, `hf:REPO`, or a path."""

import hashlib
import os
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from scaling.data.builtin import BUILTIN
from scaling.data.options import DataOptions
from scaling.data.readers.arrays import array_listing
from scaling.data.readers.recognise import recognise
from scaling.data.source import Source
from scaling.data.store.index import indexed, write_listing
from scaling.data.store.shards import MANIFEST, REQUEST, open_store
from scaling.errors import InputError, ScalingWarning, first_line, located, shown, suggestion
from scaling.study.config import RunConfig
from scaling.study.files import cache_dir

# A name or a path, or from Python (images, labels), a torch Dataset, or a mapping of splits to those.
Data = str | os.PathLike[str] | tuple[Any, Any] | Mapping[str, Any] | Any


def _builtin_name(data: str) -> str | None:
    name = data.lower().replace("_", "-").replace("cifar-", "cifar")
    return name if name in BUILTIN else None


def canonical_data(data: str) -> str:
    """Return a form of `data` that means the same from any working directory."""
    return _builtin_name(data) or (data if data.startswith("hf:") else str(Path(data).expanduser().resolve()))


@cache
def _download(name: str) -> Path:
    """Fetch the parquet files of `OWNER/NAME` or `OWNER/NAME/FOLDER`."""
    from huggingface_hub import snapshot_download

    repo = "/".join(name.split("/")[:2])
    folder = "/".join(name.split("/")[2:])
    try:
        root = snapshot_download(repo, repo_type="dataset", allow_patterns=f"{folder}/*.parquet".lstrip("/"))
    except Exception as error:  # The hub client's errors share no base class with its HTTP library's.
        raise InputError(
            f"hf:{name} could not be downloaded ({first_line(error)}). Check its name, run "
            f"`hf auth login` if it is gated, or run `hf download {repo} --repo-type dataset --local-dir DIR` on "
            "a machine with internet and give DIR as the data."
        ) from None
    if not any((Path(root) / folder).rglob("*.parquet")):
        raise InputError(f"hf:{name} has no parquet files. Download its images, and give their folder as the data.")
    return Path(root) / folder


def _classes_and_groups_digest(source: Source) -> str:
    groups = source.relations.groups.tobytes() if source.relations else b""
    return hashlib.sha256(ascii(source.classes).encode() + groups).hexdigest()[:8]


def stored(data: Data) -> Path:
    """Write data that is in memory to the cache, where workers can read it, and return its folder there."""
    home = cache_dir() / "given"
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home) as scratch, located("data"):
        new = Path(scratch) / "new"
        write_listing(array_listing(data, home), "arrays", new)
        source = open_store(new)
        folder = home / source.fingerprint
        # The fingerprint leaves out class names and groups, so data that differs only in those needs its own folder.
        digest = _classes_and_groups_digest(source)
        if folder.exists() and _classes_and_groups_digest(open_store(folder)) != digest:
            folder = home / f"{source.fingerprint}-{digest}"
        if not folder.exists():
            new.rename(folder)
    return folder


@cache
def _builtin(name: str) -> Source:
    return BUILTIN[name]()


def open_source(data: Data, refresh: bool = False, **options: Any) -> Source:
    """Return the source that a value of `data:` names. `refresh` reads its files again, whatever the cache holds.

    `options`, such as `label_column`, are the sweep keys that settle how files are read.
    """
    reading = DataOptions(**options)
    if not isinstance(data, str | os.PathLike):
        data = stored(data)
    if not isinstance(data, str):
        # A Path is never a name, though it prints without its "./".
        data = str(Path(data).absolute())
    builtin_name = _builtin_name(data)
    path = _download(data.removeprefix("hf:")) if data.startswith("hf:") else Path(canonical_data(data))
    if reading.stated_keys and (builtin_name or (path / MANIFEST).is_file()):
        raise InputError(f"{reading.stated_keys[0]} has no meaning for {data}, whose labels are settled. Remove it.")
    if builtin_name:
        if Path(data).exists():
            message = f"{data} means the built-in data set. For the folder of that name, write ./{data}."
            warnings.warn(message, ScalingWarning, stacklevel=2)
        return _builtin(builtin_name)
    if not path.exists():
        raise InputError(f"data {shown(data)} is neither a path nor a known name. {suggestion(data, BUILTIN)}")
    if (path / MANIFEST).is_file():
        return open_store(path)
    if (path / REQUEST).is_file():
        raise InputError(f"{data} is a pack that is not finished. Run the same `scaling data pack` command again.")
    with located(f"data {data}"):
        source = indexed(path, reading, partial(recognise, path, reading), refresh)
    return replace(source, name=data.removeprefix("hf:")) if data.startswith("hf:") else source


def source_of(config: RunConfig) -> Source:
    return open_source(config.data, **vars(DataOptions.of(config)))

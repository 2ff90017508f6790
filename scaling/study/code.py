"""The copy of a user's code that is stored with a run. This module never executes it."""

import hashlib
from pathlib import Path, PurePosixPath

from pydantic import BaseModel, ConfigDict, field_validator

from scaling.study.files import replacing
from scaling.study.trust import digest_of


class Code(BaseModel):
    """The function or class `name` of a `module`. `files` has its source and the user's files that it imports.

    An installed package is not copied, and has a hash of the defining file as its `version`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    module: str
    name: str
    files: tuple[tuple[str, str], ...] = ()
    version: str = ""

    @field_validator("files")
    @classmethod
    def _stay_inside(cls, files: tuple[tuple[str, str], ...]) -> tuple[tuple[str, str], ...]:
        if any(PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts for path, _ in files):
            raise ValueError("a file of code lies outside its folder")
        if not all(path.endswith(".py") and path.isprintable() for path, _ in files):
            raise ValueError("a file of code is not named like a Python file")
        return files

    @property
    def id(self) -> str:
        return hashlib.sha256(repr((self.files, self.version)).encode()).hexdigest()[:12]

    @property
    def digest(self) -> str:
        """A full hash of the code, for deciding whether to trust it. `id` is short enough to be forged."""
        return digest_of(self.module, self.name, self.files, self.version)

    def write(self, folder: Path) -> None:
        for path, text in self.files:
            if not (folder / path).exists() or (folder / path).read_bytes() != text.encode():
                with replacing(folder / path) as partial:
                    partial.write_bytes(text.encode())

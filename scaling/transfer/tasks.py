"""Transfer tasks: any source, the built-in suite, or a folder of VTAB-1k's tasks."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from scaling.data.catalog import canonical_data, open_source
from scaling.data.source import Source
from scaling.errors import InputError
from scaling.study.augmentations import with_mirror
from scaling.study.run import Run
from scaling.study.tasks import SUITE, vtab_tasks

PROTOCOLS = ("fewshot", "vtab", "finetune")
# Flips and crops are off where they would change the label.
_UNAUGMENTED_TASKS = ("digits", "shapes-location", "shapes-orientation")
# These show writing, which a mirror destroys. So they are not mirrored, although BiT's protocol mirrors SVHN.
_VTAB_WRITING = ("svhn",)


def _is_vtab_folder(folder: Path) -> bool:
    return (folder / "train800.txt").is_file()


@dataclass(frozen=True)
class Task:
    """A source to score on.

    With `features`, a probe reads only that many principal components, and its scores get columns of their own.
    """

    data: str
    features: int | None = None

    @cached_property
    def source(self) -> Source:
        source = open_source(self.data)
        source.warn()
        return source

    @property
    def name(self) -> str:
        name = re.sub(r"[^\w.+-]+", "_", self.source.name)
        return f"{name}-{self.features}d" if self.features else name

    @property
    def is_vtab(self) -> bool:
        return self.name in vtab_tasks() and _is_vtab_folder(Path(self.data))

    @property
    def augmentation(self) -> str:
        if self.is_vtab:
            rules = vtab_tasks()[self.name]
            mirror = rules["bit_random_flip"] == "true" and self.name not in _VTAB_WRITING
            return with_mirror("mild_crop" if rules["bit_random_crop"] == "true" else "none", mirror)
        if self.data in _UNAUGMENTED_TASKS:
            return "none"
        return "flip" if self.data in SUITE else "auto"

    def test_images(self, cap: int | None) -> int:
        return min(len(self.source.test), cap or len(self.source.test))

    def column(self, run: Run | None, protocol: str, shots: int | None = None) -> str:
        """Return a score's column in the results table. VTAB's protocol on any other data goes under `transfer`."""
        if self.was_trained_on_by(run):
            return f"probe/{self.name}/{shots}shot" if shots else f"probe/{self.name}/{protocol}"
        prefix = "transfer" if protocol == "vtab" and not self.is_vtab else protocol
        return f"{prefix}/{self.name}/{shots}shot" if shots else f"{prefix}/{self.name}"

    def was_trained_on_by(self, run: Run | None) -> bool:
        """Tell whether a run trained on this task's data, perhaps packed or resized. Its score is then not transfer."""
        if run is None:
            return False
        same_name = run.data_name.removesuffix("-small") == self.source.name.removesuffix("-small")
        return same_name or self.source.has_images_of(run.data_fingerprint)


def expand_tasks(requested: Iterable[str]) -> list[Task]:
    """Return the tasks that names stand for: `suite` is the built-in ones, and a VTAB-1k folder its own."""
    names: list[str] = []
    for name in map(str, requested):
        if name == "suite":
            names += SUITE
            continue
        folders = [Path(name) / task for task in vtab_tasks()]
        vtab_folders = [str(folder) for folder in folders if _is_vtab_folder(folder)]
        names += vtab_folders or [name]
    tasks = [Task(data) for data in dict.fromkeys(map(canonical_data, names))]
    seen: dict[str, Task] = {}
    for task in tasks:
        if task.name in seen:
            raise InputError(f"{seen[task.name].data} and {task.data} would share the column {task.name}. Rename one.")
        seen[task.name] = task
    return tasks


def tasks_by_protocol(entries: Iterable[str]) -> dict[str, list[str]]:
    """Read a sweep's `transfer` key, in which `digits` asks for a probe and `vtab:PATH` names another protocol."""
    tasks: dict[str, list[str]] = {}
    for entry in entries:
        protocol, _, task = entry.partition(":")
        if protocol in PROTOCOLS:
            tasks.setdefault(protocol, []).append(task)
        else:
            tasks.setdefault("fewshot", []).append(entry)
    return tasks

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
_SUITE_AUGMENTATION = dict.fromkeys(SUITE, "flip") | dict.fromkeys(
    ("digits", "shapes-location", "shapes-orientation"), "none"
)
# BiT's protocol mirrors SVHN's house numbers too.
_VTAB_WRITING = ("svhn",)


@dataclass(frozen=True)
class Task:
    data: str

    @cached_property
    def source(self) -> Source:
        source = open_source(self.data)
        source.warn()
        return source

    @property
    def name(self) -> str:
        return re.sub(r"[^\w.+-]+", "_", self.source.name)

    @property
    def is_vtab(self) -> bool:
        return self.name in vtab_tasks() and (Path(self.data) / "train800.txt").is_file()

    @property
    def augmentation(self) -> str:
        if self.is_vtab:
            rules = vtab_tasks()[self.name]
            mirror = rules["bit_random_flip"] == "true" and self.name not in _VTAB_WRITING
            return with_mirror("mild_crop" if rules["bit_random_crop"] == "true" else "none", mirror)
        return _SUITE_AUGMENTATION.get(self.data, "auto")

    def test_images(self, cap: int | None) -> int:
        return min(len(self.source.test), cap or len(self.source.test))

    def column(self, run: Run | None, protocol: str, shots: int | None = None) -> str:
        """Return a score's place in the results table. Only VTAB's own tasks are called VTAB."""
        ending = f"/{shots}shot" if shots else ""
        if self.was_trained_on_by(run):
            return f"probe/{self.name}{ending or '/' + protocol}"
        return f"{'transfer' if protocol == 'vtab' and not self.is_vtab else protocol}/{self.name}{ending}"

    def was_trained_on_by(self, run: Run | None) -> bool:
        """Tell whether this is a run's own data, perhaps packed or in another size, so that a score is no transfer."""
        if run is None:
            return False
        same_name = run.data_name.removesuffix("-small") == self.source.name.removesuffix("-small")
        return same_name or self.source.has_images_of(run.data_fingerprint)


def expand_tasks(given: Iterable[str]) -> list[Task]:
    """Return the tasks that some names stand for: `suite` for six, and a VTAB-1k folder for those in it."""
    names: list[str] = []
    for name in map(str, given):
        inside = [str(Path(name) / task) for task in vtab_tasks() if (Path(name) / task / "train800.txt").is_file()]
        names += list(SUITE) if name == "suite" else inside or [name]
    tasks = [Task(data) for data in dict.fromkeys(map(canonical_data, names))]
    seen: dict[str, Task] = {}
    for task in tasks:
        if seen.setdefault(task.name, task) is not task:
            raise InputError(f"{seen[task.name].data} and {task.data} would share the column {task.name}. Rename one.")
    return tasks


def tasks_by_protocol(entries: Iterable[str]) -> dict[str, list[str]]:
    """Read a sweep's `transfer` key, in which `digits` asks for a probe and `vtab:PATH` names another protocol."""
    wanted: dict[str, list[str]] = {}
    for entry in entries:
        protocol, _, task = entry.partition(":")
        protocol, task = (protocol, task) if protocol in PROTOCOLS else ("fewshot", entry)
        wanted.setdefault(protocol, []).append(task)
    return wanted

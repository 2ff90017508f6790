"""Merging the searches of two studies: their journals and their answers.

Each question of `scaling ask` has a folder in `asks/`. The study's own answer is a copy of its latest question's.
Each file is judged by its content and replaced whole, so a merge that was killed at any point is finished by the next.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scaling.errors import InputError
from scaling.study.answers import ANSWER, ANSWER_SWEEP, JOURNAL, StoredAnswer, question_folders, read_answer
from scaling.study.claims import claim
from scaling.study.files import read_json, replacing, write_json
from scaling.study.journal import Journal


@dataclass(frozen=True)
class _Answer:
    """An answer as it was read from a folder, with all of its file's `content`."""

    folder: Path
    stored: StoredAnswer
    content: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "_Answer | None":
        stored = read_answer(folder)
        return cls(folder, stored, read_json(folder / ANSWER)) if stored else None

    def is_copy_of(self, other: "_Answer") -> bool:
        same_models = self.stored.model_ids == other.stored.model_ids
        return same_models and self.stored.spent_seconds == other.stored.spent_seconds

    @property
    def progress(self) -> tuple[int, float]:
        return self.stored.runs, self.stored.answered_at

    def write(self, folder: Path, study: Path) -> None:
        """Write the answer to `folder`, with its paths pointing into `study`, so that it outlives its source."""
        if (self.folder / ANSWER_SWEEP).is_file():
            with replacing(folder / ANSWER_SWEEP) as partial:
                shutil.copyfile(self.folder / ANSWER_SWEEP, partial)
        findings = [
            finding | {"model_folder": str(study / "runs" / model_id)}
            for finding, model_id in zip(self.content["answers"], self.stored.model_ids, strict=True)
        ]
        changes = {"answers": findings, "sweep": str(folder / ANSWER_SWEEP), "answered_at": self.stored.answered_at}
        write_json(folder / ANSWER, self.content | changes)


def _journal_in(folder: Path) -> Journal | None:
    try:
        return Journal.read(folder / JOURNAL)
    except InputError:
        return None


def _progress(journal: Journal) -> tuple[int, float]:
    return len(journal.trials), journal.seconds


class Searches:
    """The searches of a study at one moment. Read them before its runs are copied, so that none names a later run."""

    def __init__(self, study: Path) -> None:
        self.study = study
        self.journals = {folder.name: _journal_in(folder) for folder in question_folders(study)}
        self.answers = {name: answer for name in self.journals if (answer := _Answer.read(study / "asks" / name))}
        newest = max(self.answers.values(), key=lambda answer: answer.stored.answered_at, default=None)
        self.latest = _Answer.read(study) or newest

    @property
    def latest_question(self) -> str | None:
        if not self.latest:
            return None
        return next((name for name, answer in self.answers.items() if answer.is_copy_of(self.latest)), None)

    def _merge_journal(self, name: str, target: Path) -> list[str]:
        """Leave in the folder `target` the journal that went further, and return notes on that for the user."""
        incoming = self.journals[name]
        existing = _journal_in(target)
        source = self.study / "asks" / name
        if incoming is None:
            return [f"{source / JOURNAL} cannot be read, and is left out. Its runs are merged."]
        is_further = existing is None or _progress(incoming) > _progress(existing)
        if is_further:
            incoming.write(target / JOURNAL)
        if not (existing and existing.rounds and incoming.rounds):
            return []
        if _progress(incoming) == _progress(existing):
            return []
        further = source if is_further else target
        if incoming.agrees_with(existing):
            return [f"Of two copies of a search, the one that went further is kept: that in {further}."]
        return [
            f"Two copies of a search went different ways. The one with more runs is kept: that in {further}. "
            "The other's runs are merged too."
        ]

    def merge_into(self, out: Path) -> tuple[list[str], list[str]]:
        """Return notes on what was kept, and the questions that are being asked in `out` and so were left alone."""
        out_searches = Searches(out)
        notes: list[str] = []
        busy = []
        for name in self.journals:
            target = out / "asks" / name
            with claim(target) as has_lock:
                if not has_lock:
                    busy.append(f"asks/{name}")
                    continue
                notes += self._merge_journal(name, target)
                incoming = self.answers.get(name)
                existing = _Answer.read(target)
                if incoming and (not existing or incoming.progress > existing.progress):
                    incoming.write(target, out)
        if not busy:
            self._merge_latest(out_searches)
        return notes, busy

    def _merge_latest(self, out_searches: "Searches") -> None:
        """Make the furthest answer of the most recently answered question the merged study's own answer.

        `out_searches` were read before this merge changed them.
        """
        if not self.latest:
            return
        out = out_searches.study
        is_newer = not out_searches.latest or self.latest.stored.answered_at > out_searches.latest.stored.answered_at
        question = self.latest_question
        # `out` has no latest question if a killed merge replaced that question's answer and not yet the study's.
        if not is_newer and out_searches.latest_question:
            question = out_searches.latest_question
        answer = _Answer.read(out / "asks" / question) if question else None
        if answer:
            answer.write(out, out)
        elif is_newer:
            self.latest.write(out, out)

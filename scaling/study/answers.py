"""The parts of a stored `scaling ask` answer that other commands read."""

import warnings
from pathlib import Path, PurePath

from pydantic import BaseModel, ConfigDict, Field

from scaling.errors import InputError, ScalingWarning

ANSWER = "answer.json"
ANSWER_SWEEP = "answer.yaml"
JOURNAL = "journal.json"


class StoredStanding(BaseModel):
    """One family in a ranking, with the runs behind its score."""

    model_config = ConfigDict(extra="allow")

    run_ids: list[str] = []


class StoredFinding(BaseModel):
    """The answer at one budget and subset."""

    model_config = ConfigDict(extra="allow")

    model_folder: str
    ranking: list[StoredStanding] = []

    @property
    def model_id(self) -> str:
        # Only the id still holds once the study has been moved.
        return PurePath(self.model_folder).name


class StoredSpend(BaseModel):
    """What a search spent on one family, and what came of it."""

    family: str
    search_runs: int
    search_flops: float
    seed_runs: int
    seed_flops: float
    outcome: str


class StoredAnswer(BaseModel):
    """An answer.json. The last of its `answers` is the one at the largest budget and subset.

    `answered_at` is in seconds since 1970. For an older answer without it, the file's time is used.
    """

    answers: list[StoredFinding] = Field(min_length=1)
    families: list[StoredSpend] = []
    runs: int = 0
    spent_seconds: float = 0.0
    answered_at: float = 0.0

    @property
    def model_ids(self) -> list[str]:
        return [finding.model_id for finding in self.answers]


def read_answer(folder: Path) -> StoredAnswer | None:
    """Return the answer in a study's folder or in a question's, and None where it is missing or damaged."""
    path = folder / ANSWER
    try:
        answer = StoredAnswer.model_validate_json(path.read_bytes())
        answer.answered_at = answer.answered_at or path.stat().st_mtime
    except (OSError, ValueError):
        return None
    return answer


def question_folders(study: Path) -> list[Path]:
    return sorted(folder for folder in study.glob("asks/*") if folder.is_dir())


def answer_damage(folder: Path) -> str:
    return f"{folder / ANSWER} is damaged. The same `scaling ask` writes it again, without training."


def latest_answer(study: Path) -> StoredAnswer | None:
    """Return a study's latest answer, or None if it has had none. Raise if every copy of that answer is damaged."""
    if answer := read_answer(study):
        return answer
    # The study's own file is a copy of the one that its latest question keeps.
    answered = [folder for folder in question_folders(study) if (folder / ANSWER).exists()]
    newest = max(answered, key=lambda folder: (folder / ANSWER).stat().st_mtime, default=study)
    if not (newest / ANSWER).exists():
        return None
    answer = read_answer(newest)
    if not answer:
        raise InputError(f"{answer_damage(newest)} Or name a run, as {study}/ID.")
    if (study / ANSWER).exists():
        warnings.warn(f"{answer_damage(study)} {newest / ANSWER} stands in for it.", ScalingWarning, stacklevel=2)
    return answer

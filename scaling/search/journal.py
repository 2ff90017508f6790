"""The rounds of a search. Each is written before its runs start, so that a restart trains the same ones."""

import math
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from scaling.errors import InputError
from scaling.study.answers import StoredAnswer
from scaling.study.files import read_json, write_json

FORMAT = 1


class Entry(BaseModel):
    """A trial. One that the study `had` already costs nothing."""

    shape: dict[str, Any]
    lr: float
    weight_decay: float
    augmentation: str
    budget: float
    subset: int
    seed: int
    had: bool = False


class Page(BaseModel):
    """A round. `seconds` is all the wall time since the one before, and `launch_seconds` the part spent on its runs."""

    kind: Literal["search", "seeds"]
    spend: float
    spend_unit: str
    reach: float
    entries: list[Entry]
    room: list[tuple[str, float, int, float]] = []
    seconds: float = 0.0
    launch_seconds: float = 0.0


class Journal(BaseModel):
    """`budget` and `recipe` were chosen from the first spend, and stay. `latencies` are seconds, by architecture."""

    format: int = FORMAT
    budget: float | None = None
    recipe: dict[str, Any] = {}
    latencies: dict[str, float] = {}
    pages: list[Page] = []

    @classmethod
    def read(cls, path: Path) -> "Journal":
        content = read_json(path) or {}
        if isinstance(content, dict) and content.get("format", FORMAT) != FORMAT:
            raise InputError(
                f"{path} has format {content['format']}, and this version reads {FORMAT}. Upgrade vit-scaling."
            )
        try:
            return cls.model_validate(content)
        except ValidationError:
            raise InputError(
                f"{path} is damaged. Delete it: the search starts again, and its runs still count."
            ) from None

    @property
    def seconds(self) -> float:
        return sum(page.seconds for page in self.pages)

    def is_answered_by(self, answer: StoredAnswer) -> bool:
        """Tell an answer that knows of every round. Each round adds to the time spent."""
        return math.isclose(answer.spent_seconds, self.seconds)

    def agrees_with(self, other: "Journal") -> bool:
        """Tell whether one journal is the other, carried further."""
        return all(
            [entry.model_dump(exclude={"had"}) for entry in ours.entries]
            == [entry.model_dump(exclude={"had"}) for entry in theirs.entries]
            for ours, theirs in zip(self.pages, other.pages, strict=False)
        )

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json"))

"""The rounds of one `ask`. Each is written before its runs start, so that a restart trains the same ones."""

import math
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field

from scaling.errors import InputError
from scaling.study.answers import StoredAnswer
from scaling.study.files import read_json, write_json

FORMAT = 2
# The search trains seed 0, and then repeats its best settings with fresh seeds, numbered from here. Their scores
# never choose settings, so they are free of the luck that made those settings win.
FIRST_FRESH_SEED = 7001


class Place(NamedTuple):
    """A budget, and a number of training images."""

    budget: float
    subset: int

    def distance(self, other: "Place") -> float:
        return abs(math.log(self.budget / other.budget)) + abs(math.log(self.subset / other.subset))


class Trial(BaseModel):
    """A run that a search chose, and its `reason`. `had` is true if the study had it already, so it cost nothing.

    `settings_id` is the same for all spellings and seeds of its settings. The last three fields come from the study:
    the validation `score`, higher being better and NaN if it diverged or `failed`, and the `flops` that it took.
    """

    family: str
    settings: dict[str, Any]
    place: Place
    seed: int = 0
    reason: str = ""
    settings_id: str = ""
    run_id: str = Field(default="", pattern="^[0-9a-f]*$")
    had: bool = False

    score: float = Field(default=math.nan, exclude=True)
    failed: bool = Field(default=False, exclude=True)
    flops: int = Field(default=0, exclude=True)

    @property
    def is_fresh(self) -> bool:
        return self.seed >= FIRST_FRESH_SEED

    @property
    def diverged(self) -> bool:
        return math.isnan(self.score) and not self.failed


class Round(BaseModel):
    """Trials that were chosen together. `seconds` is the wall time of choosing and training them."""

    kind: Literal["timing", "search", "seeds"]
    trials: list[Trial]
    seconds: float = 0.0


class Journal(BaseModel):
    """A search's rounds. `budget` is chosen once, to suit --spend. `latencies` maps a `settings_id` to seconds."""

    format: int = FORMAT
    budget: float | None = None
    latencies: dict[str, float] = {}
    rounds: list[Round] = []
    setup_seconds: float = 0.0

    @classmethod
    def read(cls, path: Path) -> "Journal":
        content = read_json(path) or {}
        if isinstance(content, dict) and content.get("format", FORMAT) not in (1, FORMAT):
            raise InputError(
                f"{path} has format {content['format']}, and this version reads up to {FORMAT}. Upgrade vit-scaling."
            )
        try:
            return cls.model_validate(_from_format_1(content) if content.get("format") == 1 else content)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(
                f"{path} is damaged. Delete it: the search starts again, and its runs still count."
            ) from None

    @property
    def trials(self) -> list[Trial]:
        return [trial for round_ in self.rounds for trial in round_.trials]

    @property
    def seconds(self) -> float:
        return self.setup_seconds + sum(round_.seconds for round_ in self.rounds)

    def is_answered_by(self, answer: StoredAnswer) -> bool:
        """Tell whether an answer covers every round. Each round adds time, so comparing the time spent is enough."""
        return math.isclose(answer.spent_seconds, self.seconds)

    def agrees_with(self, other: "Journal") -> bool:
        """Tell whether the shorter journal's trials are the first trials of the longer one."""
        return all(
            trial.model_dump(exclude={"had"}) == other_trial.model_dump(exclude={"had"})
            for trial, other_trial in zip(self.trials, other.trials, strict=False)
        )

    def write(self, path: Path) -> None:
        write_json(path, self.model_dump(mode="json"))


def _from_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Convert a journal of format 1, whose trials have no family and no run id."""

    def trial(entry: dict[str, Any]) -> dict[str, Any]:
        searched = {key: entry[key] for key in ("lr", "weight_decay", "augmentation")}
        return {
            "family": "",
            "settings": content["recipe"] | entry["shape"] | searched,
            "place": (entry["budget"], entry["subset"]),
            "seed": entry["seed"],
            "had": entry["had"],
        }

    rounds = [
        {"kind": stored["kind"], "trials": list(map(trial, stored["entries"])), "seconds": stored["seconds"]}
        for stored in content["pages"]
    ]
    return {"budget": content["budget"], "latencies": content["latencies"], "rounds": rounds}

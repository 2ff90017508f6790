"""One run in full, or what differs between two: `scaling show`."""

import os
from dataclasses import asdict, dataclass
from typing import Any

from scaling.errors import InputError
from scaling.printing import Printable, aligned, evenly, under_headings
from scaling.study.config import RunConfig
from scaling.study.damage import config_damage, read_run
from scaling.study.folder import Row, Study
from scaling.study.naming import find_id
from scaling.study.overlap import overlap_warnings
from scaling.study.tasks import CLASS_ACCURACY, OF_ONE_CLASS
from scaling.study.units import format_bytes

# A run's summary should fit on about one screen.
_CURVE_ROWS = 10
_WORST_CLASSES = 5
_SIZES = ("params", "inference_flops", "subset_size", "steps", "epochs", "train_flops")
# A whole number from here up, such as a count of FLOPs, is written with an exponent.
_LONG_INTEGER = 10**7
_ALWAYS_SHOWN = ("batch_size", "optimizer", "lr", "weight_decay", "schedule", "seed")


def _formatted(value: Any) -> Any:
    if isinstance(value, float) or (type(value) is int and value >= _LONG_INTEGER):
        return f"{value:.4g}"
    if isinstance(value, tuple):
        return ", ".join(value) or None
    return value


def _pairs(values: dict[str, Any]) -> list[str]:
    width = max(map(len, values), default=0)
    return [f"{key:{width}}  {_formatted(value)}" for key, value in values.items() if _formatted(value) is not None]


@dataclass(frozen=True, repr=False)
class RunDetails(Printable):
    """A run's `settings` as sweep keys, its `sizes`, its `scores`, its `history`, and the bytes of its `files`."""

    run_id: str
    title: str
    folder: str
    state: str
    step: int
    cause: str
    settings: dict[str, Any]
    sizes: dict[str, Any]
    scores: Row
    history: list[Row]
    files: dict[str, int]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def headline(self) -> str:
        line = f"{self.run_id} {self.title}: {self.state}"
        if self.state not in ("finished", "damaged"):
            line += f" at step {self.step:,} of {self.sizes['steps']:,}"
        if self.cause:
            line += f": {self.cause}"
        return line

    @property
    def main_scores(self) -> Row:
        """All but the scores of single classes, with the accuracies first and those of no split last."""
        names = [name for name in self.scores if not name.startswith(OF_ONE_CLASS)]
        names.sort(key=lambda name: (name not in ("test/accuracy", "val/accuracy"), "/" not in name, name))
        return {name: self.scores[name] for name in names}

    def _curve(self) -> list[str]:
        """Return a table of a few rows from the whole history, and a few of those that have a validation score."""
        validated = [row for row in self.history if "val/accuracy" in row]
        rows = self.history[evenly(len(self.history), _CURVE_ROWS)] + validated[evenly(len(validated), _CURVE_ROWS)]
        rows.sort(key=lambda row: row["step"])
        keys = ("step", "lr", "train/loss", "val/accuracy")
        by_step = {row["step"]: {key: _formatted(row.get(key)) for key in keys} for row in rows}
        return aligned(list(by_step.values())).splitlines()

    def summary(self) -> str:
        fields = RunConfig.model_fields
        settings = {
            key: value for key, value in self.settings.items() if key in _ALWAYS_SHOWN or value != fields[key].default
        }
        classes = {
            key.removeprefix(CLASS_ACCURACY): value
            for key, value in self.scores.items()
            if key.startswith(CLASS_ACCURACY)
        }
        worst_classes = sorted(classes, key=lambda name: classes[name])[:_WORST_CLASSES]
        sections = {
            "Scores": [*_pairs(self.main_scores), *overlap_warnings(self.scores)],
            "The hardest classes": _pairs({name: classes[name] for name in worst_classes}),
            "Settings (the rest are at their defaults)": _pairs(settings),
            "Size": _pairs(self.sizes),
            "Curve": self._curve(),
            f"Files in {self.folder}": _pairs({name: format_bytes(size) for name, size in self.files.items()}),
        }
        return f"{self.headline}\n\n" + under_headings({name: lines for name, lines in sections.items() if lines})


def _differing(one: dict[str, Any], other: dict[str, Any]) -> dict[str, list[Any]]:
    return {key: [one.get(key), other.get(key)] for key in one | other if one.get(key) != other.get(key)}


@dataclass(frozen=True, repr=False)
class RunDifferences(Printable):
    """Two `runs`. `differences` has both values of each setting, size and score in which they differ."""

    runs: tuple[RunDetails, RunDetails]

    @property
    def differences(self) -> dict[str, dict[str, list[Any]]]:
        first, second = self.runs
        return {
            "settings": _differing(first.settings, second.settings),
            "sizes": _differing(first.sizes, second.sizes),
            "scores": _differing(first.main_scores, second.main_scores),
        }

    def to_dict(self) -> dict[str, Any]:
        return {"runs": [run.to_dict() for run in self.runs], "differences": self.differences}

    def summary(self) -> str:
        first, second = (run.run_id for run in self.runs)
        rows = [
            {"differs in": key, first: _formatted(one), second: _formatted(other)}
            for part in self.differences.values()
            for key, (one, other) in part.items()
        ]
        warnings = dict.fromkeys(warning for run in self.runs for warning in overlap_warnings(run.scores))
        return "\n".join([*(run.headline for run in self.runs), "", aligned(rows) or "They are one run.", *warnings])


def _details(study: Study, prefix: str) -> RunDetails:
    folder = study.path / "runs" / find_id(study, prefix)
    run = read_run(folder)
    damage = config_damage(folder, run)
    if damage or not run:
        raise InputError(f"{folder} is damaged: {damage or 'it is empty'}. Run its sweep again to mend that.")
    status, result, damage = study.examine(run)
    row = run.row()
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and not path.name.startswith("."))
    return RunDetails(
        run_id=run.id,
        title=run.title,
        folder=str(folder),
        state=status.state,
        step=status.step,
        cause=status.cause or damage,
        settings=run.config.model_dump() | {"model": run.start or run.config.model},
        sizes={key: row[key] for key in (*_SIZES, "data_fingerprint", "code_id")},
        scores=result["metrics"] if result else {},
        history=study.history(run),
        files={str(path.relative_to(folder)): path.stat().st_size for path in files},
    )


def show_run(study: str | os.PathLike[str], run_id: str, other: str | None = None) -> RunDetails | RunDifferences:
    """Return all that a study has of a run, or how it differs from another. The start of an id is enough."""
    opened = Study(study)
    first = _details(opened, run_id)
    return first if other is None else RunDifferences((first, _details(opened, other)))

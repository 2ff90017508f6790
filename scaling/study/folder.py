"""The study folder and its records. docs/study-folder.md describes the format."""

import csv
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from scaling.errors import InputError
from scaling.study.claims import is_claimed
from scaling.study.files import read_json, replacing, write_json
from scaling.study.run import Run
from scaling.study.tasks import suite_means

if TYPE_CHECKING:
    import numpy as np

FORMAT = 1
_RIGHT_ANSWERS = "test-answers.txt"
HISTORY_COLUMNS = (
    "step",
    "images_seen",
    "train_flops",
    "train_seconds",
    "lr",
    "train/loss",
    "val/accuracy",
    "val/loss",
)

State = Literal["pending", "running", "finished", "interrupted", "failed", "diverged"]
ENDED: tuple[State, ...] = ("finished", "failed", "diverged")
Row = dict[str, float]


@dataclass(frozen=True)
class Status:
    """Where a run stands. `cause` says why it failed, diverged or stopped."""

    state: State = "pending"
    step: int = 0
    cause: str = ""
    worker: str = ""


def _scores_path(run_dir: Path, name: str) -> Path:
    return run_dir / "scores" / f"{name}.json"


def recorded_scores(run_dir: Path, name: str, basis: dict[str, Any]) -> Row:
    """Return the scores that a run has under a name, if they were taken on this `basis`."""
    record = read_json(_scores_path(run_dir, name))
    return record["columns"] if record and record["basis"] == basis else {}


def record_scores(run_dir: Path, name: str, basis: dict[str, Any], columns: Row) -> None:
    """Keep scores that were taken from a finished run. Earlier ones under this name stay if their `basis` agrees."""
    kept = recorded_scores(run_dir, name, basis)
    write_json(_scores_path(run_dir, name), {"basis": basis, "columns": kept | columns})


def record_right_answers(run_dir: Path, right: Iterable[float]) -> None:
    """Keep which test images a run got right, as a character for each."""
    with replacing(run_dir / _RIGHT_ANSWERS) as partial:
        partial.write_text("".join("1" if answer else "0" for answer in right), encoding="ascii")


def read_right_answers(run_dir: Path) -> "np.ndarray | None":
    import numpy as np

    path = run_dir / _RIGHT_ANSWERS
    return np.frombuffer(path.read_bytes(), np.uint8) == ord("1") if path.is_file() else None


def is_study(path: str | os.PathLike[str]) -> bool:
    return (Path(path) / "study.json").is_file()


class Study:
    """A folder of runs. `Study(path)` opens one, and `Study.create(path)` makes it first where needed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        header = read_json(self.path / "study.json") if self.path.is_dir() else None
        if header is None:
            raise InputError(f"{path} is not a study folder: it has no study.json. Give the --out of `scaling run`.")
        if header["format"] > FORMAT:
            raise InputError(
                f"{path} has study format {header['format']}, and this version reads up to {FORMAT}. "
                "Upgrade vit-scaling to open it."
            )

    @classmethod
    def create(cls, path: str | os.PathLike[str]) -> "Study":
        header = Path(path) / "study.json"
        try:
            if not header.exists():
                write_json(header, {"format": FORMAT})
        except OSError as error:
            raise InputError(f"{path} cannot hold a study: {error.strerror}. Choose another --out.") from None
        return cls(path)

    def run_dir(self, run: Run) -> Path:
        return self.path / "runs" / run.id

    def trunk_dir(self, run: Run) -> Path:
        return self.path / "trunks" / run.trunk_id

    def register(self, runs: Iterable[Run]) -> None:
        """Add the runs that the study does not have yet, with copies of their code. A family may be named anew."""
        for run in runs:
            if not (record := self.run_dir(run) / "run.json").exists():
                for code in run.codes:
                    code.write(self.path / "code" / code.id)
                write_json(record, run.model_dump(mode="json"))
            elif run.config.family and (known := read_json(record))["config"].get("family") != run.config.family:
                write_json(record, known | {"config": known["config"] | {"family": run.config.family}})

    def runs(self) -> Iterator[Run]:
        """Yield every run, in any state."""
        for record in sorted(self.path.glob("runs/*/run.json")):
            yield Run.model_validate(read_json(record))

    def recorded_status(self, run: Run) -> Status:
        """Return what the run last wrote, which is out of date if its process was killed."""
        if (self.run_dir(run) / "result.json").exists():
            return Status("finished", run.steps)
        return Status(**(read_json(self.run_dir(run) / "status.json") or {}))

    def status(self, run: Run) -> Status:
        status = self.recorded_status(run)
        if status.state == "running" and not is_claimed(self.trunk_dir(run)):
            # It may have ended between the two looks.
            status = self.recorded_status(run)
            if status.state == "running":
                return replace(status, state="interrupted", cause="its process was killed")
        return status

    def set_status(self, run: Run, status: Status) -> None:
        write_json(self.run_dir(run) / "status.json", asdict(status))

    def result(self, run: Run) -> dict[str, Any] | None:
        """Return a finished run's `provenance` and `metrics`, with the scores that were taken from it later.

        `bases` holds what each record of those scores depends on, by its name.
        """
        result = read_json(self.run_dir(run) / "result.json")
        if result:
            records = {path.stem: read_json(path) for path in sorted(self.run_dir(run).glob("scores/*.json"))}
            scores = {column: value for record in records.values() for column, value in record["columns"].items()}
            result["metrics"] |= scores | suite_means(scores)
            result["bases"] = {name: record["basis"] for name, record in records.items()}
        return result

    def finish(self, run: Run, metrics: Row, provenance: dict[str, Any]) -> None:
        """Record a run's result. This is what makes it finished, so everything else is written first."""
        write_json(self.run_dir(run) / "result.json", {"metrics": metrics, "provenance": provenance})
        for outdated in ("status.json", "error.log"):
            (self.run_dir(run) / outdated).unlink(missing_ok=True)

    def history(self, run: Run) -> list[Row]:
        """Return the logged rows of a run, its trunk's included."""
        path = self.run_dir(run) / "history.csv"
        if not path.exists():
            return []
        with path.open(newline="") as lines:
            return [
                {key: int(cell) if cell.isdigit() else float(cell) for key, cell in row.items() if cell}
                for row in csv.DictReader(lines)
            ]

    def write_history(self, run: Run, rows: list[Row]) -> None:
        with replacing(self.run_dir(run) / "history.csv") as partial, partial.open("w", newline="") as lines:
            writer = csv.DictWriter(
                lines, list(dict.fromkeys([*HISTORY_COLUMNS, *(key for row in rows for key in row)]))
            )
            writer.writeheader()
            writer.writerows(rows)

    def checkpoint_path(self, run: Run, step: int) -> Path:
        """Return where a checkpoint belongs: with the trunk while other budgets can use it."""
        folder = self.trunk_dir(run) if step <= run.trunk_steps else self.run_dir(run)
        return folder / f"step-{step:09d}.ckpt"

    def checkpoints(self, run: Run) -> dict[int, Path]:
        """Return the checkpoints that a run can continue from, by step, newest first."""
        paths = [*self.trunk_dir(run).glob("step-*.ckpt"), *self.run_dir(run).glob("step-*.ckpt")]
        steps = sorted(((int(path.stem.removeprefix("step-")), path) for path in paths), reverse=True)
        return {step: path for step, path in steps if path == self.checkpoint_path(run, step)}

    def prune_checkpoints(self, siblings: list[Run]) -> None:
        """Delete the checkpoints that nothing needs, given the runs of one trunk, which the caller holds.

        An unfinished run keeps its newest two, in case one is damaged. The trunk keeps its furthest, for a
        larger budget added later.
        """
        on_trunk = sorted(self.trunk_dir(siblings[0]).glob("step-*.ckpt"))
        found, needed = set(on_trunk), set(on_trunk[-1:])
        for run in siblings:
            usable = list(self.checkpoints(run).values())
            found.update(usable)
            if self.recorded_status(run).state != "finished":
                needed.update(usable[:2])
        for path in found - needed:
            path.unlink(missing_ok=True)

"""The study folder and its records. docs/study-folder.md describes the format.

Runs that differ only in length share a trunk: the steps that they have in common, with one folder of checkpoints and
one lock.
"""

import csv
import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from scaling.errors import InputError
from scaling.study.claims import is_claimed
from scaling.study.damage import (
    CLEANED,
    CONFIG,
    HISTORY,
    RESULT,
    RIGHT_ANSWERS,
    TEST_GROUPS,
    read_record,
    read_result,
    read_run,
    result_damage,
)
from scaling.study.files import read_json, replacing, write_json
from scaling.study.run import Run
from scaling.study.tasks import suite_means

if TYPE_CHECKING:
    import numpy as np

FORMAT = 1
# A folder in a run's own, with a record of each study that starts from its weights or learns from them.
NEEDED_BY = "needed-by"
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

State = Literal["pending", "running", "finished", "interrupted", "failed", "diverged", "damaged"]
ENDED: tuple[State, ...] = ("finished", "failed", "diverged")
Row = dict[str, float]


@dataclass(frozen=True)
class Status:
    """Where a run stands. `cause` says why it failed, diverged or stopped, or what it has lost."""

    state: State = "pending"
    step: int = 0
    cause: str = ""
    worker: str = ""


def _scores_path(run_dir: Path, name: str) -> Path:
    return run_dir / "scores" / f"{name}.json"


def recorded_scores(run_dir: Path, name: str, basis: dict[str, Any]) -> Row:
    """Return the scores that a run has under a name, if their `basis` (what they depend on) is this one."""
    record = read_record(_scores_path(run_dir, name), basis=dict, columns=dict)
    return record["columns"] if record and record["basis"] == basis else {}


def record_scores(run_dir: Path, name: str, basis: dict[str, Any], columns: Row) -> None:
    """Save scores that were measured after a run finished. Earlier ones with the same name and `basis` stay."""
    earlier = recorded_scores(run_dir, name, basis)
    write_json(_scores_path(run_dir, name), {"basis": basis, "columns": earlier | columns})


def record_right_answers(run_dir: Path, right: Iterable[float]) -> None:
    """Keep which test images a run got right, as a character for each."""
    with replacing(run_dir / RIGHT_ANSWERS) as partial:
        partial.write_text("".join("1" if answer else "0" for answer in right), encoding="ascii")


def read_right_answers(run_dir: Path) -> "np.ndarray | None":
    import numpy as np

    path = run_dir / RIGHT_ANSWERS
    return np.frombuffer(path.read_bytes(), np.uint8) == ord("1") if path.is_file() else None


def record_test_groups(run_dir: Path, groups: list[int]) -> None:
    """Keep the group of each test image, numbered from 0."""
    write_json(run_dir / TEST_GROUPS, {"groups": groups})


def read_test_groups(run_dir: Path) -> list[int] | None:
    record = read_record(run_dir / TEST_GROUPS, groups=list)
    groups = record["groups"] if record else []
    is_valid = all(type(group) is int and 0 <= group < len(groups) for group in groups)
    return groups if groups and is_valid else None


def is_study(path: str | os.PathLike[str]) -> bool:
    return (Path(path) / "study.json").is_file()


class Study:
    """A folder of runs. `Study(path)` opens one, and `Study.create(path)` makes it first where needed."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        header = read_json(self.path / "study.json") if self.path.is_dir() else None
        if header is None:
            raise InputError(f"{path} is not a study folder: it has no study.json. Give the --out of `scaling run`.")
        if not isinstance(header, dict) or not isinstance(header.get("format"), int):
            raise InputError(f'{path}/study.json is damaged. Write {{"format": {FORMAT}}} in it.')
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
        """Add new runs to the study, with copies of their code. For a run that it has, update only `family`."""
        sources: set[str] = set()
        for run in runs:
            path = self.run_dir(run) / CONFIG
            stored = read_run(self.run_dir(run))
            if not stored or stored.id != run.id:
                for code in run.user_code:
                    code.write(self.path / "code" / code.id)
                write_json(path, run.model_dump(mode="json"))
            elif run.config.family and stored.config.family != run.config.family:
                record = read_json(path)
                record["config"]["family"] = run.config.family
                write_json(path, record)
            sources.update(source for source in (run.start, run.config.teacher) if source)
        for source in map(Path, sources):
            if (source / CONFIG).is_file():
                self._mark_as_needed(source)

    def _mark_as_needed(self, run_dir: Path) -> None:
        """Tell `scaling clean` that this study needs the weights of a run, which may be in another study."""
        study_path = str(self.path.resolve())
        name = hashlib.sha256(os.fsencode(study_path)).hexdigest()[:16]
        # Another user's study may not be ours to write to.
        with suppress(OSError):
            write_json(run_dir / NEEDED_BY / name, {"study": study_path})

    def run_ids(self) -> list[str]:
        """Return the names of the runs' folders, whatever state those are in."""
        if not (self.path / "runs").is_dir():
            return []
        with os.scandir(self.path / "runs") as entries:
            return sorted(entry.name for entry in entries if entry.is_dir() and not entry.name.startswith("."))

    def runs(self) -> Iterator[Run]:
        """Yield every run whose settings can be read, in any state."""
        for name in self.run_ids():
            run = read_run(self.path / "runs" / name)
            if run and run.id == name:
                yield run

    def _recorded(self, run: Run) -> tuple[Status, dict[str, Any] | None, str]:
        """Return a run's status, result and damage, going by its files alone."""
        run_dir = self.run_dir(run)
        # The status is read first, since finishing writes the result and then deletes the status.
        record = read_record(run_dir / "status.json", state=str, step=int)
        result = read_result(run_dir)
        damage = result_damage(run_dir, run, result)
        if result and not damage:
            return Status("finished", run.steps), result, ""
        status = Status(**{key: value for key, value in (record or {}).items() if key in Status.__annotations__})
        # A damaged run that is being trained again, or has failed at that, keeps that state.
        if damage and status.state in ("pending", "interrupted"):
            status = replace(status, state="damaged", cause=damage)
        return status, result, damage

    def recorded_status(self, run: Run) -> Status:
        """Return what the run last wrote, which is out of date if its process was killed."""
        return self._recorded(run)[0]

    def _current(self, run: Run) -> tuple[Status, dict[str, Any] | None, str]:
        """Return the same as `_recorded`, but a "running" run whose trunk nobody has locked is "interrupted"."""
        status, result, damage = self._recorded(run)
        if status.state == "running" and not is_claimed(self.trunk_dir(run)):
            # It may have ended between the two looks.
            status, result, damage = self._recorded(run)
            if status.state == "running":
                status = replace(status, state="interrupted", cause=damage or "its process was killed")
        return status, result, damage

    def status(self, run: Run) -> Status:
        return self._current(run)[0]

    def set_status(self, run: Run, status: Status) -> None:
        write_json(self.run_dir(run) / "status.json", asdict(status))

    def _add_scores(self, run: Run, result: dict[str, Any]) -> str:
        """Add to `result` the scores measured after the run finished. Describe any unreadable file, or return ""."""
        folder = self.run_dir(run) / "scores"
        result["bases"] = {}
        if not folder.is_dir():
            return ""
        records = {path.stem: read_record(path, basis=dict, columns=dict) for path in sorted(folder.glob("*.json"))}
        readable = {name: record for name, record in records.items() if record}
        scores = {column: value for record in readable.values() for column, value in record["columns"].items()}
        result["metrics"] |= scores | suite_means(scores)
        result["bases"] = {name: record["basis"] for name, record in readable.items()}
        return next((f"its scores/{name}.json cannot be read" for name in records if name not in readable), "")

    def result(self, run: Run) -> dict[str, Any] | None:
        """Return a finished run's `provenance` and `metrics`, including scores that were measured after training.

        `bases` maps the name of each record of such scores to its basis: what the scores depend on.
        """
        if result := read_result(self.run_dir(run)):
            self._add_scores(run, result)
        return result

    def examine(self, run: Run) -> tuple[Status, dict[str, Any] | None, str]:
        """Return a run's status, its result, and what is damaged, if anything is."""
        status, result, damage = self._current(run)
        lost_scores = self._add_scores(run, result) if result else ""
        return status, result, damage or lost_scores

    def finish(self, run: Run, metrics: Row, provenance: dict[str, Any]) -> None:
        """Record a run's result. This is what makes it finished, so everything else is written first."""
        write_json(self.run_dir(run) / RESULT, {"metrics": metrics, "provenance": provenance})
        for outdated in ("status.json", "error.log", CLEANED):
            (self.run_dir(run) / outdated).unlink(missing_ok=True)

    def history(self, run: Run) -> list[Row]:
        """Return the logged rows of a run, its trunk's included."""
        try:
            # A last line without its end has been cut, perhaps inside a number.
            *lines, _ = (self.run_dir(run) / HISTORY).read_text(encoding="utf-8").split("\n")
            return [
                {key: int(cell) if cell.isdigit() else float(cell) for key, cell in row.items() if cell}
                for row in csv.DictReader(lines)
            ]
        except (FileNotFoundError, ValueError, csv.Error):
            return []

    def write_history(self, run: Run, rows: list[Row]) -> None:
        columns = list(dict.fromkeys(chain(HISTORY_COLUMNS, *rows)))
        with (
            replacing(self.run_dir(run) / HISTORY) as partial,
            partial.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(rows)

    def checkpoint_path(self, run: Run, step: int) -> Path:
        """Return where a checkpoint belongs: with the trunk while other budgets can use it."""
        folder = self.trunk_dir(run) if step <= run.trunk_steps else self.run_dir(run)
        return folder / f"step-{step:09d}.ckpt"

    def checkpoints(self, run: Run) -> dict[int, Path]:
        """Return the checkpoints that a run can continue from, by step, newest first."""
        paths = [*self.trunk_dir(run).glob("step-*.ckpt"), *self.run_dir(run).glob("step-*.ckpt")]
        numbered = [(int(path.stem.removeprefix("step-")), path) for path in paths]
        # The trunk may reach past the step at which this run leaves it, and those checkpoints are of no use to it.
        return {step: path for step, path in sorted(numbered, reverse=True) if path == self.checkpoint_path(run, step)}

    def prune_checkpoints(self, siblings: list[Run]) -> None:
        """Delete the checkpoints that none of a trunk's runs needs. The caller must hold the trunk's lock.

        An unfinished run keeps its newest two, in case one is damaged. The trunk keeps its furthest, for a
        larger budget added later.
        """
        on_trunk = sorted(self.trunk_dir(siblings[0]).glob("step-*.ckpt"))
        existing = set(on_trunk)
        needed = set(on_trunk[-1:])
        for run in siblings:
            usable = list(self.checkpoints(run).values())
            existing.update(usable)
            if self.recorded_status(run).state != "finished":
                needed.update(usable[:2])
        for path in existing - needed:
            path.unlink(missing_ok=True)


def runs_by_trunk(study: Study) -> list[list[Run]]:
    trunks = defaultdict(list)
    for run in study.runs():
        trunks[run.trunk_id].append(run)
    return list(trunks.values())

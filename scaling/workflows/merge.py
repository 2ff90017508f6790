"""Making one study of several: `scaling merge`. The sources are only read, and may be training meanwhile."""

import glob
import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from scaling.errors import InputError
from scaling.printing import Printable
from scaling.study.claims import claim
from scaling.study.damage import CLEANED, CONFIG, RESULT, has_weights, read_result, read_run
from scaling.study.files import PARTIAL, replacing
from scaling.study.folder import ENDED, Status, Study, is_study
from scaling.study.ledger import damage_notes, read_ledger
from scaling.study.run import Run
from scaling.study.timings import TIMED_METRICS
from scaling.workflows.merge_searches import Searches

Folder = str | os.PathLike[str]
_INNER_STUDIES = ("calibration", "transfer")
_MOST_LISTED = 20


@dataclass(frozen=True, repr=False)
class Merged(Printable):
    """How many runs were `added`, `completed` from a further copy, or `known` already.

    A run of the `conflicts` has another result in its `source` than the one that is `kept`. The runs and searches that
    are `busy` were under way in `out`, and were left alone.
    """

    out: str
    counts: Counter[str] = field(default_factory=Counter)
    conflicts: list[dict[str, Any]] = field(default_factory=list)
    busy: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        counts = {name: self.counts[name] for name in ("added", "completed", "known")}
        return {"out": self.out, **counts, "conflicts": self.conflicts, "busy": self.busy, "notes": self.notes}

    def summary(self) -> str:
        lines = [
            "{out}: {added:,} runs added, {completed:,} completed, {known:,} there already.".format(**self.to_dict())
        ]
        if self.conflicts:
            lines.append(
                f"{len(self.conflicts):,} runs conflict. The first result stays, and the other is in its source:"
            )
        lines += [
            "  {run_id}: {column} is {kept:.6g}, and {other:.6g} in {source}".format(**conflict)
            for conflict in self.conflicts[:_MOST_LISTED]
        ]
        lines += ["  --json lists the rest."] * (len(self.conflicts) > _MOST_LISTED)
        if self.busy:
            lines.append(f"{len(self.busy):,} runs or searches are under way in {self.out}. Merge again after that.")
        return "\n".join([*lines, *self.notes])


def _files(folder: Path, pattern: str = "**/*") -> list[Path]:
    return [path for path in folder.glob(pattern) if path.is_file() and path.name != "lock" and path.name[0] != "."]


def _copy(files: Iterable[Path], source: Path, target: Path, overwrite: bool = False) -> None:
    for path in files:
        copy = target / path.relative_to(source)
        if overwrite or not copy.exists():
            for left_by_a_kill in copy.parent.glob(f".{glob.escape(copy.name)}.*{PARTIAL}"):
                left_by_a_kill.unlink(missing_ok=True)
            # A live study deletes checkpoints as it goes.
            with suppress(FileNotFoundError), replacing(copy) as partial:
                shutil.copyfile(path, partial)


def _difference(kept: dict[str, float], other: dict[str, float]) -> dict[str, Any] | None:
    names = sorted(kept.keys() & other.keys() - set(TIMED_METRICS), key=lambda name: ("/accuracy" not in name, name))
    return next(({"column": n, "kept": kept[n], "other": other[n]} for n in names if kept[n] != other[n]), None)


def _worth(study: Study, run: Run) -> tuple[int, ...]:
    """Order the copies of a run by how much of it they hold."""
    run_dir, status = study.run_dir(run), study.recorded_status(run)
    if read_result(run_dir):
        return 2, status.state == "finished", has_weights(run_dir)
    known = read_run(run_dir)
    return (
        (1, status.state == "diverged", max(study.checkpoints(run), default=0))
        if known and known.id == run.id
        else (0,)
    )


def _take_run(source: Study, out: Study, run: Run) -> None:
    theirs, ours, status = source.run_dir(run), out.run_dir(run), source.recorded_status(run)
    # Looked at first, since a run may finish while it is copied.
    has_result = read_result(theirs) is not None
    files = [path for path in _files(theirs) if path.name not in (CONFIG, RESULT, "status.json")]
    _copy([theirs / CONFIG, *files, *[theirs / RESULT] * has_result], theirs, ours, overwrite=True)
    if has_result:
        for outdated in ("status.json", "error.log", *[CLEANED] * has_weights(ours)):
            (ours / outdated).unlink(missing_ok=True)
    elif status != Status():
        out.set_status(run, status if status.state in ENDED else replace(status, state="interrupted", worker=""))


def _merge_run(source: Study, out: Study, run: Run, merged: Merged) -> None:
    theirs, ours = source.result(run), out.result(run)
    if theirs and ours and (difference := _difference(ours["metrics"], theirs["metrics"])):
        merged.conflicts.append({"run_id": run.id, **difference, "source": str(source.path)})
    elif _worth(source, run) > (before := _worth(out, run)):
        _take_run(source, out, run)
        merged.counts["completed" if before[0] else "added"] += 1
    else:
        _copy(_files(source.run_dir(run), "*/*"), source.run_dir(run), out.run_dir(run))
        merged.counts["known"] += 1


def _merge_study(source: Study, out: Study, merged: Merged) -> None:
    merged.notes.extend(damage_notes(source.path, read_ledger(source)))
    searches = Searches(source.path)
    trunks = defaultdict(list)
    for run in source.runs():
        trunks[run.trunk_id].append(run)
    _copy(_files(source.path, "code/**/*"), source.path, out.path)
    for runs in trunks.values():
        with claim(out.trunk_dir(runs[0])) as won:
            for run in runs:
                if won:
                    _merge_run(source, out, run, merged)
                else:
                    merged.busy.append(run.id)
            _copy(source.trunk_dir(runs[0]).glob("step-*.ckpt") if won else (), source.path, out.path)
    notes, busy = searches.merge_into(out.path)
    merged.notes.extend(notes)
    merged.busy.extend(busy)
    for name in (name for name in _INNER_STUDIES if is_study(source.path / name)):
        inner = merged if name == "transfer" else Merged("")
        _merge_study(Study(source.path / name), Study.create(out.path / name), inner)
        if name == "calibration" and (inner.counts["known"] or inner.conflicts):
            merged.notes.append(f"{source.path} has its own timings for time budgets. New runs take the first study's.")


def merge_studies(studies: Folder | Iterable[Folder], out: Folder) -> Merged:
    """Copy the runs of some studies into `out`, which may be new, or one of them. Of two results, the first stays."""
    sources = [Study(path) for path in ([studies] if isinstance(studies, str | os.PathLike) else studies)]
    if not sources:
        raise InputError("there is nothing to merge. Name the study folders.")
    target, merged = Study.create(out), Merged(str(out))
    for source in sources:
        if not source.path.samefile(target.path):
            _merge_study(source, target, merged)
    return merged

"""Making one study of several: `scaling merge`. The sources are only read, and may be training meanwhile."""

import glob
import os
import shutil
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from scaling.errors import InputError, counted
from scaling.printing import Printable
from scaling.study.claims import claim
from scaling.study.damage import CLEANED, CONFIG, RESULT, has_weights, read_result, read_run
from scaling.study.files import PARTIAL, replacing
from scaling.study.folder import ENDED, Status, Study, is_study, runs_by_trunk
from scaling.study.ledger import damage_notes, read_ledger
from scaling.study.run import Run
from scaling.study.timings import TIMED_METRICS
from scaling.workflows.merge_searches import Searches

Folder = str | os.PathLike[str]
# The first part of a copy's `_completeness`.
_MISSING, _UNFINISHED, _HAS_RESULT = range(3)
# A summary should fit on a screen.
_MAX_LISTED_CONFLICTS = 20


@dataclass(frozen=True, repr=False)
class Merged(Printable):
    """How many runs were `added`, `completed` from a copy that got further, or `known` already.

    `conflicts` lists the runs whose result in a source differs from the one kept. `busy` lists the runs and searches
    that were under way in `out`, and so were left alone.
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
                f"The results of {counted(len(self.conflicts), 'run')} conflict. "
                "The first stays, and the other is in its source:"
            )
        lines += [
            "  {run_id}: {column} is {kept:.6g}, and {other:.6g} in {source}".format(**conflict)
            for conflict in self.conflicts[:_MAX_LISTED_CONFLICTS]
        ]
        if len(self.conflicts) > _MAX_LISTED_CONFLICTS:
            lines.append("  --json lists the rest.")
        if self.busy:
            lines.append(f"{len(self.busy):,} runs or searches are under way in {self.out}. Merge again after that.")
        return "\n".join([*lines, *self.notes])


def _files(folder: Path, pattern: str = "**/*") -> list[Path]:
    """Return the files worth copying: all but locks and hidden files, which are half-written."""
    files = (path for path in folder.glob(pattern) if path.is_file())
    return [path for path in files if path.name != "lock" and not path.name.startswith(".")]


def _copy(files: Iterable[Path], source: Path, target: Path, *, overwrite: bool = False) -> None:
    for path in files:
        copy = target / path.relative_to(source)
        if overwrite or not copy.exists():
            for left_by_a_kill in copy.parent.glob(f".{glob.escape(copy.name)}.*{PARTIAL}"):
                left_by_a_kill.unlink(missing_ok=True)
            # A live study deletes checkpoints as it goes.
            with suppress(FileNotFoundError), replacing(copy) as partial:
                shutil.copyfile(path, partial)


def _first_difference(kept: dict[str, float], other: dict[str, float]) -> dict[str, Any] | None:
    """Return a metric in which two results differ, an accuracy if possible. Timings always differ, and do not count."""
    comparable = (kept.keys() & other.keys()) - set(TIMED_METRICS)
    names = sorted(comparable, key=lambda name: ("/accuracy" not in name, name))
    for name in names:
        if kept[name] != other[name]:
            return {"column": name, "kept": kept[name], "other": other[name]}
    return None


def _completeness(study: Study, run: Run) -> tuple[int, ...]:
    """Return a key that orders the copies of a run: a missing one, then an unfinished one, then one with a result."""
    run_dir = study.run_dir(run)
    status = study.recorded_status(run)
    if read_result(run_dir):
        return _HAS_RESULT, status.state == "finished", has_weights(run_dir)
    stored = read_run(run_dir)
    if stored and stored.id == run.id:
        return _UNFINISHED, status.state == "diverged", max(study.checkpoints(run), default=0)
    return (_MISSING,)


def _copy_run(source: Study, out: Study, run: Run) -> None:
    source_dir = source.run_dir(run)
    out_dir = out.run_dir(run)
    status = source.recorded_status(run)
    # The result is looked for before the files are listed, since a run may finish while it is copied.
    has_result = read_result(source_dir) is not None
    files = [source_dir / CONFIG]
    files += [path for path in _files(source_dir) if path.name not in (CONFIG, RESULT, "status.json")]
    if has_result:
        # The result is copied last, since it is what makes the copy finished.
        files.append(source_dir / RESULT)
    _copy(files, source_dir, out_dir, overwrite=True)
    if has_result:
        (out_dir / "status.json").unlink(missing_ok=True)
        (out_dir / "error.log").unlink(missing_ok=True)
        if has_weights(out_dir):
            (out_dir / CLEANED).unlink(missing_ok=True)
    elif status.state in ENDED:
        out.set_status(run, status)
    elif status != Status():
        # The run has started in the source, but no worker is training it in `out`.
        out.set_status(run, replace(status, state="interrupted", worker=""))


def _merge_run(source: Study, out: Study, run: Run, merged: Merged) -> None:
    source_result = source.result(run)
    out_result = out.result(run)
    out_completeness = _completeness(out, run)
    difference = None
    if source_result and out_result:
        difference = _first_difference(out_result["metrics"], source_result["metrics"])
    if difference:
        merged.conflicts.append({"run_id": run.id, **difference, "source": str(source.path)})
    elif _completeness(source, run) > out_completeness:
        _copy_run(source, out, run)
        merged.counts["added" if out_completeness == (_MISSING,) else "completed"] += 1
    else:
        # The source may still have more in the run's subfolders, such as transfer scores.
        _copy(_files(source.run_dir(run), "*/*"), source.run_dir(run), out.run_dir(run))
        merged.counts["known"] += 1


def _merge_study(source: Study, out: Study, merged: Merged) -> None:
    merged.notes.extend(damage_notes(source.path, read_ledger(source)))
    searches = Searches(source.path)
    trunks = runs_by_trunk(source)
    _copy(_files(source.path, "code/**/*"), source.path, out.path)
    for runs in trunks:
        with claim(out.trunk_dir(runs[0])) as has_lock:
            if not has_lock:
                merged.busy.extend(run.id for run in runs)
                continue
            for run in runs:
                _merge_run(source, out, run, merged)
            _copy(source.trunk_dir(runs[0]).glob("step-*.ckpt"), source.path, out.path)
    notes, busy = searches.merge_into(out.path)
    merged.notes.extend(notes)
    merged.busy.extend(busy)
    if is_study(source.path / "calibration"):
        # Timing runs are not counted among the study's.
        timings = Merged("")
        _merge_study(Study(source.path / "calibration"), Study.create(out.path / "calibration"), timings)
        if timings.counts["known"] or timings.conflicts:
            merged.notes.append(f"{source.path} has its own timings for time budgets. New runs take the first study's.")
    if is_study(source.path / "transfer"):
        _merge_study(Study(source.path / "transfer"), Study.create(out.path / "transfer"), merged)


def merge_studies(studies: Folder | Iterable[Folder], out: Folder) -> Merged:
    """Copy the runs of `studies` into `out`, which may be new, or one of them. Of two results, the first stays."""
    sources = [Study(path) for path in ([studies] if isinstance(studies, str | os.PathLike) else studies)]
    if not sources:
        raise InputError("there is nothing to merge. Name the study folders.")
    target = Study.create(out)
    merged = Merged(str(out))
    for source in sources:
        if not source.path.samefile(target.path):
            _merge_study(source, target, merged)
    return merged

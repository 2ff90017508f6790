"""Freeing a study's disk: `scaling clean`. Results, histories and settings always stay.

Runs that differ only in length share a trunk: the steps that they have in common, with one folder of checkpoints and
one lock. So a study is cleaned trunk by trunk.
"""

import os
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scaling.errors import counted, listed
from scaling.printing import Printable
from scaling.study.answers import question_folders
from scaling.study.claims import claim, is_claimed
from scaling.study.damage import CLEANED, WEIGHTS
from scaling.study.files import write_json
from scaling.study.folder import Study, is_study, runs_by_trunk
from scaling.study.run import SEARCH_LABEL, Run
from scaling.study.units import format_bytes
from scaling.tables.study_input import study_results
from scaling.tables.where import Where, select
from scaling.workflows.keeping import has_unfinished_search, reasons_to_keep

_LIVE = "being trained or searched"
_UNFINISHED = "not finished"


def _total_size(bytes_by_path: dict[str, int]) -> str:
    return format_bytes(sum(bytes_by_path.values()))


@dataclass(frozen=True, repr=False)
class Cleaning(Printable):
    """The `checkpoints` and `weights` that nothing needs, as bytes by path, and whether they were `deleted`.

    `kept` counts the spared runs, by reason.
    """

    study: str
    deleted: bool
    checkpoints: dict[str, int] = field(default_factory=dict)
    weights: dict[str, int] = field(default_factory=dict)
    kept: Counter[str] = field(default_factory=Counter)

    @property
    def freed_bytes(self) -> int:
        return sum(self.checkpoints.values()) + sum(self.weights.values())

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"freed_bytes": self.freed_bytes}

    def summary(self) -> str:
        kinds = []
        if self.checkpoints:
            kinds.append(f"{counted(len(self.checkpoints), 'checkpoint')} ({_total_size(self.checkpoints)})")
        if self.weights:
            kinds.append(f"the weights of {counted(len(self.weights), 'run')} ({_total_size(self.weights)})")
        what = listed(kinds, "and")
        size = format_bytes(self.freed_bytes)
        if not kinds:
            lines = [f"{self.study}: there is nothing to delete."]
        elif self.deleted:
            lines = [f"{self.study}: freed {size}, by deleting {what}."]
        else:
            lines = [
                f"{self.study}: --yes would free {size}, by deleting {what}. --json lists them.",
                "Results stay, but a larger budget then starts anew, and a run without weights cannot predict.",
            ]
        lines += [f"Kept, as {reason}: {counted(count, 'run')}." for reason, count in self.kept.items()]
        return "\n".join(lines)


class _Cleaner:
    """Cleans one study, and notes each file in `report`. `matched_ids` are the runs that --where matches, if given."""

    def __init__(self, study: Study, matched_ids: set[str] | None, report: Cleaning, *, dry_run: bool) -> None:
        self.study = study
        self.matched_ids = matched_ids
        self.report = report
        self.dry_run = dry_run
        # States are read before reasons, or a run that finished in between would seem to have no reason to stay.
        self.states = {run.id: study.recorded_status(run).state for run in study.runs()}
        self.reasons = reasons_to_keep(study, matched_ids)
        self.search_may_resume = matched_ids is None and has_unfinished_search(study)

    def _has_ended(self, run: Run) -> bool:
        # A run that diverged needs no checkpoint: it would only diverge again.
        return self.states.get(run.id) in ("finished", "diverged")

    def _clean_checkpoints(self, folder: Path) -> None:
        # A name with a dot in front is a checkpoint whose writer was killed.
        for path in (*folder.glob("step-*"), *folder.glob(".step-*")):
            self.report.checkpoints[str(path)] = path.stat().st_size
            if not self.dry_run:
                path.unlink()

    def _clean_weights(self, run: Run) -> None:
        path = self.study.run_dir(run) / WEIGHTS
        if self.states[run.id] != "finished" or not path.exists():
            return
        if reason := self.reasons.get(run.id):
            self.report.kept[reason] += 1
            return
        self.report.weights[str(path)] = path.stat().st_size
        if not self.dry_run:
            write_json(path.with_name(CLEANED), {"deleted": WEIGHTS})
            path.unlink()

    def _clean_trunk(self, trunk_runs: list[Run], matched_runs: list[Run]) -> None:
        ended_runs = []
        for run in matched_runs:
            if self._has_ended(run):
                ended_runs.append(run)
                self._clean_checkpoints(self.study.run_dir(run))
            else:
                self.report.kept[_UNFINISHED] += 1
        # A search that resumes trains longer runs from its trunks' checkpoints.
        search_needs_trunk = self.search_may_resume and any(run.sweep == SEARCH_LABEL for run in trunk_runs)
        if ended_runs == trunk_runs and not search_needs_trunk:
            self._clean_checkpoints(self.study.trunk_dir(trunk_runs[0]))
        for run in ended_runs:
            self._clean_weights(run)

    def clean(self) -> None:
        trunks = runs_by_trunk(self.study)
        # A running `ask` may yet need any trunk, and any run's weights.
        ask_is_running = any(map(is_claimed, question_folders(self.study.path)))
        for trunk_runs in trunks:
            matched_runs = [run for run in trunk_runs if self.matched_ids is None or run.id in self.matched_ids]
            if not matched_runs:
                continue
            trunk_dir = self.study.trunk_dir(trunk_runs[0])
            # A dry run only looks, and takes no lock.
            lock = nullcontext(not is_claimed(trunk_dir)) if self.dry_run else claim(trunk_dir)
            with lock as is_free:
                if is_free and not ask_is_running:
                    self._clean_trunk(trunk_runs, matched_runs)
                else:
                    self.report.kept[_LIVE] += len(matched_runs)


def clean_study(study: str | os.PathLike[str], where: Where = None, *, yes: bool = False) -> Cleaning:
    """Find the checkpoints and weights that nothing needs, and with `yes` delete them.

    `where` limits this to the finished runs that match. `keeping.py` says which weights stay.
    """
    opened = Study(study)
    report = Cleaning(str(study), deleted=yes)
    matched_ids = set(select(study_results(study), where).rows["run_id"]) if where else None
    _Cleaner(opened, matched_ids, report, dry_run=not yes).clean()
    if not where and is_study(opened.path / "transfer"):
        _Cleaner(Study(opened.path / "transfer"), None, report, dry_run=not yes).clean()
    return report

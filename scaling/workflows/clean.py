"""Freeing a study's disk: `scaling clean`. Results, histories and settings always stay."""

import os
from collections import Counter, defaultdict
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scaling.errors import counted, listed
from scaling.printing import Printable
from scaling.study.claims import claim, is_claimed
from scaling.study.damage import CLEANED, WEIGHTS
from scaling.study.files import write_json
from scaling.study.folder import Study, is_study
from scaling.study.run import SEARCH_LABEL, Run
from scaling.study.units import format_bytes
from scaling.tables.study_input import study_results
from scaling.tables.where import Where, select
from scaling.workflows.keeping import has_unfinished_search, reasons_to_keep

_LIVE = "being trained or searched"
_UNFINISHED = "not finished"


@dataclass(frozen=True, repr=False)
class Cleaning(Printable):
    """The `checkpoints` and `weights` to delete, as bytes by path. `kept` counts the spared runs, by reason."""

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
            kinds.append(
                f"{counted(len(self.checkpoints), 'checkpoint')} ({format_bytes(sum(self.checkpoints.values()))})"
            )
        if self.weights:
            kinds.append(
                f"the weights of {counted(len(self.weights), 'run')} ({format_bytes(sum(self.weights.values()))})"
            )
        what = listed(kinds, "and")
        size = format_bytes(self.freed_bytes)
        if not self.checkpoints and not self.weights:
            lines = [f"{self.study}: there is nothing to delete."]
        elif self.deleted:
            lines = [f"{self.study}: freed {size}, by deleting {what}."]
        else:
            lines = [
                f"{self.study}: --yes would free {size}, by deleting {what}. --json lists them.",
                "Results stay, but a larger budget then starts anew, and a run without weights cannot predict.",
            ]
        for reason, count in self.kept.items():
            runs = counted(count, "run")
            lines.append(f"Kept, as {reason}: {runs}.")
        return "\n".join(lines)


class _Cleaner:
    def __init__(self, study: Study, chosen: set[str] | None, cleaning: Cleaning) -> None:
        self.study = study
        self.chosen = chosen
        self.cleaning = cleaning
        # States are read before reasons, or a run that finished in between would seem to have no reason to stay.
        self.states = {run.id: study.recorded_status(run).state for run in study.runs()}
        self.reasons = reasons_to_keep(study, chosen)
        # An interrupted search goes back to its trunks.
        self.keeps_search_trunks = chosen is None and has_unfinished_search(study)

    def _delete(self, path: Path, record: dict[str, int]) -> None:
        record[str(path)] = path.stat().st_size
        if self.cleaning.deleted:
            path.unlink()

    def _clean_trunk(self, runs: list[Run], chosen: list[Run]) -> None:
        study = self.study
        cleaning = self.cleaning
        states = {run.id: self.states.get(run.id, "pending") for run in runs}
        # A run that diverged needs no checkpoint: it would only diverge again.
        ended = [run for run in chosen if states[run.id] in ("finished", "diverged")]
        cleaning.kept.update([_UNFINISHED] * (len(chosen) - len(ended)))
        folders = [study.run_dir(run) for run in ended]
        is_searched = self.keeps_search_trunks and any(run.sweep == SEARCH_LABEL for run in runs)
        if len(ended) == len(runs) and not is_searched:
            folders.append(study.trunk_dir(runs[0]))
        for folder in folders:
            for path in (*folder.glob("step-*"), *folder.glob(".step-*")):
                self._delete(path, cleaning.checkpoints)
        for run in ended:
            if states[run.id] != "finished" or not (study.run_dir(run) / WEIGHTS).exists():
                continue
            if reason := self.reasons.get(run.id):
                cleaning.kept[reason] += 1
                continue
            if cleaning.deleted:
                write_json(study.run_dir(run) / CLEANED, {"deleted": WEIGHTS})
            self._delete(study.run_dir(run) / WEIGHTS, cleaning.weights)

    def clean(self) -> None:
        study = self.study
        trunks = defaultdict(list)
        for run in study.runs():
            trunks[run.trunk_id].append(run)
        # A search goes back to its trunks, and has yet to choose its model.
        is_searching = any(map(is_claimed, study.path.glob("asks/*")))
        for runs in trunks.values():
            chosen = [run for run in runs if self.chosen is None or run.id in self.chosen]
            if not chosen:
                continue
            trunk = study.trunk_dir(runs[0])
            # A dry run only looks, and takes no lock.
            lock = claim(trunk) if self.cleaning.deleted else nullcontext(not is_claimed(trunk))
            with lock as is_free:
                if is_free and not is_searching:
                    self._clean_trunk(runs, chosen)
                else:
                    self.cleaning.kept[_LIVE] += len(chosen)


def clean_study(study: str | os.PathLike[str], where: Where = None, *, yes: bool = False) -> Cleaning:
    """Find the checkpoints and weights that nothing needs, and with `yes` delete them.

    `where` limits this to the finished runs that match. `keeping.py` says which weights stay.
    """
    opened = Study(study)
    cleaning = Cleaning(str(study), yes)
    chosen = set(select(study_results(study), where).rows["run_id"]) if where else None
    _Cleaner(opened, chosen, cleaning).clean()
    if not where and is_study(opened.path / "transfer"):
        _Cleaner(Study(opened.path / "transfer"), None, cleaning).clean()
    return cleaning

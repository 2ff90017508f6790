"""Searching until a question is answered or the spend is gone: `scaling ask`."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scaling.errors import InputError, LaunchError
from scaling.launch.launcher import Folder, open_launcher
from scaling.launch.worker_pool import WorkerPool
from scaling.printing import harmless
from scaling.study.answers import JOURNAL
from scaling.study.claims import claim
from scaling.study.damage import CLEANED, has_weights
from scaling.study.folder import ENDED, Status
from scaling.study.resources import Resources
from scaling.study.trust import trusting
from scaling.workflows.posing import Asked

if TYPE_CHECKING:
    from scaling.search.answer import Answer
    from scaling.workflows.inquiry import Inquiry

Several = Sequence[str | int | float] | str | int | float | None
_STOPPED = "the search was stopped. Nothing is lost: run the same command again to continue."


class _Clock:
    def __init__(self) -> None:
        self._last = time.monotonic()

    def lap(self) -> float:
        before, self._last = self._last, time.monotonic()
        return self._last - before


def _train_last_page(inquiry: "Inquiry", clock: _Clock) -> int:
    """See the journal's last round to its end, and return how many of its runs that took."""
    page, study, path = inquiry.journal.pages[-1], inquiry.study, inquiry.folder / JOURNAL
    runs = list({run.id: run for run in map(inquiry.run, page.entries)}.values())
    if all(study.status(run).state == "failed" for run in runs):
        # That ended the last call, so the user has had the chance to mend its cause.
        for run in runs:
            study.set_status(run, Status("interrupted"))
    if not (waiting := sum(study.status(run).state not in ENDED for run in runs)):
        return 0
    page.seconds += clock.lap()
    inquiry.journal.write(path)
    outcome = inquiry.launcher.train(study, runs)
    page.launch_seconds += (seconds := clock.lap())
    page.seconds += seconds
    inquiry.journal.write(path)
    if not outcome.ended:
        raise LaunchError(_STOPPED)
    if outcome.counts["failed"] == len(runs):
        raise LaunchError(
            f"every run of a round failed, such as {outcome.problems()[0]} Mend that, and run the same command again."
        )
    return waiting


def _mend_earlier_pages(inquiry: "Inquiry") -> int:
    """Train again the runs that have been damaged or deleted since their round, and return how many."""
    runs = {run.id: run for page in inquiry.journal.pages for run in map(inquiry.run, page.entries)}
    inquiry.study.register(runs.values())
    earlier = {inquiry.run(entry).id for page in inquiry.journal.pages[:-1] for entry in page.entries}
    lost = [runs[name] for name in sorted(earlier) if inquiry.study.status(runs[name]).state not in ENDED]
    if lost and not inquiry.launcher.train(inquiry.study, lost).ended:
        raise LaunchError(_STOPPED)
    return len(lost)


def _restore_models(inquiry: "Inquiry", answer: "Answer") -> int:
    """Train again the answer's models whose weights `scaling clean` has deleted, and return how many."""
    folders = {Path(finding.model) for finding in answer.answers}
    cleaned = [folder for folder in folders if not has_weights(folder)]
    if not cleaned:
        return 0
    for folder in cleaned:
        (folder / CLEANED).unlink(missing_ok=True)
    runs = {run.id: run for page in inquiry.journal.pages for run in map(inquiry.run, page.entries)}
    if not inquiry.launcher.train(inquiry.study, [runs[folder.name] for folder in cleaned]).ended:
        raise LaunchError(_STOPPED)
    return len(cleaned)


def _search(inquiry: "Inquiry", clock: _Clock, tell: Callable[[str], None]) -> "Answer":
    from scaling.search.engine import next_round
    from scaling.workflows.answering import Answering

    answering, journal = Answering(inquiry), inquiry.journal
    for line in (*inquiry.resolve.readings.values(), *answering.notes()):
        tell(line)
    trained = _mend_earlier_pages(inquiry) + _train_last_page(inquiry, clock) if journal.pages else 0
    while True:
        question, history, _ = inquiry.state()
        if not (chosen := next_round(question, history, inquiry.spend, answering.judge)):
            answer = answering.answer(trained)
            restored = _restore_models(inquiry, answer)
            return answering.answer(trained + restored) if restored else answer
        tell(answering.progress(question, history, chosen))
        journal.pages.append(inquiry.page(chosen))
        journal.write(inquiry.folder / JOURNAL)
        trained += _train_last_page(inquiry, clock)


def ask(
    data: Any,
    out: Folder,
    spend: str,
    budgets: Several = None,
    subsets: Several = None,
    models: Several = None,
    *,
    tolerance: float = 0.5,
    max_latency: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    resources: Resources | None = None,
    slurm: Folder | None = None,
    quiet: bool = False,
    pool: WorkerPool | None = None,
    trust_code: bool = False,
) -> "Answer":
    """Find which family wins on some data at each budget and subset, and train what that takes in the study `out`.

    `spend` is what the whole search may cost and a budget what one final model may, in FLOPs or time. `models` are
    families or names. `tolerance` is in points. `overrides` fix a setting, or with a list limit it.
    """
    clock, asked = (
        _Clock(),
        Asked.checked(data, spend, budgets, subsets, models, tolerance, max_latency, overrides or {}),
    )

    def tell(line: str) -> None:
        if not quiet:
            print(harmless(line), file=sys.stderr)

    with trusting(trust_code), open_launcher(resources, slurm, pool, workers=workers, quiet=quiet) as launcher:
        # Imported here, so that the workers warm up meanwhile.
        from scaling.workflows.inquiry import Inquiry
        from scaling.workflows.journal_check import check_journal

        inquiry = Inquiry(asked, Path(out), replace(launcher, list_runs=False))
        check_journal(inquiry.journal, asked, inquiry.folder / JOURNAL)
        inquiry.prepare()
        with claim(inquiry.folder) as alone:
            if not alone:
                raise InputError(f"another process is asking this question in {out}. Wait until it has ended.")
            return _search(inquiry, clock, tell)

"""Following a launch through its study folder: live bars on a terminal, plain lines in a log."""

import time
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from scaling.study.folder import ENDED, Status, Study
from scaling.study.run import Run
from scaling.study.units import format_duration

_SHORTEST_PAUSE = 0.25
_LONGEST_PAUSE = 10.0
# Pausing 20 times as long as a refresh took keeps its load on a shared disk near 5%.
_PAUSE_OVER_REFRESH = 20


class Watch:
    """The states of a launch's runs, and an estimate of the time left. Use it as a context manager."""

    def __init__(self, study: Study, trunks: list[list[Run]], quiet: bool = False, standing: str | None = None) -> None:
        self.study = study
        self.trunks = trunks
        self._standing = standing
        self.statuses = {run.id: study.status(run) for trunk in trunks for run in trunk}
        # A run that was added to a trained trunk has step 0 in its status, though it starts from a checkpoint.
        self._resume_steps = {run.id: max(study.checkpoints(run), default=0) for trunk in trunks for run in trunk}
        self._total_flops = self._flops_left()
        self.pause = _SHORTEST_PAUSE
        # The time at which a run was first seen training, and the FLOPs that were left then.
        self._first_step: tuple[float, int] | None = None
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TextColumn("{task.fields[note]}"),
            console=self._console,
            transient=True,
            auto_refresh=False,
            disable=quiet or not self._console.is_terminal,
        )
        self._overall = self._bars.add_task("starting workers", total=self._total_flops, note="")
        self._run_bars: dict[str, TaskID] = {}

    def __enter__(self) -> "Watch":
        self._bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self._bars.disable:
            self._bars.stop()

    def say(self, line: str) -> None:
        self._console.print(line)

    def open_trunks(self) -> list[list[Run]]:
        return [trunk for trunk in self.trunks if any(self.statuses[run.id].state not in ENDED for run in trunk)]

    def _flops_left(self) -> int:
        """Return the FLOPs still to train. The steps that a run shares with a shorter run of its trunk count once."""
        flops = 0
        for trunk in self.trunks:
            shared_steps = 0
            for run in trunk:
                status = self.statuses[run.id]
                if status.state not in ENDED:
                    start_step = max(status.step, self._resume_steps[run.id], shared_steps)
                    flops += run.step_flops * (run.steps - start_step)
                if status.state not in ("failed", "diverged"):
                    shared_steps = run.trunk_steps
        return flops

    def _eta(self, flops_left: int) -> str:
        # The rate is taken from the first step on, since starting the workers happens only once.
        if self._first_step is None and any(status.state == "running" for status in self.statuses.values()):
            self._first_step = time.monotonic(), flops_left
        if self._first_step is None:
            return "ETA unknown"
        began, flops_left_then = self._first_step
        flops_done = flops_left_then - flops_left
        if flops_done <= 0:
            return "ETA unknown"
        seconds = (time.monotonic() - began) * flops_left / flops_done
        return f"ETA {timedelta(seconds=round(seconds))}"

    def refresh(self) -> None:
        """Read the open runs' states again, and show what has changed. Wait `pause` seconds before the next call."""
        began = time.monotonic()
        open_runs = [run for trunk in self.trunks for run in trunk if self.statuses[run.id].state not in ENDED]
        total = len(self.statuses)
        ended_before = total - len(open_runs)
        just_ended = []
        for run in open_runs:
            status = self.study.status(run)
            self.statuses[run.id] = status
            self._show_bar(run, status)
            if status.state in ENDED:
                just_ended.append(run)
        flops_left = self._flops_left()
        eta = self._eta(flops_left)
        if self._standing is None:
            for number, run in enumerate(just_ended, ended_before + 1):
                self.say(f"[{number}/{total}] {run.title}: {self._outcome(run)}  ({eta})")
        self._bars.update(
            self._overall,
            completed=self._total_flops - flops_left,
            description=f"{ended_before + len(just_ended)}/{total} runs",
            note=f"{eta}  {self._standing or ''}".strip(),
            refresh=True,
        )
        pause = _PAUSE_OVER_REFRESH * (time.monotonic() - began)
        self.pause = min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, pause))

    def _outcome(self, run: Run) -> str:
        result = self.study.result(run)
        if not result:
            status = self.statuses[run.id]
            return f"{status.state}: {status.cause}"
        metrics = result["metrics"]
        score = "finished" if run.config.refit else f"val {metrics['val/accuracy']:.3f}"
        return f"{score} in {format_duration(metrics['train_seconds'])}"

    def _show_bar(self, run: Run, status: Status) -> None:
        if status.state == "running":
            if run.id not in self._run_bars:
                self._run_bars[run.id] = self._bars.add_task(f"  {run.title}", total=run.steps, note="")
            self._bars.update(self._run_bars[run.id], completed=status.step, note=f"{status.step}/{run.steps}")
        elif run.id in self._run_bars:
            self._bars.remove_task(self._run_bars.pop(run.id))

"""How a launch ended."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from scaling.errors import listed
from scaling.printing import Printable
from scaling.study.folder import ENDED, Status
from scaling.study.run import Run


@dataclass(frozen=True, repr=False)
class Outcome(Printable):
    """How a launch ended: each run with its status, and how many of them had finished before it."""

    study: Path
    runs: tuple[tuple[Run, Status], ...]
    finished_before: int

    @property
    def counts(self) -> Counter[str]:
        return Counter(status.state for _, status in self.runs)

    @property
    def complete(self) -> bool:
        return self.counts["finished"] == len(self.runs)

    @property
    def ended(self) -> bool:
        """Whether no run is left to continue, though some may have failed."""
        return self.counts.keys() <= set(ENDED)

    def headline(self) -> str:
        counts = listed((f"{count} {state}" for state, count in self.counts.items()), "and")
        return f"{self.study}: {counts}; {self.counts['finished'] - self.finished_before} of them trained now."

    def problems(self) -> list[str]:
        """Return a line for each run that went wrong, and what to do next."""
        lines = [
            f"{run.id} {run.title}: {status.state}: {status.cause}"
            for run, status in self.runs
            if status.state in ("failed", "diverged")
        ]
        if self.counts["failed"]:
            lines.append(
                "A run that raised an error has an error.log in its folder. Add --retry-failed to try them again."
            )
        if not self.ended:
            lines.append("Run the same command again to continue.")
        return lines

    def summary(self) -> str:
        return "\n".join([self.headline(), *self.problems()])

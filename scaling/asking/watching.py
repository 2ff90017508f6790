"""What a search shows of itself between rounds."""

import math

from scaling.asking.asked import Asked
from scaling.families import family_name
from scaling.report.progress import write_progress
from scaling.study.journal import Trial


def _best(asked: Asked, trials: list[Trial]) -> str:
    scores = [trial.score for trial in trials if math.isfinite(trial.score)]
    return f"{asked.score.write(asked.score.sign * max(scores))}, the best of {len(scores)}" if scores else ""


def show_progress(asked: Asked, progress_line: str) -> None:
    """Write the study's page, with each family's best validation score at each place, and the rounds so far."""
    rounds = asked.journal.rounds
    trials = asked.scored_trials
    families = dict.fromkeys(trial.family for trial in trials)
    best_scores = []
    for place in sorted({trial.place for trial in trials}, reverse=True):
        row = {"Budget": asked.budget_words(place.budget), "Training images": f"{place.subset:,}"}
        for family in families:
            row[family_name(family)] = _best(asked, [t for t in trials if (t.place, t.family) == (place, family)])
        best_scores.append(row)
    history = [
        {
            "Round": str(number),
            "Runs": str(len(round_.trials)),
            "Purpose": asked.purpose(round_),
            "Seconds": "training" if round_ is rounds[-1] else f"{round_.seconds:.0f}",
        }
        for number, round_ in enumerate(rounds, 1)
    ]
    tables = {"Validation scores so far": best_scores, "Rounds": history[::-1]}
    write_progress(asked.out / "report", asked.runs.source.name, progress_line, tables)

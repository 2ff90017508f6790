"""Which runs' weights a study still needs, and why. `scaling clean` deletes the others."""

import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from scaling.errors import InputError, ScalingWarning
from scaling.study.answers import ANSWER, JOURNAL, answer_damage, latest_answer, question_folders, read_answer
from scaling.study.choosing import best_of_families
from scaling.study.damage import read_record
from scaling.study.folder import NEEDED_BY, Study, is_study
from scaling.study.journal import FIRST_FRESH_SEED, Journal
from scaling.study.run import Run

_BEST = "the best of their family"
_FINAL = "refitted final models"
_ANSWERED = "an answer's model"
_CANDIDATE = "models that a later answer may name"
_NEEDED = "needed by a fine-tune or a student"
_UNSCORED = "waiting for their transfer scores"


def _answer_model_ids(study: Study) -> Iterator[str]:
    for folder in (study.path, *question_folders(study.path)):
        if answer := read_answer(folder):
            yield from answer.model_ids
        elif (folder / ANSWER).exists():
            warnings.warn(
                f"{answer_damage(folder)} Every model that it may name is kept.", ScalingWarning, stacklevel=2
            )


def _fresh_seed_ids(study: Study, runs: list[Run]) -> list[str]:
    """Return the runs that a search could name, however it goes on, without relying on its journal or its answer.

    A search repeats its best settings with fresh seeds, and names the seed that is best by the question's metric.
    That metric may be the recall of any one class, so no seed can be ruled out.
    """
    if not question_folders(study.path):
        return []
    return [run.id for run in runs if run.config.seed >= FIRST_FRESH_SEED]


def _family_best_ids(study: Study) -> list[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            answer = latest_answer(study.path)
    except InputError:
        # `_answer_model_ids` reports the damage.
        answer = None
    return [folder.name for folder in best_of_families(study, answer)]


def _source_ids(study: Study, runs: list[Run]) -> set[str]:
    """Return the ids of the runs that others start or learn from. Older fine-tunes left no mark on their source."""
    if is_study(study.path / "transfer"):
        runs = [*runs, *Study(study.path / "transfer").runs()]
    return {Path(source).name for run in runs for source in (run.start, run.config.teacher) if source}


def _is_marked_as_needed(run_dir: Path) -> bool:
    """Tell whether a study that still exists has noted, in a run's folder, that it needs the run's weights."""
    records = (read_record(path, study=str) for path in run_dir.glob(f"{NEEDED_BY}/*"))
    return any(record and is_study(record["study"]) for record in records)


def _lacks_transfer_scores(study: Study, run: Run) -> bool:
    """Tell whether a run asks for more tasks, under some protocol, than it has records of scores."""
    # An entry is `PROTOCOL:TASK`, or for few-shot only `TASK`. A record is named `PROTOCOL-TASK`.
    requested = Counter(
        entry.partition(":")[0] if entry.startswith(("finetune:", "vtab:")) else "fewshot"
        for entry in run.config.transfer
    )
    record_names = (study.result(run) or {}).get("bases", ())
    recorded = Counter(name.partition("-")[0] for name in record_names)
    return bool(requested - recorded)


def reasons_to_keep(study: Study, matched_ids: set[str] | None) -> dict[str, str]:
    """Return the reason to keep each needed run's weights, by run id. Of several reasons, the last one below is given.

    `matched_ids` are the runs that --where matches, if it was given.
    """
    runs = list(study.runs())
    reasons: dict[str, str] = {}
    # A filter may match an answer's model by accident, so that model is spared unless it is the only match.
    spares_answers = matched_ids is None or len(matched_ids) > 1
    if spares_answers:
        reasons |= dict.fromkeys(_fresh_seed_ids(study, runs), _CANDIDATE)
    if matched_ids is None:
        reasons |= dict.fromkeys(_family_best_ids(study), _BEST)
        reasons |= {run.id: _FINAL for run in runs if run.config.refit}
    if spares_answers:
        reasons |= dict.fromkeys(_answer_model_ids(study), _ANSWERED)
    source_ids = _source_ids(study, runs)
    for run in runs:
        if run.id in source_ids or _is_marked_as_needed(study.run_dir(run)):
            reasons[run.id] = _NEEDED
        elif run.config.transfer and _lacks_transfer_scores(study, run):
            reasons[run.id] = _UNSCORED
    return reasons


def has_unfinished_search(study: Study) -> bool:
    """Tell whether some question has rounds that its answer does not know of, as after an interruption."""
    for folder in question_folders(study.path):
        try:
            journal = Journal.read(folder / JOURNAL)
        except InputError:
            return True
        answer = read_answer(folder)
        if journal.rounds and not (answer and journal.is_answered_by(answer)):
            return True
    return False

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


def _answered(study: Study) -> Iterator[str]:
    for folder in (study.path, *question_folders(study.path)):
        if answer := read_answer(folder):
            yield from answer.model_ids
        elif (folder / ANSWER).exists():
            warnings.warn(
                f"{answer_damage(folder)} Every model that it may name is kept.", ScalingWarning, stacklevel=2
            )


def _candidates(study: Study, runs: list[Run]) -> Iterator[str]:
    """Yield the runs that a search could name, however it goes on, without relying on its journal or its answer.

    An answer names the best on validation data of some settings' first few fresh seeds, so a seed that does not beat
    all earlier ones is never named.
    """
    if not question_folders(study.path):
        return
    best_so_far: dict[object, float] = {}
    fresh = [run for run in runs if run.config.seed >= FIRST_FRESH_SEED]
    for run in sorted(fresh, key=lambda run: run.config.seed):
        if result := study.result(run):
            settings = run.config_id, run.data_fingerprint, run.steps, run.subset_size, run.config.subset_seed
            accuracy = result["metrics"].get("val/accuracy", 0)
            if accuracy > best_so_far.get(settings, -1):
                best_so_far[settings] = accuracy
                yield run.id


def _best(study: Study) -> list[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            answer = latest_answer(study.path)
    except InputError:
        # `_answered` reports the damage.
        answer = None
    return [folder.name for folder in best_of_families(study, answer)]


def _sources(study: Study, runs: list[Run]) -> set[str]:
    """Return the ids of the runs that others start or learn from. Older fine-tunes left no mark on their source."""
    if is_study(study.path / "transfer"):
        runs = [*runs, *Study(study.path / "transfer").runs()]
    return {Path(source).name for run in runs for source in (run.start, run.config.teacher) if source}


def _is_marked(run_dir: Path) -> bool:
    records = (read_record(path, study=str) for path in run_dir.glob(f"{NEEDED_BY}/*"))
    return any(record and is_study(record["study"]) for record in records)


def _lacks_scores(study: Study, run: Run) -> bool:
    wanted = Counter(
        entry.partition(":")[0] if entry.startswith(("finetune:", "vtab:")) else "fewshot"
        for entry in run.config.transfer
    )
    taken = Counter(name.partition("-")[0] for name in (study.result(run) or {}).get("bases", ()))
    return bool(wanted - taken)


def reasons_to_keep(study: Study, chosen: set[str] | None) -> dict[str, str]:
    """Return the reason to keep each needed run's weights, by run id. `chosen` are the runs to be cleaned."""
    runs = list(study.runs())
    reasons: dict[str, str] = {}
    # A filter may match an answer's model by accident, so that model is spared unless it is the only match.
    spares_answers = chosen is None or len(chosen) > 1
    if spares_answers:
        reasons |= dict.fromkeys(_candidates(study, runs), _CANDIDATE)
    if chosen is None:
        reasons |= dict.fromkeys(_best(study), _BEST)
        reasons |= {run.id: _FINAL for run in runs if run.config.refit}
    if spares_answers:
        reasons |= dict.fromkeys(_answered(study), _ANSWERED)
    sources = _sources(study, runs)
    for run in runs:
        if run.id in sources or _is_marked(study.run_dir(run)):
            reasons[run.id] = _NEEDED
        elif run.config.transfer and _lacks_scores(study, run):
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

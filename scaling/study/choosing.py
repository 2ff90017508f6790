"""Choosing the run to use when a user gives a whole study as a model. `clean` keeps these runs' weights.

A refit is a run that trained on the validation images too. Lists of rows are in the order of `usable_runs`, best first.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scaling.errors import InputError, listed, shown
from scaling.study.answers import StoredAnswer, latest_answer
from scaling.study.damage import has_weights
from scaling.study.folder import Study
from scaling.study.naming import usable_runs

Row = dict[str, Any]
_MAX_EXAMPLES_IN_ERROR = 6
# A run that only times a backbone is validated on this many images, too few to rank it.
TIMING_VAL_IMAGES = 4


@dataclass(frozen=True)
class Choice:
    """The chosen run's `folder`, and the `reason`, worded to complete the sentence "it is ..."."""

    folder: Path
    reason: str


def _folder(study: Study, run_id: str) -> Path:
    return study.path / "runs" / run_id


def _with_weights(study: Study, rows: list[Row]) -> list[Row]:
    return [row for row in rows if has_weights(_folder(study, row["run_id"]))]


def _of_answer(study: Study, answer: StoredAnswer, rows: list[Row]) -> Choice:
    finding = answer.answers[-1]
    qualifier = ", at its largest budget and subset" if len(answer.answers) > 1 else ""
    folder = _folder(study, finding.model_id)
    if has_weights(folder):
        return Choice(folder, f"the model of the latest answer{qualifier}")
    seeds = [row for row in rows if finding.ranking and row["run_id"] in finding.ranking[0].run_ids]
    if seeds_with_weights := _with_weights(study, seeds):
        reason = f"another seed of the latest answer's model{qualifier}, since {finding.model_id} has no weights"
        return Choice(_folder(study, seeds_with_weights[0]["run_id"]), reason)
    raise InputError(
        f"the model of the latest answer, {folder}, has no weights. "
        f"The same `scaling ask` trains it again. Or name another run, as {study.path}/ID."
    )


def _settings(row: Row) -> list[object]:
    return [row[key] for key in ("model", "params", "budget", "subset_size", "lr", "weight_decay", "augmentation")]


def _had_less_training(refit: Row, best: Row) -> bool:
    """Tell whether a refit trained less than the best run, which makes it an experiment and not the final model."""
    return all(float(refit[cost]) < float(best[cost]) for cost in ("images_seen", "train_flops"))


def _final_model(study: Study, rows: list[Row]) -> Row | None:
    """Return the refit that is the study's final model, if it has one. Refits have no validation score to rank them."""
    best = next((row for row in rows if not row["refit"]), None)
    refits = [row for row in rows if row["refit"]]
    if best:
        refits = [row for row in refits if not _had_less_training(row, best)]
        # A refit of the settings that won on validation data needs no score of its own.
        refits = [row for row in refits if _settings(row) == _settings(best)] or refits
    by_settings: dict[object, Row] = {}
    for row in refits:
        by_settings.setdefault((row["config_id"], row["images_seen"], row["subset_size"]), row)
    if len(by_settings) > 1:
        examples = list(by_settings.values())[:_MAX_EXAMPLES_IN_ERROR]
        choices = listed(f"{_folder(study, row['run_id'])} for {row['model']}" for row in examples)
        raise InputError(
            f"{study.path} has {len(by_settings)} refitted models, which have no validation score to rank them by. "
            f"Name the run, such as {choices}."
        )
    return refits[0] if refits else None


def choose_run(study: Study) -> Choice:
    """Return the latest answer's model, else the refitted final model, else the best run on validation data."""
    rows = usable_runs(study)
    if answer := latest_answer(study.path):
        return _of_answer(study, answer, rows)
    rows = [row for row in rows if row.get("max_val_images") != TIMING_VAL_IMAGES]
    # The rows are reversed, so that the best one on each set of data is the last to be written.
    by_data = {row["data_fingerprint"]: row for row in reversed(rows)}
    if len(by_data) > 1:
        examples = list(by_data.values())[:_MAX_EXAMPLES_IN_ERROR]
        choices = listed(f"{_folder(study, row['run_id'])} for {row['data']}" for row in examples)
        raise InputError(f"{study.path} has runs on {len(by_data)} sets of data. Name the run, such as {choices}.")
    with_weights = _with_weights(study, rows)
    if not with_weights:
        raise InputError(f"{shown(str(study.path))} has no finished run with weights. Run its sweep first.")
    if final := _final_model(study, with_weights):
        return Choice(_folder(study, final["run_id"]), "the final model, refitted on training and validation data")
    reason = "the best run on validation data"
    if with_weights[0] is not rows[0]:
        reason += f" that still has its weights; {rows[0]['run_id']} was better"
    return Choice(_folder(study, with_weights[0]["run_id"]), reason)


def best_of_families(study: Study, answer: StoredAnswer | None) -> list[Path]:
    """Return, for each family on each set of data, its best run that has weights.

    The model of `answer` comes first, and then the other runs that it ranks. Refits come last, since they have no
    validation score.
    """
    ranked_ids: set[str] = set()
    model_id = None
    if answer:
        model_id = answer.answers[-1].model_id
        ranked_ids = {run_id for standing in answer.answers[-1].ranking for run_id in standing.run_ids}
    rows = usable_runs(study)
    rows.sort(key=lambda row: (row["run_id"] != model_id, row["run_id"] not in ranked_ids, row["refit"]))
    best: dict[tuple[str, str], Path] = {}
    for row in rows:
        group = row["data_fingerprint"], row["family"]
        if group not in best and has_weights(_folder(study, row["run_id"])):
            best[group] = _folder(study, row["run_id"])
    return sorted(best.values())

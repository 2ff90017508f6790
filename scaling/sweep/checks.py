"""What can be checked of a sweep's values before any data or model is opened."""

import shlex
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from scaling.errors import Problems, ScalingWarning, listed, shown
from scaling.models.names import check_name
from scaling.study.config import RunConfig, check_value, meant_key, our_setting
from scaling.study.units import FRACTION, parse_budget, subset_size
from scaling.sweep.parameters import Distribution

_REQUIRED = ("data", "model", "budget")
# This limit lets a huge grid be refused or accepted at once. Any further value is checked when its run is resolved.
_MAX_CHECKED_VALUES = 2000


def check_values(settings: Iterable[tuple[str, Any]], problems: Problems) -> None:
    """Check each setting by itself. `settings` has a pair for each value that a key takes."""
    seen: set[tuple[str, str]] = set()
    subsets = set()
    for key, value in settings:
        text = shown(value)
        if (key, text) in seen or len(seen) > _MAX_CHECKED_VALUES:
            continue
        seen.add((key, text))
        with problems.noted():
            value = check_value(key, value)
            if key == "budget":
                parse_budget(value)
            elif key == "subset":
                # Only its form can be checked, since the size of the data is not known yet.
                subset_size(value, available=10**30)
                subsets.add(value)
            elif key == "model":
                check_name(value)
    if "1" in subsets and any(map(FRACTION.fullmatch, subsets)):
        problems.add("among shares, subset 1 could be all of the data or one image. Write all, or 1.0.")


def check_draws(key: str, distribution: Distribution, draws: Iterable[Any], problems: Problems) -> None:
    """Report the first draw that the setting cannot take, as a problem with the distribution that the user wrote."""
    for draw in draws:
        name, value = our_setting(key, draw)
        cause = _problem_with(name, value) if name in RunConfig.model_fields else None
        if not cause:
            continue
        takes_whole_numbers = "integer" in cause or (name == "subset" and value > 1)
        if takes_whole_numbers and distribution.name != "int_uniform":
            advice = _advice_for_whole_numbers(distribution)
            problems.add(f"{key} is a whole number, and {distribution.name} draws fractions. {advice}")
        else:
            problems.add(f"{key}: {distribution.name} draws values that it cannot take. Narrow it. For one, {cause}")
        return


def _problem_with(name: str, value: Any) -> str | None:
    problems = Problems()
    check_values([(name, value)], problems)
    return next(iter(problems.messages), None)


def _advice_for_whole_numbers(distribution: Distribution) -> str:
    name = distribution.name.removeprefix("q_").removeprefix("inv_")
    if name == "uniform":
        return "Use distribution: int_uniform, or q_uniform with a whole q for its multiples."
    return f"Use distribution: q_{name} with a whole q, or int_uniform."


def check_required(keys: Iterable[object], problems: Problems) -> None:
    """Report the required keys that are missing. A misspelt one is skipped, since it has been reported already."""
    meant_keys = {meant_key(key) for key in keys}
    for key in _REQUIRED:
        if key not in meant_keys:
            problems.add(f"{key} is not set. Add it under parameters, or pass --set {key}=VALUE.")


def warn_of_other_names(keys: Iterable[str], file_name: str) -> None:
    """Say which keys were taken as another tool's name for one of ours."""
    our_names = {key: our_setting(key)[0] for key in keys}
    renamed = [f"{key} as {our_name}" for key, our_name in our_names.items() if our_name != key]
    if renamed:
        warnings.warn(f"{file_name}: read {listed(renamed, 'and')}.", ScalingWarning, stacklevel=2)


def _ignored_keys(document: Mapping[str, Any]) -> Iterator[str]:
    command = document.get("command")
    words = [word for word in command if isinstance(word, str)] if isinstance(command, list) else []
    runs_scaling_train = "train" in words and any(word.rpartition("/")[2] == "scaling" for word in words)
    if document.get("program") and not runs_scaling_train:
        yield f"program ({shown(document['program'])})"
    if command and (not runs_scaling_train or any(word.startswith("--set") for word in words)):
        yield f"command ({shown(shlex.join(word for word in words if not word.startswith('$')))})"
    metric = document.get("metric")
    metric = metric if isinstance(metric, dict) else {"name": metric}
    if metric.get("name") and (metric["name"] != "val/accuracy" or metric.get("goal") == "minimize"):
        yield f"metric ({shown(metric['name'])})"


def warn_of_unused(document: Mapping[str, Any], file_name: str) -> None:
    """Warn that `program`, `command` or `metric` is ignored here, where a W&B agent would have acted on it."""
    if unused := list(_ignored_keys(document)):
        warnings.warn(
            f"{file_name}: not used here: {', '.join(unused)}. Runs are trained by vit-scaling with the settings "
            "under parameters, and `scaling compare --metric` chooses the score.",
            ScalingWarning,
            stacklevel=2,
        )

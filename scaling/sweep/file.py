"""Finding, reading and checking sweep files, which are W&B's."""

import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from scaling.errors import InputError, Problems, shown, suggestion
from scaling.study.config import ARGUMENT_KEYS, RunConfig, check_key, is_argument, our_setting
from scaling.sweep.adaptive import Halving, goal_of
from scaling.sweep.checks import check_draws, check_required, check_values, warn_of_other_names, warn_of_unused
from scaling.sweep.parameters import Choice, Distribution, Parameter, parse_parameter
from scaling.sweep.runs import DEFAULT_GOAL, Sweep, draw_value, is_group
from scaling.sweep.settings import MAX_RUNS, deeper, flatten, plain
from scaling.sweep.yaml_input import read_mapping

# Only this many draws are checked up front. A bad later draw is still found when its run is resolved.
_DRAWS_CHECKED = 100
_TOP_KEYS = (
    "name", "description", "method", "metric", "parameters", "run_cap", "project", "entity",
    "program", "command", "early_terminate", "controller",
)  # fmt: skip
_METHODS = ("grid", "random", "bayes")
# A spec is the mapping that W&B wants under a parameter's name. These keys tell it from a group of settings.
_SPEC_KEYS = {"value", "values", "distribution", "min", "max", "parameters"}

SweepPath = str | os.PathLike[str]


def shipped_sweeps() -> dict[str, Path]:
    """Return the ready-made sweeps by name. A wheel has them inside the package, and a checkout beside it."""
    here = Path(__file__).parent
    folder = here / "shipped" if (here / "shipped").is_dir() else here.parents[1] / "sweeps"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def find_sweep(sweep: SweepPath) -> Path:
    """Return a sweep's file, given its path or the name of a shipped one."""
    if Path(sweep).is_file():
        return Path(sweep)
    shipped = shipped_sweeps()
    name = str(sweep).removeprefix("sweeps/").removesuffix(".yaml")
    if name not in shipped:
        raise InputError(f"{sweep} is neither a file nor a shipped sweep. {suggestion(name, shipped)}")
    return shipped[name]


def _specs(group: object, depth: int = 0) -> Iterator[tuple[Any, object]]:
    """Yield each parameter's key and spec, lifting them out of nested `parameters`."""
    if not isinstance(group, dict) or not group:
        raise InputError("`parameters` is missing or empty. List data, model and budget under it, indented.")
    for key, spec in group.items():
        if isinstance(spec, dict) and list(spec) == ["parameters"]:
            for name, inner_spec in _specs(spec["parameters"], deeper(depth)):
                yield (f"{key}.{name}" if key in ARGUMENT_KEYS else name), inner_spec
        else:
            yield key, spec


def _settings_in(key: Any, value: Any, depth: int = 0) -> Iterator[tuple[Any, Any]]:
    """Yield the settings that one value of a parameter gives: itself, or the members of a group."""
    if not isinstance(value, dict) or is_argument(key):
        yield our_setting(key, value)
        return
    for name, inner in value.items():
        yield from _settings_in(name, inner, deeper(depth))


def _parameters(
    group: object, overrides: Mapping[str, Any], problems: Problems
) -> tuple[dict[str, Parameter], set[Any]]:
    """Return the parameters, and the names of all the settings that they give."""
    parameters: dict[str, Parameter] = {}
    names = set()
    settings: list[tuple[Any, Any]] = []
    with problems.noted():
        for key, spec in itertools.islice(_specs(group), MAX_RUNS):
            parameter: Parameter | None = None
            with problems.noted(key):
                parameter = parse_parameter(key, spec)
            if key in parameters:
                problems.add(f"{key} is set twice, in different groups. Keep one.")
            if parameter:
                parameters[key] = parameter
            if not (parameter and is_group(key, parameter)):
                names.add(our_setting(key)[0])
            if isinstance(parameter, Choice):
                for value in parameter.values:
                    settings += itertools.islice(_settings_in(key, value), MAX_RUNS - len(settings))
    names |= {name for name, _ in settings}
    for name in sorted(names, key=str):
        with problems.noted():
            check_key(name)
    in_effect = [(name, value) for name, value in settings if name in RunConfig.model_fields and name not in overrides]
    check_values(in_effect, problems)
    return parameters, names


def _as_document(sweep: dict[str, Any]) -> dict[str, Any]:
    """Return a dict in the form of a sweep file. One without `parameters` holds the settings themselves."""
    if "parameters" in sweep:
        return sweep
    settings = {key: value for key, value in sweep.items() if key not in _TOP_KEYS}
    specs = {key: spec for key, spec in settings.items() if isinstance(spec, dict) and spec.keys() & _SPEC_KEYS}
    group_lists = {key: value for key, value in settings.items() if _is_list_of_groups(value)}
    others = {key: value for key, value in settings.items() if key not in specs and key not in group_lists}
    values = flatten(others) | group_lists
    specs |= {key: {"values" if isinstance(value, list) else "value": value} for key, value in values.items()}
    if not specs:
        raise InputError("this sweep has no settings. Give at least data, model and budget.")
    return {key: sweep[key] for key in sweep if key in _TOP_KEYS} | {"parameters": specs}


def _is_list_of_groups(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(member, dict) for member in value)


def _method(document: Mapping[str, Any], spelling: object) -> str:
    method = str(spelling or "grid").lower()
    if method not in _METHODS:
        raise InputError(f"unknown method {shown(method)}. {suggestion(method, _METHODS)}")
    if method != "grid" and document.get("run_cap") is None:
        raise InputError(f"a {method} search never ends by itself. Add run_cap, the number of runs to draw.")
    return method


def _override_choices(overrides: Mapping[str, Any]) -> dict[str, Choice]:
    """Return each override under our name for it, as the list of its values."""
    choices = {}
    for key, override in plain(overrides).items():
        values = override if isinstance(override, list) else [override]
        choices[our_setting(key)[0]] = Choice([our_setting(key, value)[1] for value in values])
    return choices


def _check_top_keys(document: Mapping[str, Any], problems: Problems) -> None:
    for key in document:
        if key not in _TOP_KEYS:
            problems.add(
                f"unknown key {shown(key)} at the top level; settings go under parameters. {suggestion(key, _TOP_KEYS)}"
            )


def _text(document: Mapping[str, Any], key: str, problems: Problems) -> str:
    value = document.get(key) or ""
    if isinstance(value, list | dict):
        problems.add(f"{key} must be text, not {shown(value)}. Put it in quotes.")
        return ""
    return str(value)


def _check_sampling(
    parameters: dict[str, Parameter], overrides: Mapping[str, Choice], method: str, run_cap: Any, problems: Problems
) -> None:
    """Check that a grid can cover each parameter, or that a search's draws from it are valid."""
    draws = min(run_cap, _DRAWS_CHECKED) if type(run_cap) is int else 1
    for key, parameter in parameters.items():
        with problems.noted(key):
            if method == "grid" and key not in overrides:
                parameter.grid(MAX_RUNS)
            if method != "grid" and isinstance(parameter, Distribution) and our_setting(key)[0] not in overrides:
                check_draws(key, parameter, (draw_value(key, parameter, number) for number in range(draws)), problems)


def _check_overrides(overrides: Mapping[str, Choice], problems: Problems) -> None:
    for key, choice in overrides.items():
        if not choice.values:
            problems.add(f"{key} is set to an empty list, which leaves no runs. Give it a value.")
    check_values(((key, value) for key, choice in overrides.items() for value in choice.values), problems)


def read_sweep(
    source: Path | Mapping[str, Any], overrides: Mapping[str, Any], *, must_be_complete: bool = False
) -> Sweep:
    """Read a sweep file or dict, and refuse it with all its problems. An override replaces a parameter.

    With `must_be_complete`, the sweep must also set data, model and budget.
    """
    if isinstance(source, Path):
        document = read_mapping(source)
        file_name = source.name
        default_name = source.stem
    else:
        document = _as_document(plain(source))
        file_name = "sweep.yaml"
        default_name = ""
    override_choices = _override_choices(overrides)

    problems = Problems()
    _check_top_keys(document, problems)
    labels = {key: _text(document, key, problems) for key in ("name", "project", "entity", "method")}
    method = ""
    with problems.noted():
        method = _method(document, labels["method"])
    halving = None
    if document.get("early_terminate"):
        with problems.noted():
            halving = Halving.of(document["early_terminate"])
    goal = None
    if method == "bayes" and not halving:
        with problems.noted():
            goal = goal_of(document.get("metric"))
    run_cap = document.get("run_cap")
    if run_cap is not None and (type(run_cap) is not int or not 1 <= run_cap <= MAX_RUNS):
        problems.add(f"run_cap cannot be {shown(run_cap)}. Use a whole number from 1 to {MAX_RUNS:,}.")
    parameters, names = _parameters(document.get("parameters"), override_choices, problems)
    _check_sampling(parameters, override_choices, method, run_cap, problems)
    _check_overrides(override_choices, problems)
    if must_be_complete and names:
        check_required([*names, *override_choices], problems)
    problems.raise_any()

    # A search that has a goal does use the metric.
    warn_of_unused(document | {"metric": None} if goal else document, file_name)
    warn_of_other_names(parameters, file_name)
    return Sweep(
        name=labels["name"] or default_name,
        method=method,
        parameters=parameters,
        overrides=dict(override_choices),
        run_cap=run_cap,
        project=labels["project"],
        entity=labels["entity"],
        goal=goal or DEFAULT_GOAL,
        halving=halving,
    )

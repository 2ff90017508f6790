"""Sweep files, which are W&B's, and the settings of the runs that they describe."""

import itertools
import math
import os
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scaling.errors import InputError, Problems, located, shown, suggestion
from scaling.study.config import ARGUMENT_KEYS, READING_KEYS, RunConfig, check_key, is_argument, our_setting
from scaling.sweep.adaptive import Halving, goal_of
from scaling.sweep.checks import check_draws, check_required, check_values, say_other_names, warn_of_unused
from scaling.sweep.parameters import Choice, Distribution, Parameter, parse_parameter
from scaling.sweep.yaml_input import parse_yaml, read_mapping

MAX_RUNS = 100_000
MAX_NESTING = 8
# A fault that none of these draws shows is still found when its run is resolved.
_DRAWS_CHECKED = 100
_TOP_KEYS = (
    *("name", "description", "method", "metric", "parameters", "run_cap", "project", "entity"),
    *("program", "command", "early_terminate", "controller"),
)

_METHODS = ("grid", "random", "bayes")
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
    shipped, name = shipped_sweeps(), str(sweep).removeprefix("sweeps/").removesuffix(".yaml")
    if name not in shipped:
        raise InputError(f"{sweep} is neither a file nor a shipped sweep. {suggestion(name, shipped)}")
    return shipped[name]


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `KEY=VALUE` arguments. A value is YAML, so `lr=[1e-3, 3e-3]` is a list."""
    overrides = {}
    for assignment in assignments:
        with located(f"--set {assignment[:80]}"):
            key, equals, text = (part.strip() for part in assignment.partition("="))
            if not equals or not text:
                raise InputError("it has no value. Write KEY=VALUE, as in lr=1e-3 or 'seed=[0, 1]'.")
            check_key(our_setting(key)[0])
            # A path or a column stays as it was typed, whatever YAML would make of its "#" or ":".
            overrides[key] = (
                text
                if key in ("data", "teacher", *READING_KEYS[:-2]) and not text.startswith("[")
                else parse_yaml(text)
            )
    return overrides


def _deeper(depth: int, most: int = MAX_NESTING) -> int:
    # A YAML alias can put a group inside itself.
    if depth >= most:
        raise InputError(f"groups are nested more than {MAX_NESTING} deep. Flatten them.")
    return depth + 1


def _as_path(data: Any) -> Any:
    """Write images that are in memory to the cache, since workers are other processes."""
    inner = list(data.values()) if isinstance(data, Mapping) else data if isinstance(data, list | tuple) else [data]
    if all(each is None or isinstance(each, str | os.PathLike | int | float) for each in inner):
        return data
    if isinstance(data, Mapping) and not all(str(key).lower().startswith(("train", "val", "test")) for key in data):
        return data
    if isinstance(data, list):
        return [_as_path(each) for each in data]
    from scaling.data.catalog import stored

    return stored(data)


def plain(value: Any, depth: int = 0) -> Any:
    """Return a Python caller's values as a file would give them: paths as text, and tuples and arrays as lists."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        given = {key: _as_path(inner) if key == "data" else inner for key, inner in value.items()}
        return {key: plain(inner, _deeper(depth, 3 * MAX_NESTING)) for key, inner in given.items()}
    if isinstance(value, list | tuple | range):
        _check_size(len(value))
        return [plain(inner, _deeper(depth, 3 * MAX_NESTING)) for inner in value]
    return value


def flatten(settings: Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """Lift settings out of their groups: `{"optim": {"lr": 1}}` means `{"lr": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_group = isinstance(value, dict) and not is_argument(key)
        if is_group and not value:
            raise InputError(f"{shown(key)} is an empty group. Give it a value, or remove it.")
        for name, setting in flatten(value, _deeper(depth)).items() if is_group else [our_setting(key, value)]:
            check_key(name)
            if name in flat:
                raise InputError(f"{name} is set twice, in different groups or under two names. Keep one.")
            flat[name] = setting
    return flat


def read_settings(path: Path) -> dict[str, Any]:
    """Read one run's settings from a JSON file, which YAML 1.2 includes."""
    with located(path):
        return flatten(read_mapping(path))


def _is_group(key: object, parameter: Parameter) -> bool:
    """A key whose values are mappings only names a group of settings that change together."""
    return (
        not is_argument(key)
        and isinstance(parameter, Choice)
        and all(isinstance(value, dict) for value in parameter.values)
    )


def _specs(group: object, depth: int = 0) -> Iterator[tuple[Any, object]]:
    if not isinstance(group, dict) or not group:
        raise InputError("`parameters` is missing or empty. List data, model and budget under it, indented.")
    for key, spec in group.items():
        if isinstance(spec, dict) and list(spec) == ["parameters"]:
            inner = _specs(spec["parameters"], _deeper(depth))
            yield from ((f"{key}.{name}", own) for name, own in inner) if key in ARGUMENT_KEYS else inner
        else:
            yield key, spec


def _settings_in(key: Any, value: Any, depth: int = 0) -> Iterator[tuple[Any, Any]]:
    if not isinstance(value, dict) or is_argument(key):
        yield our_setting(key, value)
        return
    for name, inner in value.items():
        yield from _settings_in(name, inner, _deeper(depth))


def _parameters(
    group: object, overrides: Mapping[str, Any], problems: Problems
) -> tuple[dict[str, Parameter], set[Any]]:
    """Return the parameters, and the names of all the settings that they give."""
    found: dict[str, Parameter] = {}
    names, given = set(), list[tuple[Any, Any]]()
    with problems.noted():
        for key, spec in itertools.islice(_specs(group), MAX_RUNS):
            parameter: Parameter | None = None
            with problems.noted(key):
                parameter = parse_parameter(key, spec)
            if key in found:
                problems.add(f"{key} is set twice, in different groups. Keep one.")
            if parameter:
                found[key] = parameter
            if not (parameter and _is_group(key, parameter)):
                names.add(our_setting(key)[0])
            for value in parameter.values if isinstance(parameter, Choice) else ():
                given += itertools.islice(_settings_in(key, value), MAX_RUNS - len(given))
    names |= {name for name, _ in given}
    for name in sorted(names, key=str):
        with problems.noted():
            check_key(name)
    check_values(
        ((name, value) for name, value in given if name in RunConfig.model_fields and name not in overrides), problems
    )
    return found, names


def _check_size(points: float) -> None:
    if points > MAX_RUNS:
        raise InputError(
            f"the grid has {points:,} points, and the limit is {MAX_RUNS:,}. "
            "Shorten its lists, or use method: random with a run_cap."
        )


def _grid(axes: dict[str, Parameter], run_cap: int | None) -> Iterator[dict[str, Any]]:
    values = []
    for key, axis in axes.items():
        with located(key):
            values.append(axis.grid(MAX_RUNS))
    _check_size(min(math.prod(map(len, values)), run_cap or math.inf))
    for point in itertools.islice(itertools.product(*values), run_cap):
        yield dict(zip(axes, point, strict=True))


def _draw(key: str, parameter: Parameter, number: int) -> Any:
    # Seeded by key and draw, so that a higher run_cap or one more key leaves the earlier draws as they were.
    return parameter.quantile(random.Random(f"{key}/{number}").random())


@dataclass(frozen=True)
class Sweep:
    """A checked sweep file."""

    name: str
    method: str
    parameters: dict[str, Parameter]
    overrides: dict[str, Parameter]
    run_cap: int | None = None
    project: str = ""
    entity: str = ""
    goal: tuple[str, int] = ("val/accuracy", 1)
    halving: Halving | None = None

    @property
    def is_adaptive(self) -> bool:
        return self.method == "bayes" or self.halving is not None

    @property
    def _axes(self) -> dict[str, Parameter]:
        # A group may be named after one of its settings, and its others still hold when that one is replaced.
        return {
            f"{key} group" if key in self.overrides else key: axis
            for key, axis in self.parameters.items()
            if key not in self.overrides or _is_group(key, axis)
        }

    def draws(self, start: int, stop: int) -> list[dict[str, Any]]:
        axes = self._axes.items()
        return [{key: _draw(key, axis, number) for key, axis in axes} for number in range(start, stop)]

    def settings(self, draws: list[dict[str, Any]] | None = None) -> Iterator[dict[str, Any]]:
        """Yield the settings of each run, or of some `draws`. A random search draws the same ones every time."""
        if self.method == "grid":
            points = _grid(self._axes | self.overrides, self.run_cap)
        else:
            _check_size((self.run_cap or 0) * math.prod(len(axis.grid(MAX_RUNS)) for axis in self.overrides.values()))
            # Each draw meets every value of an override, as `--set 'seed=[0, 1]'` needs to give intervals.
            draws = draws or self.draws(0, self.run_cap or 0)
            points = (draw | given for draw in draws for given in _grid(self.overrides, None))
        for point in points:
            from_file = flatten({key: value for key, value in point.items() if key not in self.overrides})
            kept = {key: value for key, value in from_file.items() if key.partition(".")[0] not in self.overrides}
            yield kept | {key: point[key] for key in self.overrides}


def _as_document(given: dict[str, Any]) -> dict[str, Any]:
    """Return a dict in the form of a sweep file. One without `parameters` holds the settings themselves."""
    if "parameters" in given:
        return given
    settings = {key: value for key, value in given.items() if key not in _TOP_KEYS}
    # A mapping is a group of settings, unless it is W&B's way to give one parameter.
    specs = {key: spec for key, spec in settings.items() if isinstance(spec, dict) and spec.keys() & _SPEC_KEYS}
    values = flatten({key: value for key, value in settings.items() if key not in specs and not _is_groups(value)})
    values |= {key: value for key, value in settings.items() if _is_groups(value)}
    specs |= {key: {"values" if isinstance(value, list) else "value": value} for key, value in values.items()}
    if not specs:
        raise InputError("this sweep has no settings. Give at least data, model and budget.")
    return {key: given[key] for key in given if key in _TOP_KEYS} | {"parameters": specs}


def _is_groups(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)


def _method(document: Mapping[str, Any], given: object) -> str:
    if (method := str(given or "grid").lower()) not in _METHODS:
        raise InputError(f"unknown method {shown(method)}. {suggestion(method, _METHODS)}")
    if method != "grid" and document.get("run_cap") is None:
        raise InputError(f"a {method} search never ends by itself. Add run_cap, the number of runs to draw.")
    return method


def read_sweep(source: Path | Mapping[str, Any], overrides: Mapping[str, Any], whole: bool = False) -> Sweep:
    """Read a sweep file or dict, and refuse it with all its problems. An override replaces a parameter.

    One that is to be `whole` must have all the settings that a run needs.
    """
    path = source if isinstance(source, Path) else Path("sweep.yaml")
    document = read_mapping(source) if isinstance(source, Path) else _as_document(plain(source))
    problems, method, choices = Problems(), "", {}
    for key, value in plain(overrides).items():
        values = [our_setting(key, each)[1] for each in (value if isinstance(value, list) else [value])]
        choices[our_setting(key)[0]] = Choice(values)
    for key in (key for key in document if key not in _TOP_KEYS):
        problems.add(
            f"unknown key {shown(key)} at the top level; settings go under parameters. {suggestion(key, _TOP_KEYS)}"
        )
    labels = {key: document.get(key) or "" for key in ("name", "project", "entity", "method")}
    for key in [key for key, label in labels.items() if isinstance(label, list | dict)]:
        problems.add(f"{key} must be text, not {shown(labels[key])}. Put it in quotes.")
        labels[key] = ""
    with problems.noted():
        method = _method(document, labels["method"])
    adaptive: dict[str, Any] = {}
    with problems.noted():
        adaptive |= {"halving": Halving.of(document["early_terminate"])} if document.get("early_terminate") else {}
    with problems.noted():
        adaptive |= {"goal": goal_of(document.get("metric"))} if method == "bayes" and not adaptive else {}
    run_cap = document.get("run_cap")
    if run_cap is not None and (type(run_cap) is not int or not 1 <= run_cap <= MAX_RUNS):
        problems.add(f"run_cap cannot be {shown(run_cap)}. Use a whole number from 1 to {MAX_RUNS:,}.")
    parameters, names = _parameters(document.get("parameters"), choices, problems)
    for key in (key for key in parameters if method == "grid" and key not in choices):
        with problems.noted(key):
            parameters[key].grid(MAX_RUNS)
    for key, parameter in parameters.items():
        if isinstance(parameter, Distribution) and method != "grid" and our_setting(key)[0] not in choices:
            count = min(run_cap, _DRAWS_CHECKED) if type(run_cap) is int else 1
            with problems.noted(key):
                check_draws(key, parameter, (_draw(key, parameter, number) for number in range(count)), problems)
    for key in (key for key, choice in choices.items() if not choice.values):
        problems.add(f"{key} is set to an empty list, which leaves no runs. Give it a value.")
    check_values(((key, value) for key, choice in choices.items() for value in choice.values), problems)
    if whole and names:
        check_required([*names, *choices], problems)
    problems.raise_any()
    warn_of_unused(
        {key: value for key, value in document.items() if key != "metric" or "goal" not in adaptive}, path.name
    )
    say_other_names(parameters, path.name)
    name = str(labels["name"] or (path.stem if path is source else ""))
    return Sweep(
        name, method, parameters, dict(choices), run_cap, str(labels["project"]), str(labels["entity"]), **adaptive
    )

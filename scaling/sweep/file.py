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
from scaling.study.config import ARGUMENT_KEYS, READING_TEXT_KEYS, RunConfig, check_key, is_argument, our_setting
from scaling.sweep.adaptive import Halving, goal_of
from scaling.sweep.checks import check_draws, check_required, check_values, warn_of_other_names, warn_of_unused
from scaling.sweep.parameters import Choice, Distribution, Parameter, parse_parameter
from scaling.sweep.yaml_input import parse_yaml, read_mapping

# Far past any real sweep. They stop a typo or a YAML alias from filling the memory.
MAX_RUNS = 100_000
MAX_NESTING = 8
# Only this many draws are checked up front. A bad later draw is still found when its run is resolved.
_DRAWS_CHECKED = 100
_TOP_KEYS = (
    "name", "description", "method", "metric", "parameters", "run_cap", "project", "entity",
    "program", "command", "early_terminate", "controller",
)  # fmt: skip
_METHODS = ("grid", "random", "bayes")
_DEFAULT_GOAL = ("val/accuracy", 1)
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
            is_verbatim = key in ("data", "teacher", *READING_TEXT_KEYS) and not text.startswith("[")
            overrides[key] = text if is_verbatim else parse_yaml(text)
    return overrides


def _deeper(depth: int, most: int = MAX_NESTING) -> int:
    # A YAML alias can put a group inside itself.
    if depth >= most:
        raise InputError(f"groups are nested more than {MAX_NESTING} deep. Flatten them.")
    return depth + 1


def _as_path(data: Any) -> Any:
    """Write in-memory images to the cache, where workers can read them, and return the path. Other data is kept."""
    if isinstance(data, Mapping):
        parts = list(data.values())
    elif isinstance(data, list | tuple):
        parts = list(data)
    else:
        parts = [data]
    if all(part is None or isinstance(part, str | os.PathLike | int | float) for part in parts):
        return data
    if isinstance(data, Mapping) and not all(str(key).lower().startswith(("train", "val", "test")) for key in data):
        return data
    if isinstance(data, list):
        return [_as_path(part) for part in data]
    from scaling.data.catalog import stored

    return stored(data)


def plain(value: Any, depth: int = 0) -> Any:
    """Return a Python caller's values as a file would give them: paths as text, and tuples and arrays as lists."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        with_paths = {key: _as_path(inner) if key == "data" else inner for key, inner in value.items()}
        return {key: plain(inner, _deeper(depth, 3 * MAX_NESTING)) for key, inner in with_paths.items()}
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
        members = flatten(value, _deeper(depth)).items() if is_group else [our_setting(key, value)]
        for name, setting in members:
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
    """Tell whether a key is only a name for settings that change together: all of its values are mappings."""
    return (
        not is_argument(key)
        and isinstance(parameter, Choice)
        and all(isinstance(value, dict) for value in parameter.values)
    )


def _specs(group: object, depth: int = 0) -> Iterator[tuple[Any, object]]:
    if not isinstance(group, dict) or not group:
        raise InputError("`parameters` is missing or empty. List data, model and budget under it, indented.")
    for key, spec in group.items():
        if not (isinstance(spec, dict) and list(spec) == ["parameters"]):
            yield key, spec
            continue
        for name, inner_spec in _specs(spec["parameters"], _deeper(depth)):
            yield (f"{key}.{name}" if key in ARGUMENT_KEYS else name), inner_spec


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
            if not (parameter and _is_group(key, parameter)):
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
    goal: tuple[str, int] = _DEFAULT_GOAL
    halving: Halving | None = None

    @property
    def is_adaptive(self) -> bool:
        return self.method == "bayes" or self.halving is not None

    @property
    def _axes(self) -> dict[str, Parameter]:
        # An override replaces a parameter. If a group has the same name, it is renamed, to keep its other settings.
        return {
            f"{key} group" if key in self.overrides else key: axis
            for key, axis in self.parameters.items()
            if key not in self.overrides or _is_group(key, axis)
        }

    def draws(self, start: int, stop: int) -> list[dict[str, Any]]:
        axes = self._axes.items()
        return [{key: _draw(key, axis, number) for key, axis in axes} for number in range(start, stop)]

    def settings(self, draws: list[dict[str, Any]] | None = None) -> Iterator[dict[str, Any]]:
        """Yield the settings of each run, or only of `draws`. A random search draws the same ones every time."""
        if self.method == "grid":
            points = _grid(self._axes | self.overrides, self.run_cap)
        else:
            _check_size((self.run_cap or 0) * math.prod(len(axis.grid(MAX_RUNS)) for axis in self.overrides.values()))
            # Each draw is run with every value of an override, so `--set 'seed=[0, 1]'` gives each draw both seeds.
            draws = draws or self.draws(0, self.run_cap or 0)
            points = (draw | override for draw in draws for override in _grid(self.overrides, None))
        for point in points:
            from_file = flatten({key: value for key, value in point.items() if key not in self.overrides})
            kept = {key: value for key, value in from_file.items() if key.partition(".")[0] not in self.overrides}
            yield kept | {key: point[key] for key in self.overrides}


def _as_document(sweep: dict[str, Any]) -> dict[str, Any]:
    """Return a dict in the form of a sweep file. One without `parameters` holds the settings themselves."""
    if "parameters" in sweep:
        return sweep
    settings = {key: value for key, value in sweep.items() if key not in _TOP_KEYS}
    # A mapping is a group of settings, unless it is W&B's way to give one parameter.
    specs = {key: spec for key, spec in settings.items() if isinstance(spec, dict) and spec.keys() & _SPEC_KEYS}
    values = flatten(
        {key: value for key, value in settings.items() if key not in specs and not _is_list_of_groups(value)}
    )
    values |= {key: value for key, value in settings.items() if _is_list_of_groups(value)}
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
                check_draws(key, parameter, (_draw(key, parameter, number) for number in range(draws)), problems)


def _check_overrides(overrides: Mapping[str, Choice], problems: Problems) -> None:
    for key, choice in overrides.items():
        if not choice.values:
            problems.add(f"{key} is set to an empty list, which leaves no runs. Give it a value.")
    check_values(((key, value) for key, choice in overrides.items() for value in choice.values), problems)


def read_sweep(source: Path | Mapping[str, Any], overrides: Mapping[str, Any], whole: bool = False) -> Sweep:
    """Read a sweep file or dict, and refuse it with all its problems. An override replaces a parameter.

    With `whole`, the sweep must also set data, model and budget.
    """
    if isinstance(source, Path):
        document = read_mapping(source)
        file_name = source.name
        default_name = source.stem
    else:
        document = _as_document(plain(source))
        file_name = "sweep.yaml"
        default_name = ""
    choices = _override_choices(overrides)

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
    parameters, names = _parameters(document.get("parameters"), choices, problems)
    _check_sampling(parameters, choices, method, run_cap, problems)
    _check_overrides(choices, problems)
    if whole and names:
        check_required([*names, *choices], problems)
    problems.raise_any()

    # A search that has a goal does use the metric.
    warn_of_unused(document | {"metric": None} if goal else document, file_name)
    warn_of_other_names(parameters, file_name)
    return Sweep(
        name=labels["name"] or default_name,
        method=method,
        parameters=parameters,
        overrides=dict(choices),
        run_cap=run_cap,
        project=labels["project"],
        entity=labels["entity"],
        goal=goal or _DEFAULT_GOAL,
        halving=halving,
    )

"""A checked sweep, and the settings of its runs: the points of a grid, or seeded draws."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from scaling.errors import located
from scaling.study.config import is_argument
from scaling.sweep.adaptive import Halving
from scaling.sweep.parameters import Choice, Parameter
from scaling.sweep.settings import MAX_RUNS, check_size, flatten

DEFAULT_GOAL = ("val/accuracy", 1)


def is_group(key: object, parameter: Parameter) -> bool:
    """Tell whether a key is only a name for settings that change together: all of its values are mappings."""
    return (
        not is_argument(key)
        and isinstance(parameter, Choice)
        and all(isinstance(value, dict) for value in parameter.values)
    )


def _grid(axes: dict[str, Parameter], run_cap: int | None) -> Iterator[dict[str, Any]]:
    values = []
    for key, axis in axes.items():
        with located(key):
            values.append(axis.grid(MAX_RUNS))
    check_size(min(math.prod(map(len, values)), run_cap or math.inf))
    for point in itertools.islice(itertools.product(*values), run_cap):
        yield dict(zip(axes, point, strict=True))


def draw_value(key: str, parameter: Parameter, number: int) -> Any:
    # Seeded by key and draw, so that a higher run_cap or one more key leaves the earlier draws as they were.
    return parameter.quantile(random.Random(f"{key}/{number}").random())


@dataclass(frozen=True)
class Sweep:
    """A checked sweep file. `goal` is the metric of a bayes search, with 1 if more is better and -1 if less is."""

    name: str
    method: str
    parameters: dict[str, Parameter]
    overrides: dict[str, Parameter]
    run_cap: int | None = None
    project: str = ""
    entity: str = ""
    goal: tuple[str, int] = DEFAULT_GOAL
    halving: Halving | None = None

    @property
    def is_adaptive(self) -> bool:
        return self.method == "bayes" or self.halving is not None

    @property
    def _axes(self) -> dict[str, Parameter]:
        """The parameters that no override replaces."""
        axes = {}
        for key, parameter in self.parameters.items():
            if key not in self.overrides:
                axes[key] = parameter
            elif is_group(key, parameter):
                # The group only shares the override's name. Under another name, it keeps its other settings.
                axes[f"{key} group"] = parameter
        return axes

    def draws(self, start: int, stop: int) -> list[dict[str, Any]]:
        axes = self._axes.items()
        return [{key: draw_value(key, axis, number) for key, axis in axes} for number in range(start, stop)]

    def settings(self, draws: list[dict[str, Any]] | None = None) -> Iterator[dict[str, Any]]:
        """Yield the settings of each run, or only of `draws`. A random search draws the same ones every time."""
        if self.method == "grid":
            points = _grid(self._axes | self.overrides, self.run_cap)
        else:
            # Each draw is run with every value of an override, so `--set 'seed=[0, 1]'` gives each draw both seeds.
            runs_per_draw = math.prod(len(axis.grid(MAX_RUNS)) for axis in self.overrides.values())
            check_size((self.run_cap or 0) * runs_per_draw)
            draws = draws or self.draws(0, self.run_cap or 0)
            points = (draw | override for draw in draws for override in _grid(self.overrides, None))
        for point in points:
            from_file = flatten({key: value for key, value in point.items() if key not in self.overrides})
            # An override also replaces the members of groups, and one of `model_args` replaces `model_args.width`.
            kept = {key: value for key, value in from_file.items() if key.partition(".")[0] not in self.overrides}
            yield kept | {key: point[key] for key in self.overrides}

"""What a search is asked, what it may try, and what it has tried."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from scaling.study.run import cooldown_start

# The search trains this one seed. Its choices are tested with seeds from the second on, whose scores it never sees.
SEARCH_SEED, FIRST_FRESH_SEED = 0, 7001


def code(text: str) -> int:
    """Return a number that stands for a name, and is the same in every process."""
    return zlib.crc32(text.encode())


@dataclass(frozen=True, eq=False)
class Shape:
    """All the settings that decide what a step costs, with that cost.

    `step_budget` is in the budget's unit, and the prices are in the spend's. `run_price` is for starting and
    validating a run, and `test_price` for testing it. `variant` stands for any settings that the search knows nothing
    about, and `usual_lr` and `usual_decay` are where it starts. With a `cooldown` of 1, its budgets share no trunk.
    A pretrained model has a `usual_side`: the resolution below which it starts to lose what it has learnt.
    """

    family: str
    settings: Mapping[str, Any]
    params: int
    image_size: int
    grid: float
    batch_size: int
    step_flops: int
    step_budget: float
    step_price: float
    usual_lr: float
    usual_decay: float = 0.1
    run_price: float = 0.0
    test_price: float = 0.0
    fewest_steps: int = 50
    cooldown: float = 0.2
    variant: str = ""
    usual_side: int = 0

    @cached_property
    def code(self) -> int:
        return code(str(dict(self.settings)))

    def steps(self, budget: float) -> int:
        return int(budget // self.step_budget)


class Config(NamedTuple):
    shape: Shape
    lr: float
    weight_decay: float
    augmentation: str

    def settings(self) -> dict[str, Any]:
        return {**self.shape.settings, "lr": self.lr, "weight_decay": self.weight_decay} | {
            "augmentation": self.augmentation
        }


class Target(NamedTuple):
    """A budget, and a number of training images."""

    budget: float
    subset: int


class Trial(NamedTuple):
    config: Config
    target: Target
    seed: int = SEARCH_SEED

    @property
    def family(self) -> str:
        return self.config.shape.family

    @property
    def is_fresh(self) -> bool:
        return self.seed >= FIRST_FRESH_SEED

    @property
    def trunk(self) -> tuple[Config, int, int]:
        return self.config, self.target.subset, self.seed

    def price(self, trained: int = 0) -> float:
        """Return what it costs, if its trunk has been `trained` for some steps."""
        shape = self.config.shape
        steps = shape.steps(self.target.budget)
        return (
            shape.step_price * _steps_left(shape, steps, trained) + shape.run_price + shape.test_price * self.is_fresh
        )


def _steps_left(shape: Shape, steps: int, trained: int) -> int:
    # A trunk keeps only its furthest checkpoint, so a shorter run starts again.
    return steps - trained * (trained <= cooldown_start(steps, shape.cooldown))


@dataclass(frozen=True)
class Result:
    """A run's validation accuracy, which is None if it diverged or `failed` after `reached` of its steps."""

    accuracy: float | None
    steps: int
    reached: int
    failed: bool = False


@dataclass(frozen=True)
class Question:
    """Which family wins at each of the `goals`? Without a list of `rates` or `decays`, those ranges are open.

    `tolerance` is in points. A round has up to `round_size` runs for each family.
    """

    shapes: tuple[Shape, ...]
    goals: tuple[Target, ...]
    augmentations: tuple[str, ...]
    val_images: int
    tolerance: float = 0.5
    rates: tuple[float, ...] = ()
    decays: tuple[float, ...] = ()
    round_size: int = 10

    @property
    def families(self) -> list[str]:
        return list(dict.fromkeys(shape.family for shape in self.shapes))


@dataclass(frozen=True)
class Round:
    """Runs that were chosen together, under some `spend` that allowed budgets up to `reach`. They cost `price`.

    With seeds, `room` is how much accuracy the search may have missed, for each family and target.
    """

    kind: Literal["search", "seeds"]
    trials: tuple[Trial, ...]
    spend: float
    reach: float
    price: float = 0.0
    room: Mapping[tuple[str, Target], float] = field(default_factory=dict)


@dataclass
class History:
    """The rounds so far. `results` has all their runs, and any others that bear on the question."""

    rounds: list[Round] = field(default_factory=list)
    results: dict[Trial, Result] = field(default_factory=dict)

    def spent(self, kind: str | None = None) -> float:
        return sum(each.price for each in self.rounds if kind in (None, each.kind))

    def tested(self) -> set[Target]:
        """Return the targets that have had fresh seeds."""
        return {trial.target for each in self.rounds if each.kind == "seeds" for trial in each.trials}

    def prices_of_rounds(self) -> list[float]:
        """Return what each round would be expected to cost at the shapes' present prices."""
        prices, seen, trained = [], set[Trial](), dict[tuple[Config, int, int], int]()
        for each in self.rounds:
            prices.append(sum(trial.price(trained.get(trial.trunk, 0)) for trial in each.trials if trial not in seen))
            self.flops_of(each.trials, trained)
            seen.update(each.trials)
        return prices

    def trunks(self) -> dict[tuple[Config, int, int], int]:
        """Return how far each trunk has been trained."""
        trained: dict[tuple[Config, int, int], int] = {}
        for each in self.rounds:
            self.flops_of(each.trials, trained)
        return trained

    def flops_of(self, trials: Iterable[Trial], trained: dict[tuple[Config, int, int], int]) -> int:
        """Return what some finished runs took, given how far their trunks were `trained`, and bring that up to date."""
        flops, latest = 0, dict(trained)
        for trial in sorted(trials, key=lambda trial: self.results[trial].steps):
            shape, result = trial.config.shape, self.results[trial]
            start = max(
                result.steps - _steps_left(shape, result.steps, each.get(trial.trunk, 0)) for each in (trained, latest)
            )
            flops += shape.step_flops * max(0, result.reached - start)
            latest[trial.trunk] = min(result.reached, cooldown_start(result.steps, shape.cooldown))
            trained[trial.trunk] = max(trained.get(trial.trunk, 0), latest[trial.trunk])
        return flops

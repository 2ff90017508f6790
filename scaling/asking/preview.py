"""What an `ask` would do: `--dry-run`."""

from dataclasses import asdict, dataclass
from typing import Any

from scaling.asking.pretrained import Pretrained
from scaling.asking.search import MOST_SEEDS
from scaling.asking.setup import Setup
from scaling.families import family_name
from scaling.printing import Printable, aligned, under_headings
from scaling.study.hardware import NamedHardware
from scaling.study.journal import Trial
from scaling.study.timings import START_SECONDS
from scaling.study.units import format_count, format_duration, format_flops
from scaling.tables.columns import with_unit


@dataclass(frozen=True, repr=False)
class Preview(Printable):
    """Each family's starting `recipes`, and the planned `rounds`. A search may stop sooner, once tuned or decided."""

    data: list[str]
    metric: str
    recipe: str
    recipes: list[dict[str, Any]]
    rounds: list[dict[str, Any]]
    flops: float
    wall_seconds: float
    time_basis: str
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def summary(self) -> str:
        recipes = [
            f"{family_name(row['family'])} at {row['budget']} on {format_count(row['subset'])} images: "
            f"{format_count(row['params'])} parameters, {row['epochs']:.3g} epochs, "
            + " ".join(f"{key}={value}" for key, value in row["settings"].items())
            for row in self.recipes
        ]
        cost = (
            f"Up to {format_flops(self.flops)} FLOPs, in about {format_duration(self.wall_seconds)} {self.time_basis}."
        )
        return under_headings(
            {
                "The plan. Nothing was trained": [cost, *aligned(self.rounds).splitlines(), *self.notes],
                f"The search starts from {self.recipe}, and goes by {self.metric}": recipes,
                "The data": self.data,
            }
        )


def _time_basis(hardware: NamedHardware | None) -> str:
    if hardware:
        return f"on {hardware.name}: {hardware.basis}"
    return "on this machine: an estimate, since nothing was timed"


def _round_row(budget: str, purpose: str, runs: int) -> dict[str, Any]:
    return {"budget": budget, "purpose": purpose, "runs of each family on a subset": runs}


def _of_backbones(asked: Pretrained, spend: float, hardware: NamedHardware | None) -> Preview:
    runs = asked.runs
    probes = asked.planned_probes(spend)
    resolved = [runs.run_of(trial) for trial in probes]
    budget = with_unit(max(run.forward_flops for run in resolved), "inference_flops")
    recipes = [
        {
            "family": trial.family,
            "budget": budget,
            "subset": trial.place.subset,
            "settings": trial.settings,
            "params": run.params,
            "steps": run.steps,
            "epochs": 1,
        }
        for trial, run in zip(probes, resolved, strict=True)
    ]
    return Preview(
        data=list(runs.resolve.readings.values()),
        metric=asked.score.name,
        recipe="a linear probe of each backbone",
        recipes=recipes,
        rounds=[_round_row(budget, "probes", 1)],
        flops=sum(run.train_flops for run in resolved),
        wall_seconds=START_SECONDS + runs.wall_seconds(resolved),
        time_basis=_time_basis(hardware),
        notes=["That is for the probes. The rest of the spend goes to fine-tuning.", *asked.notes()],
    )


def _recipe_row(setup: Setup, recipe: Trial) -> dict[str, Any]:
    run = setup.runs.run_of(recipe)
    return {
        "family": recipe.family,
        "budget": setup.budget_words(recipe.place.budget),
        "subset": recipe.place.subset,
        "params": run.params,
        "steps": run.steps,
        "epochs": run.images_seen / run.subset_size,
        "settings": recipe.settings | {"precision": run.config.precision},
    }


def _of_families(setup: Setup, spend: float, hardware: NamedHardware | None) -> Preview:
    """Plan a search, with every run priced as its family's recipe."""
    runs = setup.runs
    setup.plan_search(spend)
    search = setup.search
    tunings = search.tunings()
    counts = search.planned_runs(tunings, spend - search.reserve_for_seeds(tunings, spend))
    recipes = {place: [tuning.recipe(place) for tuning in tunings] for place in search.places}
    searched = [trial for place in search.places for trial in recipes[place] * counts[place.budget]]
    tested = [trial for goal in search.goals for trial in recipes[goal]]
    affordable_seeds = int((spend - runs.price(searched)) / runs.price(tested))
    seeds = max(1, min(MOST_SEEDS, affordable_seeds))
    every_run = [runs.run_of(trial) for trial in searched + tested * seeds]

    goal_budgets = dict.fromkeys(goal.budget for goal in search.goals)
    rounds = [_round_row(setup.budget_words(budget), "search", count) for budget, count in counts.items() if count]
    rounds += [_round_row(setup.budget_words(budget), "fresh seeds", seeds) for budget in goal_budgets]
    untuned = [] if searched else ["The spend is too small to search, so the recipes would be compared untuned."]
    return Preview(
        data=list(runs.resolve.readings.values()),
        metric=setup.score.name,
        recipe=setup.recipe_words,
        recipes=[_recipe_row(setup, trial) for trial in tested],
        rounds=rounds,
        flops=sum(run.train_flops for run in every_run),
        wall_seconds=START_SECONDS + runs.wall_seconds(every_run),
        time_basis=_time_basis(hardware),
        notes=[*untuned, *setup.notes(), *map(str, setup.cautions)],
    )


def preview(asked: Setup | Pretrained, hardware: NamedHardware | None) -> Preview:
    spend = asked.question.spend - (START_SECONDS if asked.question.spend_is_time else 0)
    if isinstance(asked, Pretrained):
        return _of_backbones(asked, spend, hardware)
    return _of_families(asked, spend, hardware)

"""The methods paragraph of a search, with its own data, spaces, spend and seeds."""

from collections.abc import Iterable, Sequence
from importlib.metadata import version

from scaling.asking.answer import Finding
from scaling.asking.setup import Setup
from scaling.errors import listed
from scaling.families import family_name
from scaling.families.space import Choice, Log
from scaling.report.style import setting_name
from scaling.stats.decision import CLEAR_LEVEL
from scaling.study.units import format_flops
from scaling.tables.columns import COSTS, UNITS, written


def _range_words(values: Log | Choice) -> str:
    if isinstance(values, Log):
        return f"{values.low:g} to {values.high:g}"
    return ", ".join(map(str, values.values))


def spaces_of(setup: Setup) -> dict[str, dict[str, str]]:
    """Return what each family's settings were allowed to be."""
    return {
        entrant.name: {key: _range_words(values) for key, values in entrant.space.items()} for entrant in setup.entrants
    }


def _names(keys: Iterable[str]) -> str:
    return listed(map(setting_name, keys), "and")


def _data(setup: Setup, findings: Sequence[Finding]) -> str:
    source = setup.runs.source
    families = listed((family_name(entrant.name) for entrant in setup.entrants), "and")
    column = COSTS[setup.question.budget_unit]
    amounts = dict.fromkeys(written(finding.comparison.budget, column) for finding in findings)
    budgets = f"{listed(amounts, 'and')} {UNITS[column]}"
    subsets = listed((f"{size:,}" for size in setup.subsets), "and")
    kind = "synthetic data set" if source.synthetic else "data set"
    missing_splits = {"val", "test"} - set(source.splits)
    splits = "The splits came with the data."
    if missing_splits:
        # If the data came with one held-out split, it serves as the test split, whatever its name.
        held_out = "validation and test images were" if len(missing_splits) == 2 else "validation images were"
        grouped = ", with related images kept on one side" if source.read_relations else ""
        splits = f"The {held_out} set aside from the training images{grouped}."
    return (
        f"We compared {families} on the {kind} {source.name} ({len(source.classes):,} classes) by "
        f"{setup.score.name.replace('_', ' ', 1)}, with {budgets} of training for one model. We used {subsets} "
        f"training, {setup.runs.held_out_images('val'):,} validation and {setup.runs.held_out_images('test'):,} test "
        f"images. {splits} A multiply-add counts as two FLOPs, and training as three forward passes plus the "
        "optimiser's matrix products. Norms, activations and evaluation are not counted."
    )


def _spaces(setup: Setup) -> str:
    spaces = {entrant.name: list(entrant.space) for entrant in setup.entrants}
    shared = [key for key in setup.entrants[0].space if all(key in keys for keys in spaces.values())]
    further = {name: [key for key in keys if key not in shared] for name, keys in spaces.items()}
    words = (
        f"Each search started from {setup.recipe_words}, and moved locally, guided by a Gaussian process, on "
        f"validation data with one seed. It could vary the {_names(shared)}"
    )
    extras = [f"for {family_name(name)} also the {_names(keys)}" for name, keys in further.items() if keys]
    return "; ".join([words, *extras]) + "."


def _spend(setup: Setup, findings: Sequence[Finding]) -> str:
    parts = []
    for entrant in setup.entrants:
        trials = [trial for trial in setup.search.trials if trial.family == entrant.name and not trial.is_fresh]
        flops = format_flops(sum(trial.flops for trial in trials))
        tuned = sum(finding.picks[entrant.name].tuned for finding in findings)
        outcome = f"tuned in {tuned} of {len(findings)} comparisons"
        if len(findings) == 1:
            outcome = "tuned" if tuned else "not tuned"
        parts.append(f"{len(trials)} runs for {family_name(entrant.name)} ({flops} FLOPs; {outcome})")
    return (
        f"Tuning took {listed(parts, 'and')}. A family counts as tuned where its pick beats a neighbour on each side "
        "in size and in learning rate, and the second half of its search gained no more than "
        f"{setup.score.write_gap(setup.search.tolerance, decimals=2)}."
    )


def _intervals(findings: Sequence[Finding]) -> str:
    last = findings[-1].comparison
    seeds = sorted({standing.seeds for finding in findings for standing in finding.comparison.ranking})
    count = f"{seeds[0]} to {seeds[-1]} fresh seeds" if len(seeds) > 1 else f"{seeds[0]} fresh seeds"
    images = "groups of related test images" if last.test_groups else "test images"
    words = (
        f"Each pick was trained again with {count}, and only those runs were scored on the test images. Intervals are "
        f"90% Student-t intervals over the seeds and the {images}. A winner leads every rival at a one-sided level of "
        "98%, after allowing for repeated looks and for the tuning that is left."
    )
    if seeds == [1]:
        words = "Each pick was trained again with one fresh seed, and scored on the test images. No winner is called."
    if last.growth:
        words += (
            " An exponent is the least-squares slope in log-log space. Its interval covers the points' own errors, "
            "unequal tuning between budgets, and scatter about the line. Two exponents differ at a two-sided level of "
            f"{1 - CLEAR_LEVEL:.0%}, divided among the pairs."
        )
    return words


def methods_of(setup: Setup, findings: Sequence[Finding]) -> str:
    software = f"We used vit-scaling {version('vit-scaling')}."
    return " ".join([_data(setup, findings), _spaces(setup), _spend(setup, findings), _intervals(findings), software])

"""Reasons to distrust a comparison that its intervals do not show."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from scaling.errors import listed
from scaling.laws.candidates import DIALS, Candidates, without_patch
from scaling.laws.sampling_error import SamplingError
from scaling.study.overlap import LEAKED, SHARED_GROUP, overlap_warnings
from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import INFERENCE_COSTS, varying, with_unit
from scaling.tables.metric import Metric
from scaling.tables.table import Table

_FEW_TEST_IMAGES, _UNEQUAL = 1000, 1.5


def _edge(tried: pd.Series, best: float) -> str | None:
    if tried.nunique() < 2 or pd.isna(best):
        return None
    return "lowest" if best == tried.min() else "highest" if best == tried.max() else None


def cautions_about_choice(family: Candidates, best: pd.Series, cost: str) -> Iterator[str]:
    """Warn where a family's chosen candidate lies at the edge of what was tried at its budget."""
    points, name = family.points, best["family"]
    rivals = points[(points[cost] / best[cost] - 1).abs() <= SAME_BUDGET]
    # The clock varies between runs of one length, so there the rates go by the budget that was given, if any.
    alike = points if cost == "train_seconds" else rivals
    if cost == "train_seconds" and pd.notna(best.get("budget")):
        alike = points[points["budget"] == best["budget"]]
    if (
        "lr" in points
        and pd.api.types.is_numeric_dtype(points["lr"])
        and (edge := _edge(alike["lr"][alike["label"] == best["label"]], best["lr"]))
    ):
        yield (
            f"{name}: the best learning rate, {best['lr']:g}, is at the edge of its grid (the {edge} tried). "
            "A better one may lie beyond it."
        )
    if "params" in points:
        # A patch size changes the count of parameters a little, but is not a size of model.
        shape = varying(rivals, ["model", "width", "depth", "mlp_size", "model_args"])
        sizes = rivals.groupby(shape, dropna=False)["params"].transform("max") if shape else rivals["params"]
        if (shape or not varying(rivals, DIALS)) and (edge := _edge(sizes, sizes[best.name])):
            yield (
                f"{name}: the best model size, {best['label']}, is at the edge of its grid (the "
                f"{'smallest' if edge == 'lowest' else 'largest'} tried). A better one may lie beyond it."
            )
    kin = rivals[without_patch(rivals["label"]) == without_patch(pd.Series([best["label"]]))[0]]
    for dial in (dial for dial in DIALS if dial in points and pd.api.types.is_numeric_dtype(points[dial])):
        edge = _edge(kin[dial].dropna(), best[dial])
        # Nothing lies beyond a single pixel, or beyond a single patch.
        if edge and best[dial] != 1 and (dial == "image_size" or best[dial] != best.get("image_size")):
            yield (
                f"{name}: the best {dial}, {best[dial]:g}, is at the edge of its grid (the {edge} tried). "
                "A better one may lie beyond it."
            )
    if best["seeds"] + best["diverged_seeds"] < points["seeds"].max():
        yield (
            f"{name}: {best['label']} has {best['seeds']} of up to {points['seeds'].max()} seeds. If the others went "
            "badly and were dropped, its score is too kind."
        )


def cautions_about_score(table: Table, metric: Metric, lows: dict[str, float]) -> Iterator[str]:
    """Warn where scores mean less than they seem to. `lows` has the lower end of each family's interval."""

    def most(column: str) -> float:
        return float(table.numbers(column).max()) if column in table else np.nan

    if metric.name.startswith("test/"):
        yield from overlap_warnings({column: most(column) for column in ("test/images", LEAKED, SHARED_GROUP)})
    trivial = {
        "test/accuracy": (most("test/majority_share"), "always answering with the majority class"),
        "test/balanced_accuracy": (1 / most("test/classes"), "chance"),
    }
    level, guess = trivial.get(metric.name, (np.nan, ""))
    if weak := [name for name, low in lows.items() if low <= level + 1e-9]:
        is_lopsided = metric.name == "test/accuracy" and level > 1.5 / most("test/classes")
        advice = " Try --metric test/balanced_accuracy." * is_lopsided
        yield f"The score of {listed(weak, 'and')} is not clearly better than {guess} ({level:.1%}).{advice}"


def cautions_about_test_split(sampling: SamplingError, accuracy: float, best: pd.Series) -> Iterator[str]:
    """Warn where the test split is so small that more seeds would not help."""
    if not sampling.images or (sampling.groups or sampling.images) >= _FEW_TEST_IMAGES:
        return
    size = f"{sampling.images} images"
    if sampling.groups:
        groups = "1 group" if sampling.groups == 1 else f"{sampling.groups} groups"
        size = f"{groups} of related images ({sampling.images:,} images)"
    points = 100 * sampling.variance(accuracy, best) ** 0.5
    yield (
        f"The test split has only {size}. Its own standard error, about {points:.1f} points, is in the intervals. "
        "More seeds cannot shrink it."
    )


def cautions_about_use(chosen: list[pd.Series], cost: str) -> Iterator[str]:
    """Warn where the models that fit a limit on their cost in use differ in what it does not hold equal."""
    if cost not in INFERENCE_COSTS.values():
        return
    trained = {best["family"]: best["train_flops"] for best in chosen if best.get("train_flops", 0) > 0}
    if trained and max(trained.values()) > _UNEQUAL * min(trained.values()):
        each = listed((f"{with_unit(flops, 'train_flops')} for {name}" for name, flops in trained.items()), "and")
        yield f"These models were not trained alike: {each}. Hold that fixed with --where."


def cautions_about_study(candidates: Candidates, by: str) -> Iterator[str]:
    """Warn about unequal treatment of the runs, and about choosing on the score that is reported."""
    points, metric = candidates.points, candidates.metric
    if metric.chosen_on == metric.name and points.groupby("family").size().max() > 1:
        yield f"The best runs were chosen on {metric.name} itself, with no separate scores, which flatters them."
    for split in dict.fromkeys(name.partition("/")[0] for name in (metric.name, metric.chosen_on)):
        if varying(points, [f"max_{split}_images"]):
            yield f"The runs differ in max_{split}_images, so they were scored on different images. Give all one value."
    if "model" in points and by == "family":
        homes = points.groupby("model")["family"].unique()
        for model, families in homes[homes.map(len) > 1].items():
            yield f"{model} is listed under the families {listed(families, 'and')}. Check their spelling."
    if "lr" in points:
        rates = points.groupby(["family", "label"])["lr"].nunique().groupby("family").max()
        if rates.nunique() > 1:
            counts = listed((f"{count} for {family}" for family, count in rates.items()), "and")
            yield f"The families were not tuned equally. Learning rates tried: {counts}."
    if by == "family" and (dials := varying(points, DIALS)):
        tried = points.groupby(["family", without_patch(points["label"])])[dials].nunique().max(axis=1)
        if len(fixed := (most := tried.groupby("family").max())[most < 2]) and len(fixed) < len(most):
            yield (
                f"Only one {listed(DIALS)} was tried for {listed(fixed.index, 'and')}, and several for the others. A "
                "cheaper image often wins a small budget, so the verdict may be about the grid."
            )
    for column in varying(points, ["augmentation", "subset_size"]):
        if points.groupby("family")[column].agg(frozenset).nunique() > 1:
            yield f"The families were not given the same {column}. Pass --where {column}=VALUE to hold it fixed."

"""Reasons to distrust a comparison that its intervals do not show."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

from scaling.stats.candidates import DIALS, Candidates, without_patch
from scaling.stats.caution import Caution
from scaling.stats.sampling_error import SamplingError
from scaling.study.damage import DAMAGED
from scaling.study.overlap import LEAKED, SHARED_GROUP, overlap_warnings
from scaling.study.tasks import CLASS_ACCURACY, CLASS_IMAGES
from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import INFERENCE_COSTS, varying, with_unit
from scaling.tables.metric import Metric
from scaling.tables.table import Table

_FEW_TEST_IMAGES, _UNEQUAL = 1000, 1.5
_MOST_NAMED = 10


def from_notes(notes: Iterable[str]) -> list[Caution]:
    """Return what a table's reader had to say."""
    return [Caution("damage" if note.startswith(DAMAGED) else "note", {"text": note}) for note in notes]


def _edge(tried: pd.Series, best: float) -> str | None:
    if tried.nunique() < 2 or pd.isna(best):
        return None
    return "lowest" if best == tried.min() else "highest" if best == tried.max() else None


def cautions_about_choice(family: Candidates, best: pd.Series, cost: str) -> Iterator[Caution]:
    """Warn where a family's chosen candidate lies at the edge of what was tried at its budget."""
    points = family.points
    name = str(best["family"])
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
        yield Caution("edge", {"setting": "learning rate", "value": f"{best['lr']:g}", "side": edge}, name)
    if "params" in points:
        # A patch size changes the count of parameters a little, but is not a size of model.
        shape = varying(rivals, ["model", "width", "depth", "mlp_size", "model_args"])
        sizes = rivals.groupby(shape, dropna=False)["params"].transform("max") if shape else rivals["params"]
        if (shape or not varying(rivals, DIALS)) and (edge := _edge(sizes, sizes[best.name])):
            side = "smallest" if edge == "lowest" else "largest"
            yield Caution("edge", {"setting": "model size", "value": best["label"], "side": side}, name)
    kin = rivals[without_patch(rivals["label"]) == without_patch(pd.Series([best["label"]]))[0]]
    for dial in (dial for dial in DIALS if dial in points and pd.api.types.is_numeric_dtype(points[dial])):
        edge = _edge(kin[dial].dropna(), best[dial])
        # Nothing lies beyond a single pixel, or beyond a single patch.
        if edge and best[dial] != 1 and (dial == "image_size" or best[dial] != best.get("image_size")):
            yield Caution("edge", {"setting": dial, "value": f"{best[dial]:g}", "side": edge}, name)
    if best["seeds"] + best["diverged_seeds"] < points["seeds"].max():
        figures = {"model": best["label"], "seeds": int(best["seeds"]), "most": int(points["seeds"].max())}
        yield Caution("few seeds", figures, name)


def _most(table: Table, column: str) -> float:
    return float(table.numbers(column).max()) if column in table else np.nan


def trivial_score(table: Table, metric: Metric) -> float:
    """Return what a model scores that ignores the images, or NaN where the table does not say."""
    if metric.name == "test/loss" and "loss" in table and (table.rows["loss"] == "softmax").all():
        counts = np.array([_most(table, column) for column in table.rows if column.startswith(CLASS_IMAGES)])
        return float(counts @ np.log(counts.sum() / counts) / counts.sum()) if len(counts) else np.nan
    if metric.name in ("test/balanced_accuracy", "test/f1") or metric.name.startswith(CLASS_ACCURACY):
        return 1 / _most(table, "test/classes")
    return {"test/accuracy": _most(table, "test/majority_share"), "test/auroc": 0.5}.get(metric.name, np.nan)


def cautions_about_score(table: Table, metric: Metric, trivial_families: list[str]) -> Iterator[Caution]:
    """Warn where scores mean less than they seem to."""
    if metric.name.startswith("test/"):
        counts = {column: _most(table, column) for column in ("test/images", LEAKED, SHARED_GROUP)}
        yield from (Caution("overlap", {"text": text}) for text in overlap_warnings(counts))
    if trivial_families:
        level = trivial_score(table, metric)
        is_accuracy = metric.name == "test/accuracy"
        guess = "always answering with the majority class" if is_accuracy else "chance"
        kind = "lopsided" if is_accuracy and level > 1.5 / _most(table, "test/classes") else "trivial"
        yield Caution(kind, {"families": trivial_families, "guess": guess, "level": metric.write(level)})


def never_recognised(images_by_class: Mapping[str, int], family: str) -> Iterator[Caution]:
    """Name the classes of which a model got no image right."""
    if names := list(images_by_class):
        more = [f"{len(names) - _MOST_NAMED:,} more classes"] if len(names) > _MOST_NAMED + 1 else names[_MOST_NAMED:]
        figures = {"classes": names[:_MOST_NAMED] + more, "count": sum(images_by_class.values())}
        yield Caution("unrecognised", figures, family)


def cautions_about_classes(run: pd.Series, family: str) -> Iterator[Caution]:
    """Warn of the classes that one run got wrong in every test image."""
    names = [column.removeprefix(CLASS_ACCURACY) for column in run.index if column.startswith(CLASS_ACCURACY)]
    missed = {name: int(run[CLASS_IMAGES + name]) for name in names if run[CLASS_ACCURACY + name] == 0}
    return never_recognised(missed, family)


def cautions_about_test_split(sampling: SamplingError, accuracy: float, best: pd.Series) -> Iterator[Caution]:
    """Warn where the test split is so small that more seeds would not help."""
    if not sampling.images or (sampling.groups or sampling.images) >= _FEW_TEST_IMAGES or not sampling.in_points:
        return
    size = f"{sampling.images} images"
    if sampling.images < sampling.split_images and sampling.is_of_one_class:
        size += " of that class"
    elif sampling.images < sampling.split_images:
        size = f"{sampling.split_images:,.0f} images, in classes so uneven that this score is as noisy as on {size}"
    if sampling.groups:
        groups = "1 group" if sampling.groups == 1 else f"{sampling.groups} groups"
        size = f"{groups} of related images ({size})"
    yield Caution("small test split", {"size": size, "points": float(100 * sampling.variance(accuracy, best) ** 0.5)})


def cautions_about_use(chosen: list[pd.Series], cost: str) -> Iterator[Caution]:
    """Warn where the models that fit a limit on their cost in use differ in what it does not hold equal."""
    if cost not in INFERENCE_COSTS.values():
        return
    trained = {best["family"]: best["train_flops"] for best in chosen if best.get("train_flops", 0) > 0}
    if trained and max(trained.values()) > _UNEQUAL * min(trained.values()):
        costs = [f"{with_unit(flops, 'train_flops')} for {name}" for name, flops in trained.items()]
        yield Caution("unlike training", {"costs": costs})


def cautions_about_study(candidates: Candidates, by: str) -> Iterator[Caution]:
    """Warn about unequal treatment of the runs, and about choosing on the score that is reported."""
    points = candidates.points
    metric = candidates.metric
    if metric.chosen_on == metric.name and points.groupby("family").size().max() > 1:
        yield Caution("chosen on the score", {"metric": metric.name})
    for split in dict.fromkeys(name.partition("/")[0] for name in (metric.name, metric.chosen_on)):
        if varying(points, [f"max_{split}_images"]):
            yield Caution("unlike images", {"setting": f"max_{split}_images"})
    if "model" in points and by == "family":
        homes = points.groupby("model")["family"].unique()
        for model, families in homes[homes.map(len) > 1].items():
            yield Caution("two families", {"model": str(model), "families": list(map(str, families))})
    if "lr" in points:
        rates = points.groupby(["family", "label"])["lr"].nunique().groupby("family").max()
        if rates.nunique() > 1:
            yield Caution("unequal rates", {"counts": [f"{count} for {family}" for family, count in rates.items()]})
    if by == "family" and (dials := varying(points, DIALS)):
        tried = points.groupby(["family", without_patch(points["label"])])[dials].nunique().max(axis=1)
        most = tried.groupby("family").max()
        if 0 < len(fixed := most[most < 2]) < len(most):
            yield Caution("unequal resolutions", {"families": list(map(str, fixed.index))})
    for column in varying(points, ["augmentation", "subset_size"]):
        if points.groupby("family")[column].agg(frozenset).nunique() > 1:
            yield Caution("unequal setting", {"setting": column})

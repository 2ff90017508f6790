"""Reasons to distrust a comparison that its intervals do not show."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

from scaling.errors import counted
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

# With fewer, an accuracy near 90% has a standard error of about a point or more.
_FEW_TEST_IMAGES = 1000
# Models were trained unequally if one had this many times the FLOPs of another.
_UNEQUAL_TRAINING = 1.5
# The most classes that one warning names.
_MAX_NAMED_CLASSES = 10
# Classes are imbalanced if the largest has this many times an even share.
_IMBALANCED = 1.5


def from_notes(notes: Iterable[str]) -> list[Caution]:
    """Turn the notes that were made while reading a table into cautions."""
    return [Caution("damage" if note.startswith(DAMAGED) else "note", {"text": note}) for note in notes]


def _edge(tried: pd.Series, best: float) -> str | None:
    """Return `lowest` or `highest` if the best value is at that end of several tried."""
    if tried.nunique() < 2 or pd.isna(best):
        return None
    if best == tried.min():
        return "lowest"
    if best == tried.max():
        return "highest"
    return None


def _has_numbers(points: pd.DataFrame, column: str) -> bool:
    return column in points and pd.api.types.is_numeric_dtype(points[column])


def _edge_caution(best: pd.Series, setting: str, value: str, side: str) -> Caution:
    return Caution("edge", {"setting": setting, "value": value, "side": side}, str(best["family"]))


def _rate_at_edge(rivals: pd.DataFrame, best: pd.Series) -> Iterator[Caution]:
    if not _has_numbers(rivals, "lr"):
        return
    if side := _edge(rivals["lr"][rivals["label"] == best["label"]], best["lr"]):
        yield _edge_caution(best, "learning rate", f"{best['lr']:g}", side)


def _size_at_edge(rivals: pd.DataFrame, best: pd.Series) -> Iterator[Caution]:
    if "params" not in rivals:
        return
    # A patch size changes the count of parameters a little, but is not a size of model.
    if shape_columns := varying(rivals, ["model", "width", "depth", "mlp_size", "model_args"]):
        sizes = rivals.groupby(shape_columns, dropna=False)["params"].transform("max")
    elif varying(rivals, DIALS):
        return
    else:
        sizes = rivals["params"]
    if side := _edge(sizes, sizes[best.name]):
        yield _edge_caution(best, "model size", best["label"], "smallest" if side == "lowest" else "largest")


def _resolution_at_edge(rivals: pd.DataFrame, best: pd.Series) -> Iterator[Caution]:
    models = without_patch(rivals["label"])
    same_model = rivals[models == models[best.name]]
    for setting in DIALS:
        if not _has_numbers(rivals, setting):
            continue
        side = _edge(same_model[setting].dropna(), best[setting])
        if not side:
            continue
        # Nothing lies beyond a single pixel, or beyond a single patch.
        is_whole_image = setting != "image_size" and best[setting] == best.get("image_size")
        if best[setting] != 1 and not is_whole_image:
            yield _edge_caution(best, setting, f"{best[setting]:g}", side)


def cautions_about_choice(family: Candidates, best: pd.Series, cost: str) -> Iterator[Caution]:
    """Warn where a family's chosen candidate lies at the edge of what was tried at its budget, or lacks seeds."""
    points = family.points
    rivals = points[(points[cost] / best[cost] - 1).abs() <= SAME_BUDGET]
    # The clock varies between runs of one length, so there the rates go by the budget that was given, if any.
    if cost != "train_seconds":
        yield from _rate_at_edge(rivals, best)
    elif pd.notna(best.get("budget")):
        yield from _rate_at_edge(points[points["budget"] == best["budget"]], best)
    else:
        yield from _rate_at_edge(points, best)
    yield from _size_at_edge(rivals, best)
    yield from _resolution_at_edge(rivals, best)
    if best["seeds"] + best["diverged_seeds"] < points["seeds"].max():
        figures = {"model": best["label"], "seeds": int(best["seeds"]), "most": int(points["seeds"].max())}
        yield Caution("few seeds", figures, str(best["family"]))


def _column_max(table: Table, column: str) -> float:
    return float(table.numbers(column).max()) if column in table else np.nan


def trivial_score(table: Table, metric: Metric) -> float:
    """Return what a model scores that ignores the images, or NaN where the table does not say."""
    if metric.name == "test/loss" and "loss" in table and (table.rows["loss"] == "softmax").all():
        # The best constant answer is the classes' frequencies, and its loss is their entropy.
        counts = np.array([_column_max(table, column) for column in table.rows if column.startswith(CLASS_IMAGES)])
        return float(counts @ np.log(counts.sum() / counts) / counts.sum()) if len(counts) else np.nan
    if metric.name in ("test/balanced_accuracy", "test/f1") or metric.name.startswith(CLASS_ACCURACY):
        return 1 / _column_max(table, "test/classes")
    return {"test/accuracy": _column_max(table, "test/majority_share"), "test/auroc": 0.5}.get(metric.name, np.nan)


def cautions_about_score(table: Table, metric: Metric, trivial_families: list[str]) -> Iterator[Caution]:
    """Warn where scores mean less than they seem to."""
    if metric.name.startswith("test/"):
        counts = {column: _column_max(table, column) for column in ("test/images", LEAKED, SHARED_GROUP)}
        yield from (Caution("overlap", {"text": text}) for text in overlap_warnings(counts))
    if trivial_families:
        level = trivial_score(table, metric)
        is_accuracy = metric.name == "test/accuracy"
        guess = "always answering with the majority class" if is_accuracy else "chance"
        is_imbalanced = is_accuracy and level > _IMBALANCED / _column_max(table, "test/classes")
        kind = "lopsided" if is_imbalanced else "trivial"
        yield Caution(kind, {"families": trivial_families, "guess": guess, "level": metric.write(level)})


def never_recognised(images_by_class: Mapping[str, int], family: str) -> Iterator[Caution]:
    """Name the classes of which a model got no image right."""
    names = list(images_by_class)
    if not names:
        return
    # A single class past the limit is named too, which is no longer than "1 more classes".
    if len(names) > _MAX_NAMED_CLASSES + 1:
        names = [*names[:_MAX_NAMED_CLASSES], f"{len(names) - _MAX_NAMED_CLASSES:,} more classes"]
    yield Caution("unrecognised", {"classes": names, "count": sum(images_by_class.values())}, family)


def cautions_about_classes(run: pd.Series, family: str) -> Iterator[Caution]:
    """Warn of the classes that one run got wrong in every test image."""
    names = [column.removeprefix(CLASS_ACCURACY) for column in run.index if column.startswith(CLASS_ACCURACY)]
    missed = {name: int(run[CLASS_IMAGES + name]) for name in names if run[CLASS_ACCURACY + name] == 0}
    return never_recognised(missed, family)


def cautions_about_test_split(sampling: SamplingError, accuracy: float, best: pd.Series) -> Iterator[Caution]:
    """Warn where the test split is so small that more seeds would not help."""
    if not (sampling.images and sampling.in_points):
        return
    if (sampling.groups or sampling.images) >= _FEW_TEST_IMAGES:
        return
    size = f"{sampling.images} images"
    if sampling.images < sampling.split_images and sampling.is_of_one_class:
        size += " of that class"
    elif sampling.images < sampling.split_images:
        size = f"{sampling.split_images:,.0f} images, in classes so uneven that this score is as noisy as on {size}"
    if sampling.groups:
        groups = counted(sampling.groups, "group")
        size = f"{groups} of related images ({size})"
    yield Caution("small test split", {"size": size, "points": float(100 * sampling.variance(accuracy, best) ** 0.5)})


def cautions_about_use(best_candidates: list[pd.Series], cost: str) -> Iterator[Caution]:
    """Warn where models that are compared by inference cost were trained with very different FLOPs."""
    if cost not in INFERENCE_COSTS.values():
        return
    trained = {best["family"]: best["train_flops"] for best in best_candidates if best.get("train_flops", 0) > 0}
    if trained and max(trained.values()) > _UNEQUAL_TRAINING * min(trained.values()):
        costs = [f"{with_unit(flops, 'train_flops')} for {name}" for name, flops in trained.items()]
        yield Caution("unlike training", {"costs": costs})


def _unequal_rates(points: pd.DataFrame) -> Iterator[Caution]:
    if "lr" not in points:
        return
    rates_per_model = points.groupby(["family", "label"])["lr"].nunique()
    rates_per_family = rates_per_model.groupby("family").max()
    if rates_per_family.nunique() > 1:
        counts = [f"{count} for {family}" for family, count in rates_per_family.items()]
        yield Caution("unequal rates", {"counts": counts})


def _unequal_resolutions(points: pd.DataFrame) -> Iterator[Caution]:
    dials = varying(points, DIALS)
    if not dials:
        return
    resolutions_per_model = points.groupby(["family", without_patch(points["label"])])[dials].nunique().max(axis=1)
    resolutions_per_family = resolutions_per_model.groupby("family").max()
    families_with_one = resolutions_per_family.index[resolutions_per_family < 2]
    if 0 < len(families_with_one) < len(resolutions_per_family):
        yield Caution("unequal resolutions", {"families": list(map(str, families_with_one))})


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
        families_of_model = points.groupby("model")["family"].unique()
        for model, families in families_of_model[families_of_model.map(len) > 1].items():
            yield Caution("two families", {"model": str(model), "families": list(map(str, families))})
    yield from _unequal_rates(points)
    if by == "family":
        yield from _unequal_resolutions(points)
    for column in varying(points, ["augmentation", "subset_size"]):
        if points.groupby("family")[column].agg(frozenset).nunique() > 1:
            yield Caution("unequal setting", {"setting": column})

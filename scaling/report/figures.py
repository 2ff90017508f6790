"""The figures. Each takes its points, from `scaling.report.points`, and returns a matplotlib figure.

A point is a mean over seeds, and its bar runs from the lowest seed to the highest. Published points are hollow.
"""

import re
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from scaling.families import family_name
from scaling.report.canvas import canvas, finish, in_plot_units, log_x, shortened
from scaling.report.style import family_looks, metric_name
from scaling.study.units import format_flops
from scaling.tables.columns import ALL_COSTS

_DASHES = ("-", "--", ":", "-.")


def series(axes: Axes, points: pd.DataFrame, x: str, colour: Any, marker: str, **look: Any) -> Line2D:
    points = points.sort_values(x)
    xs, hollow = points[x].astype(float), points["origin"].iloc[0] == "published"
    look = {"markerfacecolor": "white" if hollow else colour, "markeredgewidth": 0.9} | look
    if "alpha" in look and not hollow:
        # A see-through face shows darker under its edge, and would pass for hollow.
        look |= {"markeredgewidth": 0, "markersize": look["markersize"] + 0.9}
    axes.vlines(xs, points["lowest"], points["highest"], color=colour, linewidth=0.9, alpha=look.get("alpha"))
    return axes.plot(xs, points["value"], color=colour, marker=marker, **look)[0]


def _families(axes: Axes, points: pd.DataFrame, x: str, leading: str) -> list[tuple[Artist, str]]:
    """Join each family's leading points, and show its others faintly."""
    entries: list[tuple[Artist, str]] = []
    looks, overlay = family_looks(points["family"]), points["origin"].nunique() > 1
    for (origin, metric), part in points.groupby(["origin", "metric"]):
        for family, (colour, marker) in looks.items():
            own = part[part["family"] == family]
            if len(others := own[~own[leading]]):
                series(axes, others, x, colour, marker, linestyle="", alpha=0.4, markersize=3)
            if len(own):
                dashes = "--" if overlay and origin == "published" else "-"
                line = series(axes, own[own[leading]], x, colour, marker, linestyle=dashes, zorder=3)
                entries.append((line, family_name(family) + (f", {origin}: {metric_name(metric)}" if overlay else "")))
    log_x(axes, x, points[x])
    return entries


def _models(axes: Axes, points: pd.DataFrame, x: str) -> list[tuple[Artist, str]]:
    """Draw a line for each model, in its family's colour."""
    entries: list[tuple[Artist, str]] = []
    for family, (colour, marker) in family_looks(points["family"]).items():
        models = points[points["family"] == family].groupby("label", sort=False)
        shades = sns.light_palette(colour, len(models) + 2)[:1:-1]
        for place, (label, own) in enumerate(models):
            line = series(axes, own, x, shades[place], marker, linestyle=_DASHES[place % len(_DASHES)])
            entries.append((line, str(label)))
    log_x(axes, x, points[x])
    return entries


def compute_figure(points: pd.DataFrame, cost: str = "train_flops") -> Figure:
    """The paper's Figure 5: the score against compute, with each family's frontier."""
    with canvas() as (figure, axes):
        return finish(
            figure, _families(axes, in_plot_units(points, axes), ALL_COSTS.get(cost, cost), "frontier"), points
        )


def data_figure(points: pd.DataFrame) -> Figure:
    """The paper's Figure 3: the score against the amount of data, for the best model of each family."""
    with canvas() as (figure, axes):
        return finish(figure, _families(axes, in_plot_units(points, axes), "subset_size", "best"), points)


def subset_figure(points: pd.DataFrame) -> Figure:
    """The paper's Figure 4: the score against the amount of data, model by model."""
    with canvas() as (figure, axes):
        entries = _models(axes, in_plot_units(points, axes), "subset_size")
        if "data" in points:
            sizes = points.groupby("data")["subset_size"].first()
            names = [f"{name}\n{size / 1e6:g}M" for name, size in sizes.items()]
            axes.set_xticks(sizes, names)
            axes.set_xlabel("Pre-training data (images)")
            axes.margins(x=0.12)
        return finish(figure, entries, points)


def patch_figure(points: pd.DataFrame) -> Figure:
    """The score against the patch size."""
    with canvas() as (figure, axes):
        entries = _models(axes, in_plot_units(points, axes), "patch_size")
        axes.margins(x=0.15)
        return finish(figure, entries, points)


def isoflop_figure(points: pd.DataFrame) -> Figure:
    """The score against the size of the model, with a line for each family and budget: darker is dearer."""
    with canvas() as (figure, axes):
        shown = in_plot_units(points, axes)
        budget = shown["budget_flops"].map(lambda flops: float(f"{flops:.2g}"))
        budgets = sorted(budget.unique())
        entries: list[tuple[Artist, str]] = []
        for family, (colour, marker) in family_looks(points["family"]).items():
            shades = dict(zip(budgets, sns.light_palette(colour, len(budgets) + 2)[2:], strict=True))
            for flops, own in shown[shown["family"] == family].groupby(budget):
                series(axes, own, "params", shades[flops], marker)
            entries.append((Line2D([], [], color=colour, marker=marker), family_name(family)))
        greys = sns.light_palette("0.1", len(budgets) + 2)[2:]
        entries += [
            (Line2D([], [], color=grey), f"{format_flops(flops)} FLOPs")
            for flops, grey in zip(budgets, greys, strict=True)
        ]
        log_x(axes, "params", points["params"])
        return finish(figure, entries, points)


def curves_figure(points: pd.DataFrame) -> Figure:
    """Validation accuracy during training, for the runs on each frontier. A marker ends each run."""
    with canvas() as (figure, axes):
        shown = in_plot_units(points, axes)
        entries: list[tuple[Artist, str]] = []
        for family, (colour, marker) in family_looks(points["family"]).items():
            for _, run in shown[shown["family"] == family].groupby(["label", "budget_flops"]):
                axes.fill_between(run["train_flops"], run["lowest"], run["highest"], color=colour, alpha=0.12, lw=0)
                axes.plot(run["train_flops"], run["value"], color=colour, marker=marker, markevery=[-1], linewidth=0.9)
            entries.append((Line2D([], [], color=colour, marker=marker), family_name(family)))
        log_x(axes, "train_flops", points["train_flops"])
        return finish(figure, entries, points)


def shape_figure(points: pd.DataFrame) -> Figure:
    """The score against compute, as a ViT grows in depth, in width or in its number of patches."""
    with canvas() as (figure, axes):
        colour, _ = family_looks(["vit"])["vit"]
        lines = zip(in_plot_units(points, axes).groupby("changed"), _DASHES, "oDv", strict=False)
        entries: list[tuple[Artist, str]] = []
        for (key, own), dashes, marker in lines:
            values = ", ".join(f"{value:g}" for value in own.sort_values("train_flops")[key])
            line = series(axes, own, "train_flops", colour, marker, linestyle=dashes)
            entries.append((line, f"{str(key).replace('_', ' ')} {values}"))
        log_x(axes, "train_flops", points["train_flops"])
        return finish(figure, entries, points)


def _shades(points: pd.DataFrame) -> dict[str, Any]:
    """Return a shade of its family's colour for each model."""
    palette: dict[str, Any] = {}
    for family, (colour, _) in family_looks(points["family"]).items():
        labels = points["label"][points["family"] == family].unique()
        palette |= dict(zip(labels, sns.light_palette(colour, len(labels) + 1)[:0:-1], strict=True))
    return palette


def _name_groups(axes: Axes, groups: list[str], label: str) -> None:
    # Only a count of tasks, in brackets, has a line of its own.
    names = ["\n".join(shortened(line, 16) for line in re.split(r"\n(?=\(\d+\)$)", group)) for group in groups]
    crowded = len(names) * max(len(line) for name in names for line in name.split("\n")) > 44
    axes.set_xticks(range(len(names)), names, rotation=30 * crowded, ha="right" if crowded else "center")
    axes.set(xlabel=label, xlim=(-0.5, len(names) - 0.5))
    axes.grid(axis="x", visible=False)


def choice_figure(points: pd.DataFrame, label: str = "Setting") -> Figure:
    """The score for each value of one setting, model by model."""
    with canvas() as (figure, axes):
        shown, groups, palette = in_plot_units(points, axes), list(points["group"].unique()), _shades(points)
        entries: list[tuple[Artist, str]] = []
        for place, (model, colour) in enumerate(palette.items()):
            own = shown[shown["label"] == model]
            own = own.assign(x=own["group"].map(groups.index) + 0.5 * ((place + 0.5) / len(palette) - 0.5))
            marker = family_looks(points["family"])[own["family"].iloc[0]][1]
            entries.append((series(axes, own, "x", colour, marker, linestyle=""), model))
        _name_groups(axes, groups, label)
        return finish(figure, entries, points)


def tasks_figure(points: pd.DataFrame, label: str = "Group (number of tasks)") -> Figure:
    """The paper's Figure 2: transfer accuracy by task or by group of tasks. Published bars are hatched."""
    with canvas() as (figure, axes):
        shown, groups, palette = in_plot_units(points, axes), list(points["group"].unique()), _shades(points)
        entries: list[tuple[Artist, str]] = []
        width, overlay = 0.8 / len(palette), points["origin"].nunique() > 1
        for place, (model, colour) in enumerate(palette.items()):
            own = shown[shown["label"] == model]
            x, published = (
                own["group"].map(groups.index) - 0.4 + (place + 0.5) * width,
                "published" in set(own["origin"]),
            )
            bars = axes.bar(x, own["value"], width, color=colour, edgecolor="white", hatch="////" * published)
            axes.vlines(x, own["lowest"], own["highest"], color="0.15", linewidth=0.8)
            entries.append((bars[0], model + ", published" * (overlay and published)))
        _name_groups(axes, groups, label)
        axes.set(ylabel="Accuracy (%)", ylim=(0, 100))
        return finish(figure, entries, points)

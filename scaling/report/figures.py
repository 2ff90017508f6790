"""The figures. Each takes its points, from `scaling.report.points`, and returns a matplotlib figure.

A point is a mean over seeds, and its bar runs from the lowest seed to the highest. Published points are hollow.
"""

from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from scaling.report.canvas import canvas, finish, in_plot_units, log_x
from scaling.report.style import family_looks, family_name, metric_name
from scaling.study.units import format_flops

_DASHES = ("-", "--", ":", "-.")


def _series(axes: Axes, points: pd.DataFrame, x: str, colour: Any, marker: str, **look: Any) -> Line2D:
    points = points.sort_values(x)
    xs, hollow = points[x].astype(float), points["origin"].iloc[0] == "published"
    look = {"markerfacecolor": "white" if hollow else colour, "markeredgewidth": 0.9} | look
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
                _series(axes, others, x, colour, marker, linestyle="", alpha=0.4, markersize=3)
            if len(own):
                dashes = "--" if overlay and origin == "published" else "-"
                line = _series(axes, own[own[leading]], x, colour, marker, linestyle=dashes, zorder=3)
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
            line = _series(axes, own, x, shades[place], marker, linestyle=_DASHES[place % len(_DASHES)])
            entries.append((line, str(label)))
    log_x(axes, x, points[x])
    return entries


def compute_figure(points: pd.DataFrame, cost: str = "train_flops") -> Figure:
    """The paper's Figure 5: the score against compute, with each family's frontier."""
    with canvas() as (figure, axes):
        return finish(figure, _families(axes, in_plot_units(points, axes), cost, "frontier"), points)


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
                _series(axes, own, "params", shades[flops], marker)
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


def tasks_figure(points: pd.DataFrame) -> Figure:
    """The paper's Figure 2: mean transfer accuracy over all tasks and over each group. Published bars are hatched."""
    with canvas() as (figure, axes):
        groups = points["group"].str.capitalize() + "\n(" + points["tasks"].astype(str) + ")"
        models, looks = points.drop_duplicates("label"), family_looks(points["family"])
        palette = {}
        for family, own in models.groupby("family"):
            palette |= dict(zip(own["label"], sns.light_palette(looks[family][0], len(own) + 1)[:0:-1], strict=True))
        sns.barplot(
            x=groups, y=100 * points["value"], hue=points["label"], hue_order=list(models["label"]),
            palette=palette, saturation=1, errorbar=None, legend=False, ax=axes,
        )  # fmt: skip
        entries: list[tuple[Artist, str]] = []
        for bars, model in zip(list(axes.containers), models.itertuples(), strict=True):
            hatch = "////" if model.origin == "published" else ""
            for bar in bars:
                bar.set_hatch(hatch)
            axes.bar_label(bars, fmt="%.1f", fontsize=5.5, rotation=90, padding=2)  # type: ignore[arg-type]
            overlaid = model.origin == "published" and points["origin"].nunique() > 1
            patch = Patch(facecolor=palette[model.label], edgecolor="white", hatch=hatch)
            entries.append((patch, model.label + (", published" if overlaid else "")))
        axes.set(xlabel="Group (number of tasks)", ylabel="Mean accuracy (%)", ylim=(0, 108))
        axes.grid(axis="x", visible=False)
        return finish(figure, entries, points)

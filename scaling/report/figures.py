"""The figures. Each takes its points, from `scaling.report.points`, and returns a matplotlib figure.

A point is a mean over seeds, and its bar runs from the lowest seed to the highest. Published points are hollow.
"""

import re
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from scaling.families import family_name
from scaling.report.canvas import Entries, canvas, dodge, finish, in_plot_units, log_x, shades, shortened
from scaling.report.style import family_looks, metric_name
from scaling.tables.columns import ALL_COSTS

_DASHES = ("-", "--", ":", "-.")
_EDGE_WIDTH = 0.9
# Tick labels are slanted if they would take more characters than this across the axis.
_MOST_LEVEL_CHARACTERS = 44


def draw_series(axes: Axes, points: pd.DataFrame, x: str, colour: Any, marker: str, **style: Any) -> Line2D:
    """Draw points as one line, with a bar over each point's seeds. `style` goes to `Axes.plot`."""
    points = points.sort_values(x)
    xs = points[x].astype(float)
    hollow = points["origin"].iloc[0] == "published"
    style = {"markerfacecolor": "white" if hollow else colour, "markeredgewidth": _EDGE_WIDTH} | style
    if "alpha" in style and not hollow:
        # A see-through marker is darker where its edge overlaps its face, and would pass for hollow. So it has no edge.
        style |= {"markeredgewidth": 0, "markersize": style["markersize"] + _EDGE_WIDTH}
    axes.vlines(xs, points["lowest"], points["highest"], color=colour, linewidth=0.9, alpha=style.get("alpha"))
    return axes.plot(xs, points["value"], color=colour, marker=marker, **style)[0]


def _draw_families(axes: Axes, points: pd.DataFrame, x: str, leading: str) -> Entries:
    """Join each family's points that are true in the column `leading`, and show its others faintly."""
    entries: Entries = []
    looks = family_looks(points["family"])
    overlay = points["origin"].nunique() > 1
    for (origin, metric), part in points.groupby(["origin", "metric"]):
        for family, (colour, marker) in looks.items():
            family_points = part[part["family"] == family]
            if family_points.empty:
                continue
            is_leading = family_points[leading]
            if not is_leading.all():
                draw_series(axes, family_points[~is_leading], x, colour, marker, linestyle="", alpha=0.4, markersize=3)
            dashes = "--" if overlay and origin == "published" else "-"
            line = draw_series(axes, family_points[is_leading], x, colour, marker, linestyle=dashes, zorder=3)
            label = family_name(family)
            if overlay:
                label += f", {origin}: {metric_name(metric)}"
            entries.append((line, label))
    log_x(axes, x, points[x])
    return entries


def _draw_models(axes: Axes, points: pd.DataFrame, x: str) -> Entries:
    """Draw a line for each model, in its family's colour."""
    entries: Entries = []
    for family, (colour, marker) in family_looks(points["family"]).items():
        models = points[points["family"] == family].groupby("label", sort=False)
        # The palest shade is too faint for a thin line.
        palette = shades(colour, len(models) + 1)
        for index, (label, model_points) in enumerate(models):
            line = draw_series(axes, model_points, x, palette[index], marker, linestyle=_DASHES[index % len(_DASHES)])
            entries.append((line, str(label)))
    log_x(axes, x, points[x])
    return entries


def compute_figure(points: pd.DataFrame, cost: str = "train_flops") -> Figure:
    """The paper's Figure 5: the score against compute, with each family's frontier."""
    with canvas() as (figure, axes):
        entries = _draw_families(axes, in_plot_units(points, axes), ALL_COSTS.get(cost, cost), "frontier")
        return finish(figure, entries, points)


def data_figure(points: pd.DataFrame) -> Figure:
    """The paper's Figure 3: the score against the amount of data, for the best model of each family."""
    with canvas() as (figure, axes):
        entries = _draw_families(axes, in_plot_units(points, axes), "subset_size", "best")
        return finish(figure, entries, points)


def subset_figure(points: pd.DataFrame) -> Figure:
    """The paper's Figure 4: the score against the amount of data, model by model."""
    with canvas() as (figure, axes):
        entries = _draw_models(axes, in_plot_units(points, axes), "subset_size")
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
        entries = _draw_models(axes, in_plot_units(points, axes), "patch_size")
        axes.margins(x=0.15)
        return finish(figure, entries, points)


def curves_figure(points: pd.DataFrame) -> Figure:
    """Validation accuracy during training, for the runs on each frontier. A marker ends each run."""
    with canvas() as (figure, axes):
        plotted = in_plot_units(points, axes)
        entries: Entries = []
        for family, (colour, marker) in family_looks(points["family"]).items():
            for _, run in plotted[plotted["family"] == family].groupby(["label", "budget_flops"]):
                axes.fill_between(run["train_flops"], run["lowest"], run["highest"], color=colour, alpha=0.12, lw=0)
                axes.plot(run["train_flops"], run["value"], color=colour, marker=marker, markevery=[-1], linewidth=0.9)
            entries.append((Line2D([], [], color=colour, marker=marker), family_name(family)))
        log_x(axes, "train_flops", points["train_flops"])
        return finish(figure, entries, points)


def shape_figure(points: pd.DataFrame) -> Figure:
    """The score against compute, as a ViT grows in depth, in width or in its number of patches."""
    with canvas() as (figure, axes):
        colour, _ = family_looks(["vit"])["vit"]
        markers = ("o", "D", "v")
        lines = zip(in_plot_units(points, axes).groupby("changed"), _DASHES, markers, strict=False)
        entries: Entries = []
        for (key, line_points), dashes, marker in lines:
            values = ", ".join(f"{value:g}" for value in line_points.sort_values("train_flops")[key])
            line = draw_series(axes, line_points, "train_flops", colour, marker, linestyle=dashes)
            entries.append((line, f"{str(key).replace('_', ' ')} {values}"))
        log_x(axes, "train_flops", points["train_flops"])
        return finish(figure, entries, points)


def _model_colours(points: pd.DataFrame) -> dict[str, Any]:
    """Return a shade of its family's colour for each model."""
    palette: dict[str, Any] = {}
    for family, (colour, _) in family_looks(points["family"]).items():
        labels = points["label"][points["family"] == family].unique()
        palette |= dict(zip(labels, shades(colour, len(labels)), strict=True))
    return palette


def _name_groups(axes: Axes, groups: list[str], label: str) -> None:
    # A name is one line, except that a final count of tasks, such as "(7)", keeps a line of its own.
    lines = [re.split(r"\n(?=\(\d+\)$)", group) for group in groups]
    names = ["\n".join(shortened(line, 16) for line in group_lines) for group_lines in lines]
    longest_line = max(len(line) for name in names for line in name.split("\n"))
    crowded = len(names) * longest_line > _MOST_LEVEL_CHARACTERS
    axes.set_xticks(range(len(names)), names, rotation=30 if crowded else 0, ha="right" if crowded else "center")
    axes.set(xlabel=label, xlim=(-0.5, len(names) - 0.5))
    axes.grid(axis="x", visible=False)


def choice_figure(points: pd.DataFrame, label: str = "Setting") -> Figure:
    """The score for each value of one setting, model by model."""
    with canvas() as (figure, axes):
        plotted = in_plot_units(points, axes)
        groups = list(points["group"].unique())
        looks = family_looks(points["family"])
        colours = _model_colours(points)
        entries: Entries = []
        for index, (model, colour) in enumerate(colours.items()):
            model_points = plotted[plotted["label"] == model]
            x = model_points["group"].map(groups.index) + dodge(index, len(colours), width=0.5)
            _, marker = looks[model_points["family"].iloc[0]]
            line = draw_series(axes, model_points.assign(x=x), "x", colour, marker, linestyle="")
            entries.append((line, model))
        _name_groups(axes, groups, label)
        return finish(figure, entries, points)


def tasks_figure(points: pd.DataFrame, label: str = "Group (number of tasks)") -> Figure:
    """The paper's Figure 2: transfer accuracy by task or by group of tasks. Published bars are hatched."""
    with canvas() as (figure, axes):
        plotted = in_plot_units(points, axes)
        groups = list(points["group"].unique())
        colours = _model_colours(points)
        overlay = points["origin"].nunique() > 1
        group_width = 0.8
        bar_width = group_width / len(colours)
        entries: Entries = []
        for index, (model, colour) in enumerate(colours.items()):
            model_points = plotted[plotted["label"] == model]
            x = model_points["group"].map(groups.index) + dodge(index, len(colours), group_width)
            published = "published" in set(model_points["origin"])
            hatch = "////" if published else ""
            bars = axes.bar(x, model_points["value"], bar_width, color=colour, edgecolor="white", hatch=hatch)
            axes.vlines(x, model_points["lowest"], model_points["highest"], color="0.15", linewidth=0.8)
            entries.append((bars[0], f"{model}, published" if overlay and published else model))
        _name_groups(axes, groups, label)
        axes.set(ylabel="Accuracy (%)", ylim=(0, 100))
        return finish(figure, entries, points)

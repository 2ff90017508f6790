"""The figures that judge a study. Each takes its points, from `scaling.report.study_points`."""

from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from scaling.families import family_name
from scaling.printing import evenly
from scaling.report.canvas import (
    COLUMN_INCHES,
    PAGE_INCHES,
    Entries,
    axis_name,
    canvas,
    dodge,
    finish,
    in_plot_units,
    label_once,
    log_x,
    log_y,
    panels,
    require_points,
    shortened,
)
from scaling.report.figures import draw_series
from scaling.report.style import Look, family_looks
from scaling.stats.decision import WINNER, WITHIN_TOLERANCE
from scaling.stats.isoflop import PEAK
from scaling.study.units import format_count
from scaling.tables.budgets import budget_indices, nominal_budget
from scaling.tables.columns import ALL_COSTS, with_unit, written

# A ring marks a curve's best point, a square one with no value tried beyond it, and a star an IsoFLOP optimum.
_RING: dict[str, Any] = {"marker": "o", "markersize": 8, "markerfacecolor": "none", "color": "0.1", "linestyle": ""}
_EDGE: dict[str, Any] = _RING | {"marker": "s", "markersize": 9, "color": "#CC0000", "markeredgewidth": 1.3}
_STAR: dict[str, Any] = {"marker": "*", "markersize": 8, "color": "0.1", "linestyle": "", "markeredgewidth": 0.6}
# The labels that fit across a panel, and in its legend.
_MOST_TICKS = 8
_MOST_NAMED_BUDGETS = 8
# More values than this are a random search, whose points differ in other settings too, so no line joins them.
_MOST_JOINED = 15
# The largest budget has a family's full colour, a darkness of 1. The smallest is paler by up to this.
_DARKNESS_RANGE = 0.7
# A setting gets a log axis if its highest value is this many times its lowest.
_LOG_AXIS_RATIO = 4


def _looks(points: pd.DataFrame) -> dict[str, Look]:
    require_points(points)
    return family_looks(points["family"])


def _budget_shades(costs: pd.Series, column: str) -> tuple[pd.Series, Entries]:
    """Return how dark each point's budget is, from 0 to 1, and a legend of greys."""
    if costs.isna().all():
        return pd.Series(1.0, costs.index), []
    index = pd.Series(budget_indices(costs.to_numpy(float)), costs.index)
    darkness = 1 - _DARKNESS_RANGE * (index.max() - index) / max(2, index.max())
    budgets = pd.DataFrame({"cost": costs, "darkness": darkness}).groupby(index).max()
    in_legend = budgets.iloc[evenly(len(budgets), _MOST_NAMED_BUDGETS)]
    entries: Entries = [
        (Line2D([], [], color=_shade("0.1", level)), with_unit(nominal_budget(cost), column))
        for cost, level in in_legend.to_numpy()
    ]
    return darkness, entries


def _shade(colour: str, darkness: float) -> Any:
    return sns.light_palette(colour, as_cmap=True)(float(darkness))


def _setting_axis(axes: Axes, key: str, values: pd.Series, groups: list[str] | None) -> None:
    axes.set_xlabel(axis_name(key))
    axes.margins(x=0.1, y=0.1)
    if groups:
        axes.set_xticks(range(len(groups)), [shortened(group, 12) for group in groups], rotation=35, ha="right")
        axes.set_xlim(-0.5, len(groups) - 0.5)
        return
    distinct = np.unique(values.to_numpy(float))
    positive = distinct[distinct > 0]
    if len(positive) > 1 and distinct[0] >= 0 and positive[-1] >= _LOG_AXIS_RATIO * positive[0]:
        if distinct[0] == 0:
            # A symlog axis has room for a value of 0, such as no weight decay.
            axes.set_xscale("symlog", linthresh=positive[0], linscale=0.5)
        else:
            axes.set_xscale("log")
            # An axis of under two decades gets two ticks in each.
            if positive[-1] < 100 * positive[0]:
                axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    if len(distinct) <= _MOST_TICKS:
        axes.set_xticks(distinct)
        axes.minorticks_off()
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}".replace("e-0", "e-")))


def setting_figure(points: pd.DataFrame) -> Figure:
    """The score against a setting, such as the rate: a panel for each family, and a line for each budget."""
    looks = _looks(points)
    key = points["setting"].iloc[0]
    values = points["setting_value"]
    is_ordered = pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values)
    groups = None if is_ordered else sorted(set(map(str, values)))
    darkness, entries = _budget_shades(points["budget_cost"], points["cost"].iloc[0])
    with panels(list(map(family_name, looks))) as (figure, grid):
        x = values.map(str).map(groups.index) if groups else values
        plotted = in_plot_units(points, grid[0]).assign(x=x)
        best_inside = plotted[plotted["best"] & ~plotted["at_edge"]]
        best_at_edge = plotted[plotted["at_edge"]]
        for axes, (family, (colour, marker)) in zip(grid, looks.items(), strict=True):
            for level, curve in plotted[plotted["family"] == family].groupby(darkness):
                linestyle = "" if groups or len(curve) > _MOST_JOINED else "-"
                draw_series(axes, curve, "x", _shade(colour, level), marker, markersize=3, linestyle=linestyle)
            for style, best in ((_RING, best_inside), (_EDGE, best_at_edge)):
                marked = best[best["family"] == family]
                axes.plot(marked["x"].astype(float), marked["value"], zorder=4, **style)
            _setting_axis(axes, key, values, groups)
        label_once(figure)
        if len(best_inside):
            entries.append((Line2D([], [], **_RING), "Best"))
        if len(best_at_edge):
            entries.append((Line2D([], [], **_EDGE), "Best, at the edge"))
        return finish(figure, entries, points)


def law_figure(points: pd.DataFrame) -> Figure:
    """Each family's law with its band, over its points. The extrapolated part is dashed, on grey."""
    looks = _looks(points)
    cost = points["cost"].iloc[0]
    with panels(list(map(family_name, looks))) as (figure, grid):
        plotted = in_plot_units(points, grid[0])
        for axes, (family, (colour, marker)) in zip(grid, looks.items(), strict=True):
            by_kind = dict(list(plotted[plotted["family"] == family].groupby("kind")))
            axes.axvspan(*by_kind["extrapolated"][cost].agg(["min", "max"]), color="0.93", zorder=0, linewidth=0)
            for kind, dashes in (("fitted", "-"), ("extrapolated", "--")):
                law = by_kind[kind]
                axes.fill_between(law[cost], law["lowest"], law["highest"], color=colour, alpha=0.2, linewidth=0)
                axes.plot(law[cost], law["value"], color=colour, linestyle=dashes)
            draw_series(axes, by_kind["measured"], cost, colour, marker, linestyle="", zorder=4)
            log_x(axes, cost, plotted[cost])
            axes.set_xlim(plotted[cost].min() / 1.3, plotted[cost].max())
        # A wide band would flatten the points, so the y axis ends at most a third of their range beyond them.
        low = plotted["value"].min()
        high = plotted["value"].max()
        bottom, top = grid[0].get_ylim()
        if high > low:
            margin = (high - low) / 3
            grid[0].set_ylim(max(bottom, low - margin), min(top, high + margin))
        label_once(figure)
        entries: Entries = [
            (Line2D([], [], color="0.2"), "Law"),
            (Line2D([], [], color="0.2", ls="--"), "Extrapolated"),
        ]
        if points["lowest"][points["kind"] != "measured"].notna().any():
            entries.append((Patch(color="0.2", alpha=0.2, lw=0), "90% interval"))
        return finish(figure, entries, points)


def _draw_tile(axes: Axes, x: int, y: int, face: Any, hatch: str = "") -> None:
    corner = (x - 0.5, y - 0.5)
    axes.add_patch(Rectangle(corner, 1, 1, facecolor=face, edgecolor="0.85", hatch=hatch, lw=0))
    axes.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="white", linewidth=1.5))


def _draw_cell(axes: Axes, cell: Any, x: int, y: int, looks: dict[str, Look]) -> None:
    """Draw a decided cell's leader and its lead, or an undecided cell's contenders."""
    if cell.verdict in (WINNER, WITHIN_TOLERANCE):
        is_won = cell.verdict == WINNER
        colour, marker = looks[cell.leader]
        _draw_tile(axes, x, y, _shade(colour, darkness=0.35 if is_won else 0.12))
        axes.plot(x, y + 0.16, color=colour, marker=marker, markersize=5)
        lead = f"+{100 * cell.lead:.1f}" if cell.in_points else f"{cell.lead:.2g}"
        axes.text(x, y - 0.2, lead if is_won else f"({lead})", ha="center", va="center", fontsize=7)
        return
    _draw_tile(axes, x, y, "white", hatch="////")
    contenders = cell.contenders.split("\n")
    for index, family in enumerate(contenders):
        colour, marker = looks[family]
        offset = dodge(index, len(contenders), width=min(0.25 * len(contenders), 0.8))
        axes.plot(x + offset, y, color=colour, marker=marker, markersize=5 if len(contenders) < 5 else 3.5)


def winner_figure(points: pd.DataFrame) -> Figure:
    """The winner at each budget and amount of data, with its lead. An undecided cell shows who is not ruled out."""
    require_points(points)
    looks = family_looks(points["contenders"].str.split("\n").explode())
    column = ALL_COSTS[points["cost"].iloc[0]]
    sizes = points["subset_size"].astype(float).fillna(0)
    subsets = sorted(sizes.unique())
    budgets = sorted(points["budget"].unique())
    # Six cells fit across a figure of one column, or three if each must hold the markers of more than four families.
    cells_across = 3 if len(looks) > 4 else 6
    width = COLUMN_INCHES if len(budgets) <= cells_across else PAGE_INCHES
    x_axis_inches = 0.85
    row_inches = 0.42
    with canvas(x_axis_inches + row_inches * max(1.5, len(subsets)), width) as (figure, axes):
        for cell, size in zip(points.itertuples(), sizes, strict=True):
            _draw_cell(axes, cell, budgets.index(cell.budget), subsets.index(size), looks)
        axes.set_xticks(range(len(budgets)), [written(budget, column) for budget in budgets])
        axes.set_yticks(range(len(subsets)), [format_count(size) if size else "all" for size in subsets])
        axes.set(xlim=(-0.5, len(budgets) - 0.5), ylim=(-0.5, len(subsets) - 0.5), xlabel=axis_name(column))
        axes.set_ylabel("Training set\n(images)")
        axes.grid(visible=False)
        entries: Entries = [
            (Line2D([], [], color=colour, marker=marker, ls=""), family_name(name))
            for name, (colour, marker) in looks.items()
        ]
        if (points["verdict"] == WITHIN_TOLERANCE).any():
            entries.append((Patch(facecolor="0.92", edgecolor="0.7"), "(Within tolerance)"))
        if not points["verdict"].isin([WINNER, WITHIN_TOLERANCE]).all():
            entries.append((Patch(facecolor="white", edgecolor="0.7", hatch="////"), "Undecided"))
        return finish(figure, entries, points)


def isoflop_panels_figure(points: pd.DataFrame) -> Figure:
    """The score against the size of the model, with a panel for each family, and a star at each budget's optimum."""
    looks = _looks(points)
    darkness, entries = _budget_shades(points["budget_flops"], "train_flops")
    with panels(list(map(family_name, looks))) as (figure, grid):
        plotted = in_plot_units(points, grid[0])
        for axes, (family, (colour, marker)) in zip(grid, looks.items(), strict=True):
            family_points = plotted[plotted["family"] == family]
            measured = family_points[family_points["kind"] == "measured"]
            optima = family_points[family_points["kind"] == "optimum"]
            for level, curve in measured.groupby(darkness):
                draw_series(axes, curve, "params", _shade(colour, level), marker, markersize=3)
            for is_peak, stars in optima.groupby(optima["status"] == PEAK):
                axes.plot(stars["params"], stars["value"], mfc="0.1" if is_peak else "none", zorder=4, **_STAR)
            log_x(axes, "params", measured["params"])
            axes.margins(x=0.1, y=0.08)
        label_once(figure)
        has_peak = points["status"].dropna() == PEAK
        if has_peak.any():
            entries.append((Line2D([], [], **_STAR), "Optimum"))
        if not has_peak.all():
            entries.append((Line2D([], [], mfc="none", **_STAR), "No peak in range"))
        return finish(figure, entries, points)


def best_size_figure(points: pd.DataFrame) -> Figure:
    """Each family's best size against compute. A hollow point is only the best of the sizes that were tried."""
    looks = _looks(points)
    optima = points[points["kind"] == "optimum"].sort_values("budget_flops")
    entries: Entries = []
    with canvas() as (figure, axes):
        for family, (colour, marker) in looks.items():
            best = optima[optima["family"] == family]
            axes.plot(best["budget_flops"], best["params"], color=colour, marker=marker, mfc="white", linestyle="")
            peaks = best[best["status"] == PEAK]
            axes.plot(peaks["budget_flops"], peaks["params"], color=colour, marker=marker)
            axes.vlines(peaks["budget_flops"], peaks["params_low"], peaks["params_high"], color=colour, lw=0.9)
            entries.append((Line2D([], [], color=colour, marker=marker), family_name(family)))
        log_x(axes, "train_flops", optima["budget_flops"])
        log_y(axes, "Best size (parameters)", optima[["params", "params_low", "params_high"]].stack().dropna())
        if (optima["status"] != PEAK).any():
            entries.append((Line2D([], [], color="0.2", marker="o", mfc="white", linestyle=""), "No peak in range"))
        return finish(figure, entries, points)


def class_figure(points: pd.DataFrame) -> Figure:
    """Test accuracy class by class, from the hardest down."""
    looks = _looks(points)
    classes = list(points["group"].unique())
    entries: Entries = []
    x_axis_inches = 0.7
    row_inches = max(0.2, 0.05 * len(looks))
    with canvas(x_axis_inches + len(classes) * row_inches) as (figure, axes):
        plotted = in_plot_units(points, axes)
        for index, (family, (colour, marker)) in enumerate(looks.items()):
            family_points = plotted[plotted["family"] == family]
            y = family_points["group"].map(classes.index) + dodge(index, len(looks), width=0.7)
            axes.hlines(y, family_points["lowest"], family_points["highest"], color=colour, linewidth=0.9)
            (dots,) = axes.plot(family_points["value"], y, color=colour, marker=marker, ls="", ms=3)
            entries.append((dots, family_name(family)))
        axes.set(xlabel=axes.get_ylabel(), ylabel="", ylim=(len(classes) - 0.5, -0.5))
        axes.set_yticks(range(len(classes)), [shortened(name, 18) for name in classes])
        return finish(figure, entries, points)

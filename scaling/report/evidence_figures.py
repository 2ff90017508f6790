"""The figures of a search's own evidence. Each takes its points, from `scaling.report.evidence`."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from scaling.families import family_name
from scaling.report.canvas import Entries, finish, in_plot_units, label_once, panels, shortened
from scaling.report.style import family_looks
from scaling.tables.metric import metric_kind

# The effects' panels are this much taller than other figures', and this many labels fit down one.
_HEIGHT_FACTOR = 1.2
_MOST_SETTINGS = 12


def tuning_figure(points: pd.DataFrame) -> Figure:
    """The best score so far against the tuning spent: a panel for each budget, and a line for each family."""
    looks = family_looks(points["family"])
    budgets = list(points["budget"].unique())
    with panels(budgets, share_y=False) as (figure, grid):
        plotted = in_plot_units(points, grid[0])
        for axes, budget in zip(grid, budgets, strict=True):
            for family, line in plotted[plotted["budget"] == budget].groupby("family"):
                colour, marker = looks[family]
                face = colour if line["tuned"].iloc[0] else "white"
                axes.step(
                    line["runs"], line["value"], where="post", color=colour, marker=marker, markevery=[-1], mfc=face
                )
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            axes.set_xlabel("Tuning spent (runs)")
        label_once(figure)
        entries: Entries = [
            (Line2D([], [], color=colour, marker=marker), family_name(family))
            for family, (colour, marker) in looks.items()
        ]
        if not points["tuned"].all():
            entries.append((Line2D([], [], color="0.2", marker="o", mfc="white", linestyle=""), "Not tuned"))
        return finish(figure, entries, points)


def effects_figure(points: pd.DataFrame) -> Figure:
    """The change in the score for each setting, from the largest down, with a panel for each family."""
    looks = family_looks(points["family"])
    in_points = metric_kind(points["metric"].iloc[0]) != "loss"
    if in_points:
        points = points.assign(change=100 * points["change"], noise=100 * points["noise"])
    with panels(list(map(family_name, looks)), share_y=False, most_across=2) as (figure, grid):
        for axes, (family, (colour, marker)) in zip(grid, looks.items(), strict=True):
            pairs = points[points["family"] == family]
            means = pairs.groupby("label")["change"].mean()
            means = means.sort_values(key=abs, ascending=False)[:_MOST_SETTINGS]
            pairs = pairs[pairs["label"].isin(means.index)]
            # Noise alone leaves 90% of pairs within this distance of 0.
            band = ndtri(0.95) * pairs["noise"].max()
            axes.axvspan(-band, band, color="0.9", linewidth=0, zorder=0)
            axes.axvline(0, color="0.5", linewidth=0.6)
            rows = means.index.get_indexer(pairs["label"])
            axes.plot(pairs["change"], rows, color=colour, marker=marker, linestyle="", alpha=0.35, ms=3, mew=0)
            axes.plot(means, range(len(means)), color=colour, marker=marker, linestyle="")
            axes.set_yticks(range(len(means)), [shortened(label, 26) for label in means.index])
            axes.set_ylim(_MOST_SETTINGS - 0.5, -0.7)
            axes.set_xlabel("Change in the score (points)" if in_points else "Change in the loss")
            if axes is not grid[0]:
                axes.sharex(grid[0])
        grid[0].autoscale(axis="x")
        figure.set_figheight(_HEIGHT_FACTOR * figure.get_figheight())
        return finish(figure, [(Patch(color="0.9"), "Noise of one pair")], points)

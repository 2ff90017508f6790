"""What all figures share: their size, type, axes and legend."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from scaling.errors import InputError
from scaling.printing import one_line
from scaling.report.style import metric_name
from scaling.study.units import format_count
from scaling.tables.budgets import SAME_BUDGET
from scaling.tables.columns import written
from scaling.tables.metric import metric_kind

# A legend's handles, each with its label.
Entries = list[tuple[Artist, str]]
# The widths of one column and of both, in a two-column paper.
COLUMN_INCHES = 3.25
PAGE_INCHES = 6.75
# How many characters fit across the page in the panels' titles, and in their x labels.
_TITLE_CHARACTERS = 72
_X_LABEL_CHARACTERS = 88
_PANEL_ROW_INCHES = 1.75
_LEGEND_LINE_INCHES = 0.15
# An axis has a tick at each value if there are at most this many, and if they are well apart.
_MOST_VALUE_TICKS = 6
# A longer legend would crowd out the figure.
_MOST_LEGEND_ENTRIES = 18
# Values closer than this share of their size differ only by rounding: float32 holds seven digits, and a mean fewer.
_ROUNDING = 1e-5
_AXIS_NAMES = {
    "train_flops": "Training compute (FLOPs)",
    "train_seconds": "Training time (seconds)",
    "images_seen": "Images seen in training",
    "subset_size": "Training set (images)",
    "params": "Model size (parameters)",
    "inference_flops": "Inference compute (FLOPs an image)",
    "latency_seconds": "Latency (an image)",
    "image_size": "Input size (pixels)",
    "lr": "Learning rate (peak)",
    "stem_stride": "Stem stride (pixels)",
    "patch_size": "Patch size (pixels)",
}
_RC_PARAMS = {
    **sns.axes_style("ticks"),
    "font.sans-serif": ["DejaVu Sans"],
    "font.size": 8,
    "axes.labelsize": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "legend.fontsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "0.92",
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "axes.formatter.useoffset": False,
    # A run named "$x$" is a name, not a formula.
    "text.parse_math": False,
    # Type 42 fonts are the kind that conferences accept.
    "pdf.fonttype": 42,
}
# A log axis that spans more decades than a key has ticks at these multiples of each power of ten.
_X_TICKS = {2.5: (1,), 1.5: (1, 3), 0.6: (1, 2, 5), -math.inf: (1, 1.5, 2, 3, 4, 6, 8)}
_Y_TICKS = {2.5: (1,), 0.7: (1, 2, 5), -math.inf: (1, 1.5, 2, 3, 4, 6, 8)}
# How many columns a grid of so many panels has. Any other number of panels gets four.
_PANELS_ACROSS = {1: 1, 2: 2, 3: 3, 4: 2, 5: 3, 6: 3, 9: 3}


@contextmanager
def canvas(height_inches: float = 2.4, width_inches: float = COLUMN_INCHES) -> Iterator[tuple[Figure, Axes]]:
    """Yield a figure, by default one column wide, and its axes, in the project's look."""
    with mpl.rc_context(_RC_PARAMS):
        figure = Figure(figsize=(width_inches, height_inches), layout="constrained")
        yield figure, figure.add_subplot()


@contextmanager
def panels(titles: Sequence[str], *, share_y: bool = True, most_across: int = 4) -> Iterator[tuple[Figure, list[Axes]]]:
    """Yield a figure with axes for each title. Several take two columns of a paper."""
    count = max(1, len(titles))
    across = min(_PANELS_ACROSS.get(count, 4), most_across)
    down = math.ceil(count / across)
    with mpl.rc_context(_RC_PARAMS):
        width = COLUMN_INCHES if count == 1 else PAGE_INCHES
        figure = Figure(figsize=(width, 0.5 + _PANEL_ROW_INCHES * down), layout="constrained")
        grid = figure.subplots(down, across, sharey=share_y, squeeze=False).ravel().tolist()
        for spare in grid[count:]:
            spare.remove()
        for axes, title in zip(grid, titles, strict=False):
            axes.set_title(shortened(title, _TITLE_CHARACTERS // max(2, across)), loc="left")
        yield figure, grid[:count]


def label_once(figure: Figure) -> None:
    """Label a grid of panels with one y label for the figure, and an x label under the lowest panels only."""
    if len(figure.axes) == 1:
        return
    first = figure.axes[0]
    figure.supylabel(first.get_ylabel(), fontsize=8)
    across = first.get_subplotspec().get_gridspec().ncols  # type: ignore[union-attr]
    xlabel = textwrap.fill(first.get_xlabel(), _X_LABEL_CHARACTERS // across)
    for index, axes in enumerate(figure.axes):
        is_lowest = index + across >= len(figure.axes)
        axes.set(ylabel="", xlabel=xlabel if is_lowest else "")


def _widened(limits: tuple[float, float]) -> tuple[float, float]:
    """Return an axis's limits, moved out by 5% if they are too close together to hold ticks that differ."""
    low, high = sorted(limits)
    size = max(abs(low), abs(high))
    return (low - size / 20, high + size / 20) if high - low < _ROUNDING * size else limits


def _widen_flat_axes(figure: Figure) -> None:
    """Give height and width to axes whose values are equal up to rounding. matplotlib does so only for exact ties."""
    for axes in figure.axes:
        axes.set_xlim(_widened(axes.get_xlim()))
        axes.set_ylim(_widened(axes.get_ylim()))


def _thin_ticks(figure: Figure) -> None:
    """Drop the x tick labels that would touch the one before. The figure is drawn once to measure them."""
    figure.draw_without_rendering()
    least_gap = figure.dpi / 24  # 3 points of type, in pixels.
    for axes in figure.axes:
        low, high = sorted(axes.get_xlim())
        labels = [label for label in axes.get_xticklabels() if low <= label.get_position()[0] <= high]
        texts: dict[float, str] = {}
        right_edge = -np.inf
        for label in sorted(labels, key=lambda label: label.get_position()[0]):
            x = label.get_position()[0]
            box = label.get_window_extent()
            if box.x0 > right_edge + least_gap:
                texts[x] = label.get_text()
                right_edge = box.x1
            else:
                texts[x] = ""
        if not all(texts.values()) and not labels[0].get_rotation():
            axes.set_xticks(list(texts), list(texts.values()))


def save_figure(figure: Figure, stem: str | Path) -> None:
    """Write `stem.png` and `stem.pdf`."""
    Path(stem).parent.mkdir(parents=True, exist_ok=True)
    with mpl.rc_context(_RC_PARAMS):
        figure.savefig(f"{stem}.png", dpi=300)
        # The layout is settled by now, and takes half of the time.
        engine = figure.get_layout_engine()
        figure.set_layout_engine("none")
        figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
        figure.set_layout_engine(engine)


def shortened(text: object, length: int = 34) -> str:
    text = " ".join(one_line(text).split())
    return text if len(text) <= length else text[: length - 1] + "…"


def axis_name(column: str) -> str:
    return _AXIS_NAMES.get(column, shortened(column))


def shades(colour: str, count: int) -> list[Any]:
    """Return shades of a colour, from the colour itself to a pale one."""
    # The palette starts from near white, which is left out.
    pale_to_full = sns.light_palette(colour, count + 1)[1:]
    return list(reversed(pale_to_full))


def dodge(index: int, count: int, width: float) -> float:
    """Return the offset of one of `count` series that stand side by side within a `width`."""
    return width * ((index + 0.5) / count - 0.5)


def require_points(points: pd.DataFrame) -> None:
    if points.empty:
        raise InputError("there is nothing to draw: no runs differ in what this figure shows. Sweep it first.")


def in_plot_units(points: pd.DataFrame, axes: Axes) -> pd.DataFrame:
    """Label the y axis, and return the points with accuracies as percentages."""
    require_points(points)
    metrics = list(points["metric"].unique())
    is_accuracy = all(metric_kind(metric) == "accuracy" for metric in metrics)
    if len(metrics) == 1:
        name = shortened(metric_name(metrics[0]), 26)
    elif is_accuracy:
        name = "Accuracy"
    else:
        name = "Score"
    points = points.copy()
    if is_accuracy:
        name += " (%)" if "acc" in name.lower() else ", accuracy (%)"
        points[["value", "lowest", "highest"]] *= 100
    axes.set_ylabel(name.replace(", ", ",\n") if len(name) > 30 else name)
    return points


def tick_steps(decades: float, steps_above: Mapping[float, Sequence[float]]) -> Sequence[float]:
    """Return the multiples of each power of ten that get a tick, on an axis that spans so many `decades`."""
    exceeded = [span for span in steps_above if decades > span]
    return steps_above[max(exceeded, default=min(steps_above))]


def log_x(axes: Axes, column: str, values: pd.Series) -> None:
    """Make the x axis logarithmic, with ticks at the values themselves where they are few and well apart."""
    axes.set_xscale("log")
    axes.set_xlabel(axis_name(column))
    rounded = np.unique([float(f"{value:.2g}") for value in values])
    span = np.log10(rounded[-1] / rounded[0])
    are_well_apart = (np.diff(np.log10(rounded)) > span / (_MOST_VALUE_TICKS + 1)).all()
    if len(rounded) <= _MOST_VALUE_TICKS and are_well_apart:
        # FLOPs get round ticks. Other columns keep their own values: the highest of those that round alike.
        unrounded = values.groupby(values.map("{:.2g}".format)).max()
        axes.set_xticks(rounded if column.endswith("_flops") else unrounded)
        axes.minorticks_off()
    else:
        axes.xaxis.set_major_locator(LogLocator(subs=tick_steps(span, _X_TICKS), numticks=7))
    if values.max() < values.min() * (1 + SAME_BUDGET):
        # Runs stop a step short of their budget, which must not look like a difference in cost.
        axes.set_xlim(values.min() / 2, values.max() * 2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: written(value, column)))
    axes.xaxis.set_minor_formatter(NullFormatter())


def log_y(axes: Axes, label: str, values: pd.Series) -> None:
    """Make the y axis a logarithmic one of counts."""
    values = values[values > 0]
    if values.empty:
        axes.set_ylabel(label)
        return
    # The limits come first: matplotlib cannot find its own for values whose logarithms are equal.
    # The margin is a factor: 5% of the axis's length, and at least 1.1.
    margin = max(1.1, (values.max() / values.min()) ** 0.05)
    low = values.min() / margin
    high = values.max() * margin
    axes.set_ylim((low / 2, high * 2) if high < 2 * low else (low, high))
    axes.set(yscale="log", ylabel=label)
    axes.yaxis.set_major_locator(LogLocator(subs=tick_steps(np.log10(high / low), _Y_TICKS)))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_count(value)))
    axes.yaxis.set_minor_formatter(NullFormatter())


def _mark_origin(figure: Figure, points: pd.DataFrame) -> None:
    origins = set(points.get("origin", ()))
    if origins == {"published"}:
        mark = "Published numbers (Dosovitskiy et al. 2021)"
    elif "synthetic" in origins:
        mark = "Synthetic data"
    else:
        return
    has_panels = len(figure.axes) > 1 or figure.axes[0].get_title("left")
    set_title = figure.suptitle if has_panels else figure.axes[0].set_title
    set_title(mark, fontsize=7, color="0.35", x=0.99, ha="right")


def _add_legend(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """Put the legend below the axes, where it covers nothing, and make the figure taller by as much."""
    labels = [shortened(label, 46) for _, label in entries[:_MOST_LEGEND_ENTRIES]]
    longest = max(map(len, labels), default=0)
    if longest <= 11:
        columns = 3
    elif longest <= 21:
        columns = 2
    else:
        columns = 1
    # Those are for a figure of one column's width.
    columns *= round(figure.get_figwidth() / COLUMN_INCHES)
    hidden = len(entries) - len(labels)
    legend = figure.legend(
        [handle for handle, _ in entries[: len(labels)]],
        ["x"] * len(labels),
        title=f"{hidden} more are named in the CSV" if hidden else None,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        columnspacing=1.0,
        handletextpad=0.4,
    )
    # The legend was made with placeholders, since matplotlib drops a label that starts with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    lines = math.ceil(len(labels) / columns)
    if hidden:
        lines += 1
    figure.set_figheight(figure.get_figheight() + _LEGEND_LINE_INCHES * lines)


def finish(figure: Figure, entries: Sequence[tuple[Artist, str]], points: pd.DataFrame) -> Figure:
    """Add the legend, mark numbers that are published or synthetic, and tidy the axes."""
    _mark_origin(figure, points)
    _add_legend(figure, entries)
    _widen_flat_axes(figure)
    _thin_ticks(figure)
    return figure

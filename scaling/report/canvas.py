"""What all figures share: their size, type, axes and legend."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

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

Entries = list[tuple[Artist, str]]
COLUMN_INCHES, PAGE_INCHES = 3.25, 6.75
_MOST_LEGEND_ENTRIES = 18
# Values closer than this share of their size differ only by rounding: float32 holds seven digits, and a mean fewer.
_ROUNDING = 1e-5
_AXES = {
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
_LOOK = {
    **sns.axes_style("ticks"),
    **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize"), 8),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 7),
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.color": "0.92"},
    **{"lines.linewidth": 1.2, "lines.markersize": 4, "font.sans-serif": ["DejaVu Sans"]},
    "axes.formatter.useoffset": False,
    # A run named "$x$" is a name, not a formula. Type 42 fonts are the kind that conferences accept.
    **{"text.parse_math": False, "pdf.fonttype": 42},
}


@contextmanager
def canvas(height_inches: float = 2.4, width_inches: float = COLUMN_INCHES) -> Iterator[tuple[Figure, Axes]]:
    """Yield a figure, by default one column wide, and its axes, in the project's look."""
    with mpl.rc_context(_LOOK):
        figure = Figure(figsize=(width_inches, height_inches), layout="constrained")
        yield figure, figure.add_subplot()


@contextmanager
def panels(titles: Sequence[str], share_y: bool = True, most_across: int = 4) -> Iterator[tuple[Figure, list[Axes]]]:
    """Yield a figure with axes for each title. Several take two columns of a paper."""
    count = max(1, len(titles))
    across = count if count <= 3 else 2 if count == 4 else 3 if count <= 6 or count == 9 else 4
    across = min(across, most_across)
    down = -(-count // across)
    with mpl.rc_context(_LOOK):
        size = COLUMN_INCHES if count == 1 else PAGE_INCHES, 0.5 + 1.75 * down
        figure = Figure(figsize=size, layout="constrained")
        grid = figure.subplots(down, across, sharey=share_y, squeeze=False).ravel().tolist()
        for spare in grid[count:]:
            spare.remove()
        for axes, title in zip(grid, titles, strict=False):
            axes.set_title(shortened(title, 72 // max(2, across)), loc="left")
        yield figure, grid[:count]


def label_once(figure: Figure) -> None:
    """Put the first panel's labels under and beside them all."""
    first = figure.axes[0]
    if len(figure.axes) > 1:
        figure.supylabel(first.get_ylabel(), fontsize=8)
        across, name = first.get_subplotspec().get_gridspec().ncols, first.get_xlabel()  # type: ignore[union-attr]
        for place, axes in enumerate(figure.axes):
            axes.set(ylabel="", xlabel=textwrap.fill(name, 88 // across) * (place + across >= len(figure.axes)))


def _with_room(limits: tuple[float, float]) -> tuple[float, float]:
    """Return an axis's limits, widened if they are too close together to hold ticks that differ."""
    low, high = sorted(limits)
    size = max(abs(low), abs(high))
    return (low - size / 20, high + size / 20) if high - low < _ROUNDING * size else limits


def widen_flat_axes(figure: Figure) -> None:
    """Give height and width to axes whose values are equal up to rounding. matplotlib does so only for exact ties."""
    for axes in figure.axes:
        axes.set_xlim(_with_room(axes.get_xlim()))
        axes.set_ylim(_with_room(axes.get_ylim()))


def thin_ticks(figure: Figure) -> None:
    """Drop the x labels that would touch the one before, as only a drawing can tell."""
    figure.draw_without_rendering()
    for axes in figure.axes:
        (low, high), edge, kept = sorted(axes.get_xlim()), -np.inf, dict[float, str]()
        labels = [label for label in axes.get_xticklabels() if low <= label.get_position()[0] <= high]
        for label in sorted(labels, key=lambda label: label.get_position()[0]):
            is_clear = (box := label.get_window_extent()).x0 > edge + figure.dpi / 24
            kept[label.get_position()[0]], edge = label.get_text() * bool(is_clear), box.x1 if is_clear else edge
        if not all(kept.values()) and not labels[0].get_rotation():
            axes.set_xticks(list(kept), list(kept.values()))


def save_figure(figure: Figure, stem: str | Path) -> None:
    """Write `stem.png` and `stem.pdf`."""
    Path(stem).parent.mkdir(parents=True, exist_ok=True)
    with mpl.rc_context(_LOOK):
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
    return _AXES.get(column, shortened(column))


def in_plot_units(points: pd.DataFrame, axes: Axes) -> pd.DataFrame:
    """Label the y axis, and return the points with accuracies as percentages."""
    if points.empty:
        raise InputError("there is nothing to draw: no runs differ in what this figure shows. Sweep it first.")
    metrics = list(points["metric"].unique())
    is_accuracy = all(metric_kind(metric) == "accuracy" for metric in metrics)
    name = shortened(metric_name(metrics[0]), 26) if len(metrics) == 1 else "Accuracy" if is_accuracy else "Score"
    if is_accuracy:
        name += " (%)" if "acc" in name.lower() else ", accuracy (%)"
    axes.set_ylabel(name.replace(", ", ",\n") if len(name) > 30 else name)
    return points.assign(
        **{column: points[column] * (100 if is_accuracy else 1) for column in ("value", "lowest", "highest")}
    )


def log_x(axes: Axes, column: str, values: pd.Series) -> None:
    """Make the x axis logarithmic, with ticks at the values themselves where they are few and well apart."""
    axes.set_xscale("log")
    axes.set_xlabel(axis_name(column))
    write = partial(written, column=column)
    rounded = np.unique([float(f"{value:.2g}") for value in values])
    span = np.log10(rounded[-1] / rounded[0])
    if len(rounded) <= 6 and (np.diff(np.log10(rounded)) > span / 7).all():
        axes.set_xticks(rounded if column.endswith("_flops") else values.groupby(values.map("{:.2g}".format)).max())
        axes.minorticks_off()
    else:
        steps = (1,) if span > 2.5 else (1, 3) if span > 1.5 else (1, 2, 5) if span > 0.6 else (1, 1.5, 2, 3, 4, 6, 8)
        axes.xaxis.set_major_locator(LogLocator(subs=steps, numticks=7))
    if values.max() < values.min() * (1 + SAME_BUDGET):
        # Runs stop a step short of their budget, which must not look like a difference in cost.
        axes.set_xlim(values.min() / 2, values.max() * 2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: write(value)))
    axes.xaxis.set_minor_formatter(NullFormatter())


def log_y(axes: Axes, label: str, values: pd.Series) -> None:
    """Make the y axis a logarithmic one of counts."""
    values = values[values > 0]
    if values.empty:
        axes.set_ylabel(label)
        return
    # The limits come first: matplotlib cannot find its own for values whose logarithms are equal.
    margin = max(1.1, (values.max() / values.min()) ** 0.05)
    low = values.min() / margin
    high = values.max() * margin
    axes.set_ylim((low / 2, high * 2) if high < 2 * low else (low, high))
    axes.set(yscale="log", ylabel=label)
    span = np.log10(high / low)
    steps = (1,) if span > 2.5 else (1, 2, 5) if span > 0.7 else (1, 1.5, 2, 3, 4, 6, 8)
    axes.yaxis.set_major_locator(LogLocator(subs=steps))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_count(value)))
    axes.yaxis.set_minor_formatter(NullFormatter())


def finish(figure: Figure, entries: Sequence[tuple[Artist, str]], points: pd.DataFrame) -> Figure:
    """Put the legend below the axes, where it covers nothing, and mark numbers that are published or synthetic."""
    origins = set(points.get("origin", ()))
    marks = ["Published numbers (Dosovitskiy et al. 2021)"] if origins == {"published"} else []
    marks += ["Synthetic data"] if "synthetic" in origins else []
    if marks:
        mark = figure.suptitle if len(figure.axes) > 1 or figure.axes[0].get_title("left") else figure.axes[0].set_title
        mark(marks[0], fontsize=7, color="0.35", x=0.99, ha="right")
    labels = [shortened(label, 46) for _, label in entries[:_MOST_LEGEND_ENTRIES]]
    longest = max(map(len, labels), default=0)
    columns = (3 if longest <= 11 else 2 if longest <= 21 else 1) * round(figure.get_figwidth() / COLUMN_INCHES)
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
    # Set afterwards, since matplotlib drops a label that starts with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    figure.set_figheight(figure.get_figheight() + 0.15 * (-(-len(labels) // columns) + bool(hidden)))
    widen_flat_axes(figure)
    thin_ticks(figure)
    return figure

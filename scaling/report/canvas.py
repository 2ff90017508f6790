"""What all figures share: their size, type, axes and legend."""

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
from scaling.report.style import metric_name
from scaling.tables.columns import written
from scaling.tables.metric import metric_kind

COLUMN_INCHES = 3.25
_MOST_LEGEND_ENTRIES = 18
_AXES = {
    "train_flops": "Training compute (FLOPs)",
    "train_seconds": "Training time (seconds)",
    "images_seen": "Images seen in training",
    "subset_size": "Training set (images)",
    "params": "Model size (parameters)",
    "inference_flops": "Inference compute (FLOPs an image)",
    "latency_seconds": "Latency (an image)",
    "image_size": "Input size (pixels)",
    "patch_size": "Patch size (pixels)",
}
_LOOK = {
    **sns.axes_style("ticks"),
    **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize"), 8),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 7),
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.color": "0.92"},
    **{"lines.linewidth": 1.2, "lines.markersize": 4, "font.sans-serif": ["DejaVu Sans"]},
    # A run named "$x$" is a name, not a formula. Type 42 fonts are the kind that conferences accept.
    **{"text.parse_math": False, "pdf.fonttype": 42},
}


@contextmanager
def canvas(height_inches: float = 2.4) -> Iterator[tuple[Figure, Axes]]:
    """Yield a figure one column wide, and its axes, in the project's look."""
    with mpl.rc_context(_LOOK):
        figure = Figure(figsize=(COLUMN_INCHES, height_inches), layout="constrained")
        yield figure, figure.add_subplot()


def save_figure(figure: Figure, stem: str | Path) -> None:
    """Write `stem.png` and `stem.pdf`."""
    Path(stem).parent.mkdir(parents=True, exist_ok=True)
    with mpl.rc_context(_LOOK):
        figure.savefig(f"{stem}.png", dpi=300)
        figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})


def shortened(text: object, length: int = 34) -> str:
    text = " ".join(str(text).split())
    return text if len(text) <= length else text[: length - 1] + "…"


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
    axes.set_xlabel(_AXES.get(column, column))
    write = partial(written, column=column)
    rounded = np.unique([float(f"{value:.2g}") for value in values])
    span = np.log10(rounded[-1] / rounded[0])
    if len(rounded) <= 6 and (np.diff(np.log10(rounded)) > span / 7).all():
        axes.set_xticks(rounded if column.endswith("_flops") else values.groupby(values.map("{:.2g}".format)).max())
        axes.minorticks_off()
    else:
        steps = (1,) if span > 2.5 else (1, 3) if span > 1.5 else (1, 2, 5) if span > 0.6 else (1, 1.5, 2, 3, 4, 6, 8)
        axes.xaxis.set_major_locator(LogLocator(subs=steps, numticks=7))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: write(value)))
    axes.xaxis.set_minor_formatter(NullFormatter())


def finish(figure: Figure, entries: Sequence[tuple[Artist, str]], points: pd.DataFrame) -> Figure:
    """Put the legend below the axes, where it covers nothing, and mark numbers that are published or synthetic."""
    origins = set(points.get("origin", ()))
    marks = ["Published numbers (Dosovitskiy et al. 2021)"] if origins == {"published"} else []
    marks += ["Synthetic data"] if "synthetic" in origins else []
    if marks:
        figure.axes[0].set_title(marks[0], fontsize=7, color="0.35", loc="right")
    labels = [shortened(label, 46) for _, label in entries[:_MOST_LEGEND_ENTRIES]]
    longest = max(map(len, labels), default=0)
    columns = 3 if longest <= 11 else 2 if longest <= 21 else 1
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
    return figure

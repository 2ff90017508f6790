"""The figures that look inside a model. They take arrays, so they need no torch."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from scaling.report.canvas import Entries, canvas, dodge, finish, log_x, log_y, shades, shortened
from scaling.report.style import family_looks

_MOST_PATCH_TICKS = 8
_MOST_LAYER_TICKS = 12


def _mosaic(tiles: np.ndarray, columns: int, gap: int, blank: float) -> np.ndarray:
    """Lay [n, height, width, ...] tiles out in rows, with gaps between them."""
    blank_tiles = -len(tiles) % columns
    channels = tiles.shape[3:]
    padding = [(0, blank_tiles), (0, gap), (0, gap)] + [(0, 0)] * len(channels)
    padded = np.pad(tiles.astype(float), padding, constant_values=blank)
    rows = [np.hstack(list(padded[start : start + columns])) for start in range(0, len(padded), columns)]
    return np.vstack(rows)[:-gap, :-gap]


def _enlarged(tiles: np.ndarray, min_side: int) -> np.ndarray:
    """Repeat the pixels of each tile until it is at least `min_side` across."""
    factor = math.ceil(min_side / tiles.shape[1])
    return tiles.repeat(factor, axis=1).repeat(factor, axis=2)


def filters_figure(filters: np.ndarray, title: str) -> Figure:
    """Draw [n, size, size, 3] filters, each scaled so that zero is grey."""
    peaks = np.abs(filters).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-12)
    tiles = _enlarged(0.5 + filters / (2 * peaks), min_side=32)
    columns = 7 if len(filters) > 8 else 4
    rows = math.ceil(len(filters) / columns)
    title_inches = 0.35
    tile_inches = 3.1 / columns
    with canvas(title_inches + tile_inches * rows) as (figure, axes):
        axes.imshow(_mosaic(tiles, columns, gap=3, blank=1), interpolation="nearest")
        axes.set_title(shortened(title, 50))
        axes.set_axis_off()
        return figure


def positions_figure(similarity: np.ndarray, title: str) -> Figure:
    """Draw, in each patch's place, its cosine similarity with every position."""
    grid = len(similarity)
    tiles = _enlarged(similarity.reshape(-1, *similarity.shape[2:]), min_side=12)
    mosaic = _mosaic(tiles, grid, gap=1, blank=np.nan)
    with canvas(height_inches=2.85) as (figure, axes):
        extent = (0.5, grid + 0.5, grid + 0.5, 0.5)
        drawn = axes.imshow(mosaic, cmap="viridis", vmin=-1, vmax=1, extent=extent, interpolation="nearest")
        ticks = range(1, grid + 1, math.ceil(grid / _MOST_PATCH_TICKS))
        axes.set(xlabel="Patch column", ylabel="Patch row", title=shortened(title, 40), xticks=ticks, yticks=ticks)
        axes.grid(visible=False)
        figure.colorbar(drawn, label="Cosine similarity", ticks=[-1, 0, 1], shrink=0.8)
        return figure


def distance_figure(distances: pd.DataFrame) -> Figure:
    """Draw each head's mean attention distance by depth, models side by side. A dotted line is uniform attention."""
    looks = family_looks(distances["family"])
    models = distances.groupby("model", sort=False)
    layers = int(distances["layer"].max())
    entries: Entries = []
    with canvas() as (figure, axes):
        for index, (model, heads) in enumerate(models):
            family = heads["family"].iloc[0]
            colour, marker = looks[family]
            family_models = list(distances["model"][distances["family"] == family].unique())
            shade = shades(colour, len(family_models))[family_models.index(model)]
            x = heads["layer"] + dodge(index, len(models), width=0.5)
            dots = axes.scatter(x, heads["distance"], s=9, color=shade, marker=marker, alpha=0.8)
            entries.append((dots, str(model)))
            uniform = axes.axhline(heads["uniform_distance"].iloc[0], color="0.4", linestyle=":", linewidth=0.9)
        entries.append((uniform, "uniform attention"))
        top = axes.get_ylim()[1]
        axes.set(xlabel="Depth (layer)", ylabel="Mean attention distance (pixels)", xlim=(0.4, layers + 0.6))
        axes.set(xticks=range(1, layers + 1, math.ceil(layers / _MOST_LAYER_TICKS)), ylim=(-0.04 * top, 1.1 * top))
        return finish(figure, entries, distances)


def rollout_figure(images: np.ndarray, shares: np.ndarray, title: str) -> Figure:
    """Draw uint8 [n, size, size, 3] images above their rollout, which dims them where the model looks less."""
    weights = _enlarged(shares / shares.max(axis=(1, 2), keepdims=True), images.shape[1])
    weights = weights[:, : images.shape[1], : images.shape[2], None]
    heat_maps = sns.color_palette("viridis", as_cmap=True)(weights[..., 0])[..., :3]
    rows = [images / 255, images / 255 * weights, heat_maps]
    mosaic = _mosaic(_enlarged(np.concatenate(rows), min_side=96), len(images), gap=4, blank=1)
    title_inches = 0.4
    mosaic_inches = len(rows) * 2.9 / max(3, len(images))
    with canvas(title_inches + mosaic_inches) as (figure, axes):
        axes.imshow(mosaic, extent=(0, len(images), len(rows), 0))
        axes.set(title=shortened(title, 46), xticks=[])
        axes.set_yticks([0.5, 1.5, 2.5], ["Input", "Dimmed", "Share"], rotation=90, va="center")
        axes.tick_params(length=0)
        axes.grid(visible=False)
        axes.spines[:].set_visible(False)
        return figure


def anatomy_figure(image: np.ndarray, grid: int, shapes: Sequence[tuple[str, tuple[int, ...]]], title: str) -> Figure:
    """Draw a uint8 [size, size, 3] image cut into its patches, above the shapes that it takes on its way."""
    side = len(image) // grid
    patches = image[: side * grid, : side * grid].reshape(grid, side, grid, side, 3).swapaxes(1, 2) / 255
    tiles = _enlarged(patches.reshape(-1, side, side, 3), min_side=24)
    with canvas(height_inches=3.6) as (figure, axes):
        axes.imshow(_mosaic(tiles, grid, gap=2, blank=1), interpolation="nearest")
        axes.set_title(shortened(title, 46))
        axes.set_axis_off()
        write_below = partial(
            axes.annotate, xy=(0.5, 0), xycoords="axes fraction", textcoords="offset points", va="top"
        )
        for line, (name, shape) in enumerate(shapes):
            y = -7 - 11 * line  # In points of type, below the image.
            write_below(name, xytext=(5, y), ha="right")
            write_below(" \u00d7 ".join(map(str, shape)), xytext=(15, y), weight="bold")
        return figure


def inference_figure(rows: pd.DataFrame, column: str) -> Figure:
    """Draw `images_per_second` or `peak_bytes` against the input size, a line for each model."""
    is_memory = column == "peak_bytes"
    values = rows[column] * 1e-6 if is_memory else rows[column]
    entries: Entries = []
    with canvas() as (figure, axes):
        for family, (colour, marker) in family_looks(rows["family"]).items():
            models = rows.assign(value=values)[rows["family"] == family].groupby("model", sort=False)
            for shade, (model, model_rows) in zip(shades(colour, len(models)), models, strict=True):
                (line,) = axes.plot(model_rows["image_size"], model_rows["value"], color=shade, marker=marker)
                entries.append((line, str(model)))
        log_x(axes, "image_size", rows["image_size"])
        log_y(axes, "Peak memory (MB)" if is_memory else "Speed (images a second)", values)
        hardware = shortened(rows["hardware"].iloc[0], 30)
        axes.set_title(f"{hardware}, batch {rows['batch_size'].iloc[0]}", fontsize=7, loc="right")
        return finish(figure, entries, rows)

"""The figures that look inside a model. They take arrays, so they need no torch."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from scaling.report.canvas import canvas, finish, log_x, log_y, shortened
from scaling.report.style import family_looks


def _mosaic(tiles: np.ndarray, columns: int, gap: int, blank: float) -> np.ndarray:
    """Lay [n, height, width, ...] tiles out in rows, with gaps between them."""
    edges = [(0, -len(tiles) % columns), (0, gap), (0, gap), *[(0, 0)] * (tiles.ndim - 3)]
    padded = np.pad(tiles.astype(float), edges, constant_values=blank)
    rows = padded.reshape(-1, columns, *padded.shape[1:]).swapaxes(1, 2)
    return rows.reshape(rows.shape[0] * rows.shape[1], -1, *tiles.shape[3:])[:-gap, :-gap]


def _enlarged(tiles: np.ndarray, least: int) -> np.ndarray:
    factor = -(-least // tiles.shape[1])
    return tiles.repeat(factor, axis=1).repeat(factor, axis=2)


def filters_figure(filters: np.ndarray, title: str) -> Figure:
    """Draw [n, size, size, 3] filters, each scaled so that zero is grey."""
    scaled = 0.5 + filters / (2 * np.abs(filters).max(axis=(1, 2, 3), keepdims=True).clip(min=1e-12))
    columns = 7 if len(filters) > 8 else 4
    with canvas(0.35 + 3.1 / columns * -(-len(filters) // columns)) as (figure, axes):
        axes.imshow(_mosaic(_enlarged(scaled, 32), columns, 3, 1), interpolation="nearest")
        axes.set_title(shortened(title, 50))
        axes.set_axis_off()
        return figure


def positions_figure(similarity: np.ndarray, title: str) -> Figure:
    """Draw, in each patch's place, its cosine similarity with every position."""
    grid, tiles = len(similarity), _enlarged(similarity.reshape(-1, *similarity.shape[2:]), 12)
    with canvas(2.85) as (figure, axes):
        extent = (0.5, grid + 0.5, grid + 0.5, 0.5)
        drawn = axes.imshow(
            _mosaic(tiles, grid, 1, np.nan), cmap="viridis", vmin=-1, vmax=1, extent=extent, interpolation="nearest"
        )
        ticks = range(1, grid + 1, -(-grid // 8))
        axes.set(xlabel="Patch column", ylabel="Patch row", title=shortened(title, 40), xticks=ticks, yticks=ticks)
        axes.grid(visible=False)
        figure.colorbar(drawn, label="Cosine similarity", ticks=[-1, 0, 1], shrink=0.8)
        return figure


def distance_figure(distances: pd.DataFrame) -> Figure:
    """Draw each head's mean attention distance by depth, models side by side. A dotted line is uniform attention."""
    with canvas() as (figure, axes):
        entries: list[tuple[Artist, str]] = []
        models, looks = distances.groupby("model", sort=False), family_looks(distances["family"])
        for place, (model, heads) in enumerate(models):
            family = heads["family"].iloc[0]
            kin = list(distances["model"][distances["family"] == family].unique())
            colour = sns.light_palette(looks[family][0], len(kin) + 1)[:0:-1][kin.index(model)]
            x = heads["layer"] + 0.5 * ((place + 0.5) / len(models) - 0.5)
            entries.append(
                (axes.scatter(x, heads["distance"], s=9, color=colour, marker=looks[family][1], alpha=0.8), str(model))
            )
            uniform = axes.axhline(heads["uniform_distance"].iloc[0], color="0.4", linestyle=":", linewidth=0.9)
        layers = int(distances["layer"].max())
        axes.set(xlabel="Depth (layer)", ylabel="Mean attention distance (pixels)", xlim=(0.4, layers + 0.6))
        axes.set(xticks=range(1, layers + 1, -(-layers // 12)), ylim=np.array([-0.04, 1.1]) * axes.get_ylim()[1])
        return finish(figure, [*entries, (uniform, "uniform attention")], distances)


def rollout_figure(images: np.ndarray, shares: np.ndarray, title: str) -> Figure:
    """Draw uint8 [n, size, size, 3] images above their rollout, which dims them where the model looks less."""
    weights = _enlarged(shares / shares.max(axis=(1, 2), keepdims=True), images.shape[1])
    weights = weights[:, : images.shape[1], : images.shape[2], None]
    rows = [images / 255, images / 255 * weights, sns.color_palette("viridis", as_cmap=True)(weights[..., 0])[..., :3]]
    with canvas(0.4 + 3 * 2.9 / max(3, len(images))) as (figure, axes):
        axes.imshow(_mosaic(_enlarged(np.concatenate(rows), 96), len(images), 4, 1), extent=(0, len(images), 3, 0))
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
    with canvas(3.6) as (figure, axes):
        axes.imshow(_mosaic(_enlarged(patches.reshape(-1, side, side, 3), 24), grid, 2, 1), interpolation="nearest")
        axes.set_title(shortened(title, 46))
        axes.set_axis_off()
        for line, (name, shape) in enumerate(shapes):
            where = {"xy": (0.5, 0), "xycoords": "axes fraction", "textcoords": "offset points", "va": "top"}
            axes.annotate(name, xytext=(5, -7 - 11 * line), ha="right", **where)  # type: ignore[arg-type]
            axes.annotate(" \u00d7 ".join(map(str, shape)), xytext=(15, -7 - 11 * line), weight="bold", **where)  # type: ignore[arg-type]
        return figure


def inference_figure(rows: pd.DataFrame, column: str) -> Figure:
    """Draw `images_per_second` or `peak_bytes` against the input size, a line for each model."""
    with canvas() as (figure, axes):
        entries: list[tuple[Artist, str]] = []
        scale, label = (1e-6, "Peak memory (MB)") if column == "peak_bytes" else (1, "Speed (images a second)")
        for family, (colour, marker) in family_looks(rows["family"]).items():
            models = rows[rows["family"] == family].groupby("model", sort=False)
            for shade, (model, own) in zip(sns.light_palette(colour, len(models) + 1)[:0:-1], models, strict=True):
                entries.append(
                    (axes.plot(own["image_size"], own[column] * scale, color=shade, marker=marker)[0], str(model))
                )
        log_x(axes, "image_size", rows["image_size"])
        log_y(axes, label, rows[column] * scale)
        axes.set_title(
            f"{shortened(rows['hardware'].iloc[0], 30)}, batch {rows['batch_size'].iloc[0]}", fontsize=7, loc="right"
        )
        return finish(figure, entries, rows)

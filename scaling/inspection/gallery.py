"""Drawing the inspection figures of a model or a study into a folder: what `scaling inspect` calls."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from timm.models.vision_transformer import VisionTransformer

from scaling.data.catalog import open_source
from scaling.data.keyed_random import key
from scaling.data.source import Source, shuffled
from scaling.data.transforms.augment import evaluation_framing
from scaling.data.transforms.framing import CENTRAL_SHARE, Framing
from scaling.data.transforms.resizing import normalise
from scaling.errors import InputError
from scaling.inspection import attention, weights
from scaling.inspection.speed import measure_inference
from scaling.models.trained import ModelSpec, Trained, load_trained, model_specs
from scaling.report import figures, inspection_figures, points
from scaling.report.canvas import save_figure
from scaling.study.answers import latest_answer
from scaling.study.choosing import best_of_families
from scaling.study.files import write_json
from scaling.study.folder import Study, is_study, record_scores
from scaling.study.trust import trusting
from scaling.tables.export import to_csv
from scaling.tables.study_input import study_results
from scaling.train.devices import default_device

# The rollout figure shows this many images side by side.
_EXAMPLE_IMAGES = 5
# One layer's attention maps for a batch stay within 64 MB of float32, for a ViT of up to 16 heads.
_MOST_ATTENTION_WEIGHTS = 2**24
_MOST_HEADS = 16
_MOST_BATCH_IMAGES = 64
# A file is named by the end of its model's label, up to this many characters.
_MOST_SUFFIX_CHARACTERS = 60
# The room below 0 and above 1 on an axis of shares.
_SHARE_MARGIN = 0.04
_LOCALITY_CAPTIONS = {
    "attention/local_share": "The share of heads that reach less than half as far as uniform attention would.",
    "attention/shortest_reach": "How far the most local head reaches, as a share of what uniform attention would.",
}


class _Drawing(NamedTuple):
    name: str
    title: str
    caption: str
    figure: Figure
    rows: pd.DataFrame


@dataclass
class _Gallery:
    """A folder of figures, with the list of them that a report reads."""

    folder: Path
    listing: list[dict[str, str]] = field(default_factory=list)

    def add(self, drawing: _Drawing) -> None:
        save_figure(drawing.figure, self.folder / drawing.name)
        (self.folder / f"{drawing.name}.csv").write_text(to_csv(drawing.rows), encoding="utf-8")
        self.listing.append({"name": drawing.name, "title": drawing.title, "caption": drawing.caption})
        write_json(self.folder / "figures.json", self.listing)


def _as_table(array: np.ndarray, axes: list[str], value_name: str) -> pd.DataFrame:
    """Return a row for each element of an array: its place on each of the `axes`, counted from 1, and its value."""
    places = np.indices(array.shape).reshape(array.ndim, -1) + 1
    return pd.DataFrame(dict(zip(axes, places, strict=True)) | {value_name: array.ravel()})


def _framing(trained: Trained) -> Framing:
    """Return the framing that a model expects: timm crops an image's centre, and transformers resizes it whole."""
    if trained.run:
        return evaluation_framing(trained.run)
    shape = trained.architecture
    cropped = bool(shape.timm_name)
    return Framing(shape.image_size, CENTRAL_SHARE if cropped else 1.0, squash=not cropped, bicubic=shape.bicubic)


class _Subject:
    """A trained model with the images that it is shown."""

    def __init__(self, trained: Trained, source: Source, images: int) -> None:
        self.trained = trained
        self.source = source
        self.device = default_device()
        self.network = trained.network().to(self.device)
        self.vit = self.network if isinstance(self.network, VisionTransformer) else None
        self.label = trained.run.label if trained.run else trained.name
        # A folder of a few photographs has no held-out split, and needs none here.
        split = source.splits.get("test") or source.splits.get("val") or source.splits["train"]
        self.split = shuffled(split, key("inspection"), 0, min(images, len(split)))
        self.framing = _framing(trained)

    def pixels(self, start: int, count: int) -> torch.Tensor:
        loaded = self.split.load(np.arange(start, min(start + count, len(self.split))), self.framing)
        return self.split.render(loaded.to(self.device), self.framing)

    def distances(self, vit: VisionTransformer) -> pd.DataFrame:
        grid = vit.patch_embed.grid_size[0]
        patches = grid * grid
        weights_per_image = _MOST_HEADS * patches**2
        batch_size = min(_MOST_BATCH_IMAGES, max(1, _MOST_ATTENTION_WEIGHTS // weights_per_image))
        batches = (normalise(self.pixels(start, batch_size)) for start in range(0, len(self.split), batch_size))
        return _as_table(attention.attention_distances(vit, batches), ["layer", "head"], "distance").assign(
            uniform_distance=attention.uniform_distance(grid, self.trained.architecture.image_size),
            model=self.label,
            family=self.trained.architecture.family,
            run_id=self.trained.run and self.trained.run.id,
            origin="synthetic" if self.source.synthetic else "measured",
        )

    def drawings(self) -> Iterator[_Drawing]:
        if weights.first_convolution(self.network) is None:
            return
        filters, are_components = weights.filters(self.network)
        kind = "Principal components of the patch projection" if are_components else "First-layer filters"
        figure = inspection_figures.filters_figure(filters, self.label)
        rows = _as_table(filters, ["filter", "row", "column", "channel"], "weight")
        yield _Drawing("filters", "Filters", f"{kind}. Grey is zero.", figure, rows)
        if self.vit is None:
            return

        similarity = weights.position_similarity(self.vit)
        if similarity is not None:
            caption = "Each tile is one position's cosine similarity with all the others."
            figure = inspection_figures.positions_figure(similarity, self.label)
            rows = _as_table(similarity, ["row", "column", "other_row", "other_column"], "similarity")
            yield _Drawing("positions", "Position embeddings", caption, figure, rows)

        pixels = self.pixels(0, _EXAMPLE_IMAGES)
        images = pixels.permute(0, 2, 3, 1).cpu().numpy()
        title = f"{self.label}, synthetic images" if self.source.synthetic else self.label
        shares = attention.rollout(self.vit, normalise(pixels))
        caption = "Each patch's share in what the head reads, through all layers. Yellow is the most."
        figure = inspection_figures.rollout_figure(images, shares, title)
        rows = _as_table(shares, ["image", "row", "column"], "share")
        yield _Drawing("rollout", "Attention rollout", caption, figure, rows)

        shapes = weights.tensor_shapes(self.vit, normalise(pixels)[0])
        caption = "An image cut into its patches, and the shapes of its tensors."
        figure = inspection_figures.anatomy_figure(images[0], self.vit.patch_embed.grid_size[0], shapes, title)
        rows = pd.DataFrame(shapes, columns=["stage", "shape"])
        yield _Drawing("patches", "From pixels to logits", caption, figure, rows)


def _draw_models(gallery: _Gallery, specs: list[str], source: Source, images: int) -> None:
    distances = []
    labels: set[str] = set()
    for spec in specs:
        subject = _Subject(load_trained(spec), source, images)
        if subject.label in labels:
            subject.label += f" ({len(labels) + 1})"
        labels.add(subject.label)
        suffix = ""
        if len(specs) > 1:
            suffix = "-" + re.sub(r"\W+", "-", subject.label.lower()).strip("-")[-_MOST_SUFFIX_CHARACTERS:]
        for drawing in subject.drawings():
            gallery.add(drawing._replace(name=drawing.name + suffix, title=f"{drawing.title}: {subject.label}"))
        if subject.vit:
            distances.append(subject.distances(subject.vit))
    if distances:
        rows = pd.concat(distances)
        caption = f"A point is one head, averaged over {len(subject.split)} images of {source.name}."
        figure = inspection_figures.distance_figure(rows)
        gallery.add(_Drawing("attention_distance", "Attention distance", caption, figure, rows))


def _record_locality(study: Path, source: Source, images: int) -> None:
    """Measure how far the heads of each of a study's ViTs reach, and keep that as result columns."""
    for spec in model_specs(study):
        subject = _Subject(load_trained(spec), source, images)
        if subject.vit and subject.vit.patch_embed.grid_size[0] > 1:
            reach = subject.distances(subject.vit).eval("distance / uniform_distance")
            columns = {
                "attention/local_share": float((reach < attention.LOCAL_REACH).mean()),
                "attention/shortest_reach": float(reach.min()),
            }
            record_scores(Path(spec), "attention", {"data": source.fingerprint, "images": len(subject.split)}, columns)


def _draw_locality(gallery: _Gallery, study: Path) -> None:
    """Draw the columns of `_record_locality` against the amount of data."""
    groups = study_results(study).rows.groupby(["data_fingerprint", "stage", "image_size"])
    for number, (_, table) in enumerate(groups, 1):
        suffix = f"-{number}" if number > 1 else ""
        title = f"Locality against data: {table['data'].iloc[0]}"
        for column, caption in _LOCALITY_CAPTIONS.items():
            if column in table and table.dropna(subset=column)["subset_size"].nunique() > 1:
                rows = points.data_points(table, column)
                figure = figures.subset_figure(rows)
                figure.axes[0].set_ylim(-_SHARE_MARGIN, max(1, rows["highest"].max()) + _SHARE_MARGIN)
                gallery.add(_Drawing(column.replace("/", "_") + suffix, title, caption, figure, rows))


def _best_runs(study: Study) -> list[str]:
    folders = best_of_families(study, latest_answer(study.path))
    if not folders:
        raise InputError(f"{study.path} has no finished run with weights. Run its sweep first.")
    return [str(folder) for folder in folders]


def inspect_models(
    models: ModelSpec | Iterable[ModelSpec],
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    images: int = 128,
    *,
    trust_code: bool = False,
    **options: Any,
) -> Path:
    """Draw what some models have learned into the folder `out`, as PNG, PDF and CSV files, and return it.

    For a study it draws each family's best run, and locality against data. The study keeps these for its report.
    `options` are `open_source`'s.
    """
    model_list = [models] if isinstance(models, str | os.PathLike) else list(models)
    study = Path(model_list[0]) if len(model_list) == 1 and is_study(model_list[0]) else None
    folder = study / "inspection" if study else out
    if folder is None:
        raise InputError("the figures need a folder, and only a single study has a default one. Pass --out DIR.")
    source = open_source(data, **options)
    gallery = _Gallery(Path(folder))
    specs = []
    for model in model_list:
        specs += _best_runs(Study(model)) if is_study(model) else [str(model)]
    with trusting(trust_code):
        _draw_models(gallery, specs, source, images)
        if study:
            _record_locality(study, source, images)
            _draw_locality(gallery, study)
    if out is not None and Path(out).resolve() != gallery.folder.resolve():
        shutil.copytree(gallery.folder, out, dirs_exist_ok=True)
    return Path(out or folder)


def compare_inference(
    names: Iterable[str], image_sizes: Iterable[int], batch_size: int = 32, out: str | os.PathLike[str] | None = None
) -> list[dict[str, Any]]:
    """Return each model's inference speed and peak memory at each input size, and with `out` draw them there."""
    rows = measure_inference(names, image_sizes, batch_size)
    if out is not None:
        gallery = _Gallery(Path(out))
        table = pd.DataFrame(rows)
        for column, title in (("images_per_second", "Inference speed"), ("peak_bytes", "Inference memory")):
            figure = inspection_figures.inference_figure(table, column)
            gallery.add(_Drawing(column, title, "Measured on untrained models.", figure, table))
    return rows

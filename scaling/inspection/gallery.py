"""Drawing the inspection figures of a model or a study into a folder: what `scaling inspect` calls."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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

_EXAMPLES, _ATTENTION_NUMBERS = 5, 2**24
_LOCALITY = {
    "attention/local_share": "The share of heads that reach less than half as far as uniform attention would.",
    "attention/shortest_reach": "How far the most local head reaches, as a share of what uniform attention would.",
}


@dataclass
class _Gallery:
    """A folder of figures, with the list of them that a report reads."""

    folder: Path
    listed: list[dict[str, str]] = field(default_factory=list)

    def add(self, name: str, title: str, caption: str, figure: Figure, rows: pd.DataFrame) -> None:
        save_figure(figure, self.folder / name)
        (self.folder / f"{name}.csv").write_text(to_csv(rows), encoding="utf-8")
        self.listed.append({"name": name, "title": title, "caption": caption})
        write_json(self.folder / "figures.json", self.listed)


def _long(array: np.ndarray, *axes: str) -> pd.DataFrame:
    """Return an array as a table, with its axes numbered from 1 and its values under the last name."""
    places = dict(zip(axes[:-1], np.indices(array.shape).reshape(array.ndim, -1) + 1, strict=True))
    return pd.DataFrame(places | {axes[-1]: array.ravel()})


def _framing(trained: Trained) -> Framing:
    """Frame images as the model is used to: timm crops their centre, and transformers resizes them whole."""
    if trained.run:
        return evaluation_framing(trained.run)
    shape, cropped = trained.architecture, bool(trained.architecture.timm_name)
    return Framing(shape.image_size, CENTRAL_SHARE if cropped else 1.0, squash=not cropped, bicubic=shape.bicubic)


class _Subject:
    """A trained model with the images that it is shown."""

    def __init__(self, trained: Trained, source: Source, images: int) -> None:
        self.device = default_device()
        self.trained, self.source, self.network = trained, source, trained.network().to(self.device)
        self.vit = self.network if isinstance(self.network, VisionTransformer) else None
        self.size, self.label = trained.architecture.image_size, trained.run.label if trained.run else trained.name
        # A folder of a few photographs has no held-out split, and needs none here.
        shown = source.splits.get("test") or source.splits.get("val") or source.splits["train"]
        self.split = shuffled(shown, key("inspection"), 0, min(images, len(shown)))
        self.framing = _framing(trained)

    def pixels(self, start: int, count: int) -> torch.Tensor:
        loaded = self.split.load(np.arange(start, min(start + count, len(self.split))), self.framing)
        return self.split.render(loaded.to(self.device), self.framing)

    def distances(self, vit: VisionTransformer) -> pd.DataFrame:
        grid = vit.patch_embed.grid_size[0]
        step = min(64, max(1, _ATTENTION_NUMBERS // (16 * grid**4)))
        batches = (normalise(self.pixels(start, step)) for start in range(0, len(self.split), step))
        return _long(attention.attention_distances(vit, batches), "layer", "head", "distance").assign(
            uniform_distance=attention.uniform_distance(grid, self.size),
            model=self.label,
            family=self.trained.architecture.family,
            run_id=self.trained.run and self.trained.run.id,
            origin="synthetic" if self.source.synthetic else "measured",
        )

    def figures(self) -> Iterator[tuple[str, str, str, Figure, pd.DataFrame]]:
        if weights.first_convolution(self.network) is None:
            return
        found, are_components = weights.filters(self.network)
        what = "Principal components of the patch projection" if are_components else "First-layer filters"
        rows = _long(found, "filter", "row", "column", "channel", "weight")
        yield "filters", "Filters", f"{what}. Grey is zero.", inspection_figures.filters_figure(found, self.label), rows
        if self.vit is None:
            return
        if (similarity := weights.position_similarity(self.vit)) is not None:
            caption = "Each tile is one position's cosine similarity with all the others."
            rows = _long(similarity, "row", "column", "other_row", "other_column", "similarity")
            yield (
                "positions",
                "Position embeddings",
                caption,
                inspection_figures.positions_figure(similarity, self.label),
                rows,
            )
        pixels = self.pixels(0, _EXAMPLES)
        shown, shares = pixels.permute(0, 2, 3, 1).cpu().numpy(), attention.rollout(self.vit, normalise(pixels))
        title = self.label + ", synthetic images" * self.source.synthetic
        caption = "Each patch's share in what the head reads, through all layers. Yellow is the most."
        rows = _long(shares, "image", "row", "column", "share")
        yield "rollout", "Attention rollout", caption, inspection_figures.rollout_figure(shown, shares, title), rows
        shapes = weights.tensor_shapes(self.vit, normalise(pixels)[0])
        figure = inspection_figures.anatomy_figure(shown[0], self.vit.patch_embed.grid_size[0], shapes, title)
        caption = "An image cut into its patches, and the shapes of its tensors."
        yield "patches", "From pixels to logits", caption, figure, pd.DataFrame(shapes, columns=["stage", "shape"])


def _draw_models(gallery: _Gallery, specs: list[str], source: Source, images: int) -> None:
    distances = []
    labels: set[str] = set()
    for spec in specs:
        subject = _Subject(load_trained(spec), source, images)
        subject.label += f" ({len(labels) + 1})" * (subject.label in labels)
        labels.add(subject.label)
        suffix = "-" + re.sub(r"\W+", "-", subject.label.lower()).strip("-")[-60:] if len(specs) > 1 else ""
        for name, title, *rest in subject.figures():
            gallery.add(name + suffix, f"{title}: {subject.label}", *rest)  # type: ignore[arg-type]
        if subject.vit:
            distances.append(subject.distances(subject.vit))
    if distances:
        rows = pd.concat(distances)
        caption = f"A point is one head, averaged over {len(subject.split)} images of {source.name}."
        gallery.add("attention_distance", "Attention distance", caption, inspection_figures.distance_figure(rows), rows)


def _draw_locality(gallery: _Gallery, study: Path, source: Source, images: int) -> None:
    """Measure every run's heads, keep that as result columns, and draw it against the amount of data."""
    for spec in model_specs(study):
        subject = _Subject(load_trained(spec), source, images)
        if subject.vit and subject.vit.patch_embed.grid_size[0] > 1:
            reach = subject.distances(subject.vit).eval("distance / uniform_distance")
            columns = dict(
                zip(_LOCALITY, (float((reach < attention.LOCAL_REACH).mean()), float(reach.min())), strict=True)
            )
            record_scores(Path(spec), "attention", {"data": source.fingerprint, "images": len(subject.split)}, columns)
    for number, (_, table) in enumerate(study_results(study).rows.groupby(["data_fingerprint", "stage", "image_size"])):
        for column, caption in _LOCALITY.items():
            if column in table and table["subset_size"][table[column].notna()].nunique() > 1:
                rows, name = (
                    points.data_points(table, column),
                    column.replace("/", "_") + f"-{number + 1}" * bool(number),
                )
                title = f"Locality against data: {table['data'].iloc[0]}"
                figure = figures.subset_figure(rows)
                figure.axes[0].set_ylim(-0.04, max(1, rows["highest"].max()) + 0.04)
                gallery.add(name, title, caption, figure, rows)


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
    given = [models] if isinstance(models, str | os.PathLike) else list(models)
    study = Path(given[0]) if len(given) == 1 and is_study(given[0]) else None
    home = study / "inspection" if study else out
    if home is None:
        raise InputError("only a study has a place of its own for these figures. Pass --out DIR.")
    source, gallery, specs = open_source(data, **options), _Gallery(Path(home)), []
    for model in given:
        specs += _best_runs(Study(model)) if is_study(model) else [str(model)]
    with trusting(trust_code):
        _draw_models(gallery, specs, source, images)
        if study:
            _draw_locality(gallery, study, source, images)
    if out is not None and Path(out).resolve() != gallery.folder.resolve():
        shutil.copytree(gallery.folder, out, dirs_exist_ok=True)
    return Path(out or home)


def compare_inference(
    names: Iterable[str], image_sizes: Iterable[int], batch_size: int = 32, out: str | os.PathLike[str] | None = None
) -> list[dict[str, Any]]:
    """Return each model's inference speed and peak memory at each input size, and with `out` draw them there."""
    rows = measure_inference(names, image_sizes, batch_size)
    if out is not None:
        gallery, table = _Gallery(Path(out)), pd.DataFrame(rows)
        for column, title in (("images_per_second", "Inference speed"), ("peak_bytes", "Inference memory")):
            gallery.add(
                column,
                title,
                "Measured on untrained models.",
                inspection_figures.inference_figure(table, column),
                table,
            )
    return rows

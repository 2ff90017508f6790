"""An export's model card."""

from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from scaling.errors import listed
from scaling.models.trained import Trained
from scaling.stats.cluster_error import Clusters, share_variance
from scaling.study.damage import read_result
from scaling.study.folder import read_right_answers, read_test_groups
from scaling.study.overlap import GROUPS, overlap_warnings
from scaling.study.run import Run
from scaling.study.units import format_count, format_flops
from scaling.tables.export import markdown_text, to_markdown

_MOST_CLASSES = 30
_SCORES = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy", "calibration_error": "Calibration error"}


def _tables(run: Run, result: dict[str, Any]) -> Iterator[str]:
    metrics, config = result["metrics"], run.config
    scores = [
        {"Split": name}
        | {title: f"{metrics[key]:.2%}" for own, title in _SCORES.items() if (key := f"{split}/{own}") in metrics}
        for split, name in (("test", f"Test, {metrics.get('test/images', 0):,} images"), ("val", "Validation"))
        if f"{split}/accuracy" in metrics
    ]
    for row in scores:
        if row["Split"] == "Validation":
            # That one was taken before the temperature was fitted.
            row.pop(_SCORES["calibration_error"], None)
    yield to_markdown(pd.DataFrame(scores), "Its scores, as measured when it was trained:") if scores else ""
    latency = metrics.get("latency_seconds")
    length = f"{run.steps:,} steps of {config.batch_size}"
    recipe = f"{config.optimizer}, lr {config.lr:g}, weight decay {config.weight_decay:g}"
    recipe += f", augmentation {config.augmentation}, seed {config.seed}"
    if config.freeze:
        recipe += f", freeze {config.freeze}"
    if run.is_probe:
        length = "one pass of the frozen backbone"
        recipe = "logistic regression on its features"
    facts = {
        "Data": f"{run.data_name}{' (synthetic)' * run.synthetic}, {run.epoch_images:,} training images",
        "Data fingerprint": run.data_fingerprint,
        "Pretrained as": run.start and f"{config.model}, whose own data and licence apply too",
        "Training": f"{length}, {format_flops(run.train_flops)} FLOPs",
        "Recipe": recipe,
        "Parameters": format_count(run.params),
        "FLOPs for an image": run.inference_flops and format_flops(run.inference_flops),
        "Latency for an image": latency and f"{1000 * latency:.3g} ms on {result['provenance'].get('hardware')}",
        "Run": f"{run.id}, by vit-scaling {result['provenance'].get('code')}",
    }
    yield to_markdown(pd.DataFrame([fact for fact in facts.items() if fact[1]], columns=["", " "]), "How it was made:")


def _about_the_error(metrics: dict[str, float], run_dir: Path) -> str:
    images, accuracy = int(metrics["test/images"]), metrics["test/accuracy"]
    variance, basis = share_variance(accuracy, images), "on images like these"
    if groups := int(metrics.get(GROUPS, 0)):
        recorded, answers = read_test_groups(run_dir), read_right_answers(run_dir)
        clusters = Clusters(np.array(recorded) if recorded else np.arange(images) % groups)
        is_on_record = recorded and answers is not None and len(answers) == len(recorded)
        togetherness = clusters.togetherness(np.array([answers], float)) if is_on_record else 1.0
        variance = clusters.variance(accuracy, togetherness)
        basis = f"over groups of related images, of which the test split has {groups:,}"
    return f"The test accuracy has a standard error of {100 * variance**0.5:.1f} points, {basis}."


def _cautions(metrics: dict[str, float], run_dir: Path) -> Iterator[str]:
    if "test/accuracy" not in metrics:
        yield "It has no test score on record."
        return
    if metrics.get("test/images"):
        yield _about_the_error(metrics, run_dir)
    yield from overlap_warnings(metrics)
    if metrics["test/accuracy"] <= metrics.get("test/majority_share", 0):
        yield "It is no better than always answering with the majority class."


def model_card(trained: Trained, config: dict[str, Any], onnx: bool) -> str:
    names, shape = config["label_names"], trained.architecture
    result = read_result(Path(trained.spec)) if trained.run else None
    classes = [*map(markdown_text, names[:_MOST_CLASSES]), *["more"] * (len(names) > _MOST_CLASSES)]
    template = (files("scaling.deploy") / "card.md").read_text(encoding="utf-8")
    return jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        name=markdown_text(f"{trained.run.label} on {trained.run.data_name}" if trained.run else trained.name),
        classes=listed(classes, "and"),
        tables=_tables(trained.run, result) if trained.run and result else (),
        cautions=_cautions(result["metrics"] if result else {}, Path(trained.spec)),
        needs=", and transformers" if shape.hf_config else ", and what `code/` imports" if shape.factory else "",
        config=config,
        steps=config["preprocessing"],
        onnx=onnx,
    )

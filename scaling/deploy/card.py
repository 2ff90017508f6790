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

_MOST_LISTED_CLASSES = 30
_SCORES = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy", "calibration_error": "Calibration error"}


def _scores_table(metrics: dict[str, float]) -> str:
    rows = []
    for split, name in (("test", f"Test, {metrics.get('test/images', 0):,} images"), ("val", "Validation")):
        if f"{split}/accuracy" not in metrics:
            continue
        row = {"Split": name}
        for score, title in _SCORES.items():
            key = f"{split}/{score}"
            # The validation split's calibration error was measured before the temperature was fitted.
            if key in metrics and key != "val/calibration_error":
                row[title] = f"{metrics[key]:.2%}"
        rows.append(row)
    return to_markdown(pd.DataFrame(rows), "Its scores, as measured when it was trained:") if rows else ""


def _training_table(run: Run, result: dict[str, Any]) -> str:
    config = run.config
    latency = result["metrics"].get("latency_seconds")
    data_name = f"{run.data_name} (synthetic)" if run.synthetic else run.data_name
    length = f"{run.steps:,} steps of {config.batch_size}"
    recipe = f"{config.optimizer}, lr {config.lr:g}, weight decay {config.weight_decay:g}"
    recipe += f", augmentation {config.augmentation}, seed {config.seed}"
    if config.freeze:
        recipe += f", freeze {config.freeze}"
    if run.is_probe:
        length = "one pass of the frozen backbone"
        recipe = "logistic regression on its features"
    facts = {
        "Data": f"{data_name}, {run.epoch_images:,} training images",
        "Data fingerprint": run.data_fingerprint,
        "Pretrained as": run.start and f"{config.model}, whose own data and licence apply too",
        "Training": f"{length}, {format_flops(run.train_flops)} FLOPs",
        "Recipe": recipe,
        "Parameters": format_count(run.params),
        "FLOPs for an image": run.inference_flops and format_flops(run.inference_flops),
        "Latency for an image": latency and f"{1000 * latency:.3g} ms on {result['provenance'].get('hardware')}",
        "Run": f"{run.id}, by vit-scaling {result['provenance'].get('code')}",
    }
    rows = [(title, fact) for title, fact in facts.items() if fact]
    return to_markdown(pd.DataFrame(rows, columns=["", " "]), "How it was made:")


def _standard_error_sentence(metrics: dict[str, float], run_dir: Path) -> str:
    images = int(metrics["test/images"])
    accuracy = metrics["test/accuracy"]
    if group_count := int(metrics.get(GROUPS, 0)):
        groups = read_test_groups(run_dir)
        answers = read_right_answers(run_dir)
        # If the run did not record each image's group, the groups are taken to be of equal size.
        clusters = Clusters(np.array(groups) if groups else np.arange(images) % group_count)
        if groups and answers is not None and len(answers) == len(groups):
            correlation = clusters.intraclass_correlation(np.array([answers], float))
        else:
            # Without the answers, assume the worst: a group's images are all right or all wrong.
            correlation = 1.0
        variance = clusters.variance(accuracy, correlation)
        basis = f"over groups of related images, of which the test split has {group_count:,}"
    else:
        variance = share_variance(accuracy, images)
        basis = "on images like these"
    return f"The test accuracy has a standard error of {100 * variance**0.5:.1f} points, {basis}."


def _cautions(metrics: dict[str, float], run_dir: Path) -> Iterator[str]:
    if "test/accuracy" not in metrics:
        yield "It has no test score on record."
        return
    if metrics.get("test/images"):
        yield _standard_error_sentence(metrics, run_dir)
    yield from overlap_warnings(metrics)
    if metrics["test/accuracy"] <= metrics.get("test/majority_share", 0):
        yield "It is no better than always answering with the majority class."


def model_card(trained: Trained, config: dict[str, Any], onnx: bool) -> str:
    run = trained.run
    result = read_result(Path(trained.spec)) if run else None
    classes = [markdown_text(name) for name in config["label_names"][:_MOST_LISTED_CLASSES]]
    if len(config["label_names"]) > _MOST_LISTED_CLASSES:
        classes.append("more")
    needs = ""
    if trained.architecture.hf_config:
        needs = ", and transformers"
    elif trained.architecture.factory:
        needs = ", and what `code/` imports"
    template = (files("scaling.deploy") / "templates/card.md").read_text(encoding="utf-8")
    return jinja2.Template(template, trim_blocks=True, keep_trailing_newline=True).render(
        name=markdown_text(f"{run.label} on {run.data_name}" if run else trained.name),
        classes=listed(classes, "and"),
        tables=[_scores_table(result["metrics"]), _training_table(run, result)] if run and result else [],
        cautions=_cautions(result["metrics"] if result else {}, Path(trained.spec)),
        needs=needs,
        config=config,
        preprocessing=config["preprocessing"],
        onnx=onnx,
    )

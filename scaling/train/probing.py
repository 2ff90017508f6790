"""A linear probe as a run: a head that is fitted to the cached features of a trained model, in place of any steps."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import nn

from scaling.data.folds import fold_of_each, groups_of
from scaling.data.source import Source, capped_indices
from scaling.data.subsets import subset_indices
from scaling.data.transforms.augment import evaluation_framing, one_hot
from scaling.errors import InputError
from scaling.models.fast import speed_up
from scaling.models.trained import backbone_of
from scaling.study.folder import Row, Status, Study
from scaling.study.resources import Resources
from scaling.study.run import Run
from scaling.train import ranks
from scaling.train.devices import default_device
from scaling.train.evaluation import Evaluation, Finished, evaluate, metrics_of_test
from scaling.train.features import Extractor, Features, Stopped, features_name
from scaling.train.history import Diverged
from scaling.train.logistic import NEVER_HELD_OUT, Head, fit_logistic
from scaling.train.provenance import provenance

USUAL_FOLDS = 5
# Bounds the targets and the losses by temperature that are in memory.
_SCORED_AT_ONCE = 1024


def scored_indices(run: Run, source: Source) -> dict[str, np.ndarray]:
    """Return where the images that a run learns from or is scored on lie in `train`, `val` and `test`."""
    config = run.config
    indices = {
        "train": subset_indices(source, run.subset_size, config.subset_seed, config.stratified),
        "val": capped_indices(source.val, config.max_val_images),
    }
    if config.max_test_images != 0:
        indices["test"] = capped_indices(source.test, config.max_test_images)
    return indices


class Probe:
    """The probe of a run's first weights, on that run's images. Every rank makes one, and they share the features."""

    def __init__(
        self,
        run: Run,
        source: Source,
        resources: Resources,
        device: torch.device,
        should_stop: Callable[[], bool] = bool,
    ) -> None:
        if source.fingerprint != run.data_fingerprint:
            raise InputError(f"{run.config.data} changed after this run was planned. Run the sweep again.")
        self._run = run
        self._source = source
        self._device = device
        self._indices = scored_indices(run, source)
        self._folds = run.config.folds or (USUAL_FOLDS if run.config.refit else None)
        is_fast = resources.fast_layers and not run.codes

        def load_network() -> nn.Module:
            network = backbone_of(run)
            return (speed_up(network) if is_fast else network).to(device)

        self._extractor = Extractor(
            load_network,
            evaluation_framing(run),
            device,
            features_name(run.start_fingerprint, run.architecture, is_fast),
            resources.loaders(wanted=device.type == "cuda" and source.encoded),
            should_stop,
        )

    def _features(self, name: str) -> Features:
        split = getattr(self._source, name)
        indices = self._indices[name]
        split_key = f"{self._source.fingerprint} {name}"
        if ranks.world_size() > 1:
            share = indices[ranks.rank() :: ranks.world_size()]
            if len(share):
                self._extractor.features(split, share, split_key)
            # Only to wait for the others.
            ranks.any_rank(True)
        features = self._extractor.features(split, indices, split_key)
        if not np.isfinite(features.values).all():
            raise Diverged(0)
        return features

    def _labels(self, *names: str) -> np.ndarray:
        return np.concatenate([getattr(self._source, name).labels(self._indices[name]) for name in names])

    def _targets(self, labels: np.ndarray) -> torch.Tensor:
        return one_hot(torch.from_numpy(labels), len(self._source.classes)).to(self._device)

    @cached_property
    def _train_and_val(self) -> Features:
        """The training images, and after them the validation images."""
        return Features(*map(np.concatenate, zip(self._features("train"), self._features("val"), strict=True)))

    def _models(self) -> tuple[np.ndarray, np.ndarray]:
        """Return which images each model is fitted on, the final one first, and the model that holds out each image."""
        is_val = np.arange(len(self._train_and_val.values)) >= self._run.subset_size
        if not self._folds:
            return ~is_val[:, None], np.where(is_val, 0, NEVER_HELD_OUT)
        groups = groups_of(self._source, {name: self._indices[name] for name in ("train", "val")})
        held_out_by = 1 + fold_of_each(self._labels("train", "val")[:, 0], groups, self._folds, self._run.config.seed)
        return held_out_by[:, None] != np.arange(held_out_by.max() + 1), held_out_by

    @cached_property
    def head(self) -> Head:
        config = self._run.config
        is_fitted, held_out_by = (torch.from_numpy(values).to(self._device) for values in self._models())
        features = torch.from_numpy(self._train_and_val.values).to(self._device)
        targets = self._targets(self._labels("train", "val"))
        return fit_logistic(features, targets, is_fitted, held_out_by, config.loss, config.balance_classes)

    def _evaluate(self, name: str, logits: torch.Tensor, labels: np.ndarray) -> Evaluation:
        stride = ranks.world_size()
        batches = [
            slice(start + ranks.rank(), start + _SCORED_AT_ONCE, stride)
            for start in range(0, len(labels), _SCORED_AT_ONCE)
        ]
        answers = ((places, logits[places], self._targets(labels[places])) for places in batches)
        return evaluate(answers, name, labels, self._run, self._source.classes, self._device)

    def finish(self) -> Finished:
        """Fit and score it. Under `folds`, the validation scores are over the training and validation images."""
        run = self._run
        loading_seconds, forward_seconds = self._train_and_val.seconds[: run.epoch_images].sum(axis=0)
        # What the features took when they were computed. Fitting the head is a small part.
        seconds = float(loading_seconds + forward_seconds)
        head = self.head
        train_logits, val_logits = head.held_out_logits.tensor_split([run.subset_size])
        logits = {"train": train_logits, "val": val_logits} if self._folds else {"val": val_logits}
        val = self._evaluate("val", torch.cat(list(logits.values())), self._labels(*logits))
        row: Row = {"step": run.steps, "images_seen": run.images_seen, "train_flops": run.train_flops}
        metrics = {"train_seconds": seconds, "train/loss": head.train_loss, **val.scores}
        history = [row | metrics]
        metrics |= val.further | {"images_per_second": run.epoch_images / seconds}
        metrics["data_wait_share"] = float(loading_seconds) / seconds
        test = None
        if "test" in self._indices:
            test_features = torch.from_numpy(self._features("test").values).to(self._device)
            logits["test"] = test_features @ head.weight.T + head.bias
            test = self._evaluate("test", logits["test"], self._labels("test"))
            metrics |= metrics_of_test(test, run, self._source)
        return Finished(metrics, history, 1.0, test, {name: values.cpu().clone() for name, values in logits.items()})


def fit_probe(run: Run, study: Study, source: Source, resources: Resources, should_stop: Callable[[], bool]) -> bool:
    """Fit a probe and record it, and return whether it finished. It keeps its head, and no copy of its backbone."""
    device = default_device()
    if device.type == "cuda":
        device = torch.device("cuda", ranks.rank() % resources.devices)
    # Ranks would stop at different moments, and wait for each other.
    probe = Probe(run, source, resources, device, should_stop if ranks.world_size() == 1 else bool)
    try:
        finished = probe.finish()
    except Stopped:
        study.set_status(run, Status("interrupted", 0, "stopped by a signal"))
        return False
    if ranks.rank() == 0:
        weights = {"weight": probe.head.weight.cpu(), "bias": probe.head.bias.cpu()}
        finished.record(study, run, source, weights, provenance(device, resources, compiled=False))
    return True

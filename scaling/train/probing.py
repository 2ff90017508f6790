"""A linear probe as a run: it takes no training steps, and fits a head to a trained model's cached features."""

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
from scaling.train.features import Extractor, Features, Stopped, concatenate_features, features_name, never_stop
from scaling.train.history import Diverged
from scaling.train.logistic import NEVER_HELD_OUT, Head, fit_logistic
from scaling.train.provenance import provenance

# The folds of cross-validation where a probe needs some and its settings give none.
DEFAULT_FOLDS = 5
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
    """A linear probe of the weights that a run starts from. Every rank makes one, and they share the feature cache."""

    def __init__(
        self,
        run: Run,
        source: Source,
        resources: Resources,
        device: torch.device,
        should_stop: Callable[[], bool] = never_stop,
    ) -> None:
        if source.fingerprint != run.data_fingerprint:
            raise InputError(f"{run.config.data} changed after this run was planned. Run the sweep again.")
        self._run = run
        self._source = source
        self._device = device
        self._indices = scored_indices(run, source)
        # A refit learns from the validation images too, so only folds can hold images out.
        self._folds = run.config.folds or (DEFAULT_FOLDS if run.config.refit else None)
        uses_fast_layers = resources.fast_layers and not run.user_code

        def load_network() -> nn.Module:
            network = backbone_of(run)
            return (speed_up(network) if uses_fast_layers else network).to(device)

        self._extractor = Extractor(
            load_network,
            evaluation_framing(run),
            device,
            features_name(run.start_fingerprint, run.architecture, uses_fast_layers),
            resources.loaders(wanted=device.type == "cuda" and source.encoded),
            should_stop,
        )

    def _features(self, name: str) -> Features:
        split = getattr(self._source, name)
        indices = self._indices[name]
        split_key = f"{self._source.fingerprint} {name}"
        if ranks.world_size() > 1:
            # Each rank caches its part of the images, waits for the others, and then reads all of them.
            rank_indices = indices[ranks.rank() :: ranks.world_size()]
            if len(rank_indices):
                self._extractor.features(split, rank_indices, split_key)
            ranks.any_rank(True)  # Used only as a barrier.
        features = self._extractor.features(split, indices, split_key)
        if not np.isfinite(features.values).all():
            raise Diverged(0, "the model's features are not finite; probe another model")
        return features

    def _labels(self, *names: str) -> np.ndarray:
        return np.concatenate([getattr(self._source, name).labels(self._indices[name]) for name in names])

    def _targets(self, labels: np.ndarray) -> torch.Tensor:
        return one_hot(torch.from_numpy(labels), len(self._source.classes)).to(self._device)

    @cached_property
    def _train_and_val(self) -> Features:
        """The training images, and after them the validation images."""
        return concatenate_features(self._features("train"), self._features("val"))

    def _fitted_and_held_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Return `is_fitted` [images, models] and `held_out_by` [images], for `fit_logistic`.

        Model 0 is the final one. Without folds it is the only one, and holds out the validation images. With folds it
        is fitted on every image, and each further model holds out one fold.
        """
        is_val = np.arange(len(self._train_and_val.values)) >= self._run.subset_size
        if not self._folds:
            return ~is_val[:, None], np.where(is_val, 0, NEVER_HELD_OUT)
        groups = groups_of(self._source, {name: self._indices[name] for name in ("train", "val")})
        first_labels = self._labels("train", "val")[:, 0]
        held_out_by = 1 + fold_of_each(first_labels, groups, self._folds, self._run.config.seed)
        models = np.arange(held_out_by.max() + 1)
        is_fitted = held_out_by[:, None] != models
        return is_fitted, held_out_by

    @cached_property
    def head(self) -> Head:
        config = self._run.config
        is_fitted, held_out_by = (torch.from_numpy(values).to(self._device) for values in self._fitted_and_held_out())
        features = torch.from_numpy(self._train_and_val.values).to(self._device)
        targets = self._targets(self._labels("train", "val"))
        return fit_logistic(features, targets, is_fitted, held_out_by, config.loss, config.balance_classes)

    def _evaluate(self, name: str, logits: torch.Tensor, labels: np.ndarray) -> Evaluation:
        # The ranks take the images of each batch in turn.
        batches = [
            slice(start + ranks.rank(), start + _SCORED_AT_ONCE, ranks.world_size())
            for start in range(0, len(labels), _SCORED_AT_ONCE)
        ]
        batch_logits = ((rows, logits[rows], self._targets(labels[rows])) for rows in batches)
        return evaluate(batch_logits, name, labels, self._run, self._source.classes, self._device)

    def finish(self) -> Finished:
        """Fit and score the head. Under `folds`, the validation scores are over the training and validation images."""
        run = self._run
        # A probe's time is what its features took when they were computed. Fitting the head is small, and not counted.
        loading_seconds, forward_seconds = self._train_and_val.seconds[: run.epoch_images].sum(axis=0)
        seconds = float(loading_seconds + forward_seconds)
        head = self.head
        train_logits, val_logits = head.held_out_logits.tensor_split([run.subset_size])
        logits = {"train": train_logits, "val": val_logits} if self._folds else {"val": val_logits}
        held_out_splits = list(logits)
        val = self._evaluate("val", torch.cat(list(logits.values())), self._labels(*held_out_splits))
        spent: Row = {"step": run.steps, "images_seen": run.images_seen, "train_flops": run.train_flops}
        metrics = {"train_seconds": seconds, "train/loss": head.train_loss, **val.scores}
        history = [spent | metrics]
        metrics |= val.extra_scores
        metrics["images_per_second"] = run.epoch_images / seconds
        metrics["data_wait_share"] = float(loading_seconds) / seconds
        test = None
        if "test" in self._indices:
            test_features = torch.from_numpy(self._features("test").values).to(self._device)
            logits["test"] = test_features @ head.weight.T + head.bias
            test = self._evaluate("test", logits["test"], self._labels("test"))
            metrics |= metrics_of_test(test, run, self._source)
        cpu_logits = {name: values.cpu().clone() for name, values in logits.items()}
        temperature = 1.0  # The head is calibrated already.
        return Finished(metrics, history, temperature, test, cpu_logits)


def fit_probe(run: Run, study: Study, source: Source, resources: Resources, should_stop: Callable[[], bool]) -> bool:
    """Fit a probe and record it, and return whether it finished. It keeps its head, and no copy of its backbone."""
    device = default_device()
    if device.type == "cuda":
        device = torch.device("cuda", ranks.rank() % resources.devices)
    if ranks.world_size() > 1:
        # Ranks would stop at different moments, and leave the others waiting.
        should_stop = never_stop
    probe = Probe(run, source, resources, device, should_stop)
    try:
        finished = probe.finish()
    except Stopped:
        study.set_status(run, Status("interrupted", 0, "stopped by a signal"))
        return False
    if ranks.rank() == 0:
        weights = {"weight": probe.head.weight.cpu(), "bias": probe.head.bias.cpu()}
        finished.record(study, run, source, weights, provenance(device, resources, compiled=False))
    return True

"""A head for a network whose objective trains none: the paper's ridge probe, written into its last layer."""

from typing import Any

import numpy as np
import torch

from scaling.data.keyed_random import key
from scaling.data.source import shuffled
from scaling.data.transforms.augment import evaluation_framing
from scaling.data.transforms.resizing import normalise
from scaling.models.build import classifier_of
from scaling.models.ridge import ridge_classifier
from scaling.train.data_module import RunData
from scaling.train.state import placed_like

_LABELS, _LABELS_A_CLASS = 1000, 10


@torch.no_grad()
def fit_head(module: Any, data: RunData) -> None:
    """Fit it on a few of the run's training images. Every rank computes the same."""
    run, head, found = module.run, classifier_of(module.network), list[torch.Tensor]()
    count = min(run.subset_size, max(_LABELS, _LABELS_A_CLASS * run.architecture.classes))
    split, framing = shuffled(data.subset, key("head"), 0, count), evaluation_framing(run)
    with head.register_forward_pre_hook(lambda _, inputs: found.append(inputs[0].flatten(1).float().cpu())):
        for indices in np.array_split(np.arange(count), -(-count // data.held_out_batch_size)):
            module(normalise(split.render(split.load(indices, framing).to(module.device), framing)))
    if not (features := torch.cat(found)).isfinite().all():
        return
    weights, bias = ridge_classifier(features.numpy(), split.labels(np.arange(count)), run.architecture.classes)
    for own, fitted in zip(head.parameters(), (weights.T, bias), strict=False):
        own.copy_(placed_like(torch.tensor(fitted, dtype=own.dtype).reshape(own.shape), own))

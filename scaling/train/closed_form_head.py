"""A head for a network whose objective trains none: the paper's ridge probe, written into its last layer."""

import math
from typing import Any

import numpy as np
import torch

from scaling.data.keyed_random import key
from scaling.data.source import shuffled
from scaling.data.transforms.augment import evaluation_framing
from scaling.data.transforms.resizing import normalise
from scaling.models.head import classifier_of
from scaling.models.ridge import ridge_classifier
from scaling.train.data_module import RunData
from scaling.train.state import placed_like

# The head is fitted before every validation, so it uses few images: the larger of these two counts.
_MIN_IMAGES = 1000
_IMAGES_PER_CLASS = 10


@torch.no_grad()
def fit_head(module: Any, data: RunData) -> None:
    """Fit the head on a few of the run's training images. Every rank computes the same one."""
    run = module.run
    head = classifier_of(module.network)
    count = min(run.subset_size, max(_MIN_IMAGES, _IMAGES_PER_CLASS * run.architecture.classes))
    split = shuffled(data.subset, key("head"), 0, count)
    framing = evaluation_framing(run)
    head_inputs: list[torch.Tensor] = []
    with head.register_forward_pre_hook(lambda _, inputs: head_inputs.append(inputs[0].flatten(1).float().cpu())):
        for indices in np.array_split(np.arange(count), math.ceil(count / data.held_out_batch_size)):
            loaded = split.load(indices, framing).to(module.device)
            module(normalise(split.render(loaded, framing)))
    features = torch.cat(head_inputs)
    if not features.isfinite().all():
        # The run has diverged, which its scores will show.
        return
    weights, bias = ridge_classifier(features.numpy(), split.labels(np.arange(count)), run.architecture.classes)
    # Not strict, since a head may have no bias.
    for parameter, fitted in zip(head.parameters(), (weights.T, bias), strict=False):
        value = torch.tensor(fitted, dtype=parameter.dtype).reshape(parameter.shape)
        parameter.copy_(placed_like(value, parameter))

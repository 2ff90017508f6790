"""A run's network before its first step, and what it takes from the training images."""

import math

import torch
from torch import nn

from scaling.data.keyed_random import key
from scaling.data.source import class_counts
from scaling.models.build import build_model
from scaling.models.initialising import first_convolution, start_near_identity, whiten
from scaling.models.layers import freeze_layers
from scaling.models.trained import adapt_weights, start_of
from scaling.study.run import Run
from scaling.train import state
from scaling.train.data_module import RunData
from scaling.train.scoring import default_head_bias

# The sample for `whiten`: enough to estimate a patch's covariance, and under a thousandth of a run of 1e11 FLOPs.
_PATCHES_PER_DIMENSION = 100
_MIN_WHITENING_IMAGES = 128


def new_network(run: Run, *, with_start: bool = True) -> nn.Module:
    """Return a run's network as it is before the first step. `with_start` loads any pre-trained weights."""
    config = run.config
    seed = key("weights", config.seed)
    if run.user_code:
        state.reseed(seed)
    else:
        torch.manual_seed(seed)
    bias = default_head_bias(config.loss, run.architecture.classes) if config.head_bias is None else config.head_bias
    network = build_model(
        run.architecture, dropout=config.dropout, stochastic_depth=config.stochastic_depth, head_bias=bias
    )
    if config.init == "identity":
        start_near_identity(network)
    if run.start and with_start:
        adapt_weights(network, start_of(run).body())
    freeze_layers(network, config.freeze)
    return network


def whiten_first_layer(network: nn.Module, run: Run, data: RunData) -> None:
    layer = first_convolution(network)
    shape = run.architecture
    patches_per_image = (shape.image_size // layer.kernel_size[0]) ** 2
    patch_dimensions = layer.weight[0].numel()
    image_count = math.ceil(_PATCHES_PER_DIMENSION * patch_dimensions / max(1, patches_per_image))
    images = data.some_images(max(image_count, _MIN_WHITENING_IMAGES))
    stem_has_activation = bool(shape.conv_width) and not shape.linear_stem
    whiten(layer, images, in_pairs=stem_has_activation)


def class_shares(run: Run, data: RunData) -> torch.Tensor:
    """Return each class's share of the training images. A class that the subset lacks counts as half of an image."""
    counts = class_counts(data.subset, run.architecture.classes).clip(min=0.5)
    return torch.tensor(counts / counts.sum(), dtype=torch.float32)

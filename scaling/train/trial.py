"""A trial step of a run before any worker starts, to find errors early and to count an unusual step's FLOPs."""

from contextlib import suppress

import torch

from scaling.errors import InputError
from scaling.models.cost import is_small
from scaling.models.flop_counter import Count, counting
from scaling.models.latency import one_thread
from scaling.models.user_code import blaming_user_code
from scaling.study.run import Run
from scaling.train.objectives import make_objective
from scaling.train.optimizers import TORCH_OPTIMIZERS, network_optimizer
from scaling.train.starting import new_network
from scaling.train.state import own_random_state

# BatchNorm needs at least two images to train.
_IMAGES = 2


def needs_no_trial(run: Run) -> bool:
    """Tell whether a run needs no trial: its step is known to work, and costs three forward passes."""
    shape = run.architecture
    is_untried = shape.factory or shape.hf_config or (shape.timm_name and not run.start)
    return run.config.objective == "classify" and not run.config.freeze and not is_untried


def step_cost(run: Run) -> Count:
    """Return the FLOPs of one image's forward and backward pass, a teacher's included."""
    shape = run.architecture
    with own_random_state(), torch.enable_grad(), blaming_user_code(shape.factory, run.objective_code):
        network = new_network(run, with_start=False)
        objective = make_objective(network, run)
        # The usual price of three forward passes includes a gradient for the images, so this count does too. A run
        # with frozen layers is counted without it, or the backward pass would have to go through them.
        images = torch.rand(_IMAGES, 3, shape.image_size, shape.image_size, requires_grad=not run.config.freeze)
        targets = torch.nn.functional.one_hot(torch.arange(_IMAGES) % shape.classes, shape.classes).float()
        with counting() as count:
            losses = objective.losses(network, images.clone(), targets)
            if not isinstance(losses, torch.Tensor) or losses.shape != (_IMAGES,):
                raise InputError(f"{run.config.objective} must return one loss for each image. Use reduction='none'.")
            losses.sum().backward()
    return Count(count.flops // _IMAGES, count.unknown)


def _optimizer_products(run: Run, device: str) -> int:
    with own_random_state(), torch.device(device):
        network = new_network(run, with_start=False)
    weights = dict(network.named_parameters())
    for weight in weights.values():
        weight.grad = torch.rand(weight.shape, generator=torch.Generator().manual_seed(0), device=device)
    optimizer = network_optimizer(network, weights, run.config)
    with own_random_state():
        # The first step of some optimisers only sets up their state.
        optimizer.step()
        with counting() as count:
            optimizer.step()
    return count.flops


def optimizer_cost(run: Run) -> int:
    """Return the FLOPs of the matrix products in one step of a run's optimiser."""
    if run.config.optimizer in TORCH_OPTIMIZERS:
        return 0
    if not (run.architecture.factory or is_small(run.architecture)):
        # Some optimisers read their tensors' values, which the meta device does not have.
        with suppress(Exception):
            return _optimizer_products(run, "meta")
    with one_thread():
        return _optimizer_products(run, "cpu")

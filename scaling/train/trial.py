"""One step of a run before any worker starts: to find its mistakes, and its cost where that is not the usual."""

import torch

from scaling.errors import InputError
from scaling.models.flop_counter import Count, counting
from scaling.models.user_code import own_lines
from scaling.study.run import Run
from scaling.train.module import new_network
from scaling.train.objectives import make_objective
from scaling.train.state import own_random_state

_IMAGES = 2


def is_usual(run: Run) -> bool:
    """Tell a run whose step costs three forward passes, and is known to work."""
    shape, config = run.architecture, run.config
    return config.objective == "classify" and not (
        config.freeze or shape.factory or shape.hf_config or (shape.timm_name and not run.start)
    )


def step_cost(run: Run) -> Count:
    """Return the FLOPs of one image's forward and backward pass, a teacher's included."""
    shape = run.architecture
    with own_random_state(), torch.enable_grad(), own_lines(shape.factory, run.objective_code):
        network = new_network(run, with_start=False)
        objective = make_objective(network, run)
        # The usual count has a gradient for the first layer's input too. Frozen layers spare it.
        images = torch.rand(_IMAGES, 3, shape.image_size, shape.image_size, requires_grad=not run.config.freeze)
        targets = torch.nn.functional.one_hot(torch.arange(_IMAGES) % shape.classes, shape.classes).float()
        with counting() as count:
            losses = objective.losses(network, images.clone(), targets)
            if not isinstance(losses, torch.Tensor) or losses.shape != (_IMAGES,):
                raise InputError(f"{run.config.objective} must return one loss for each image. Use reduction='none'.")
            losses.sum().backward()
    return Count(count.flops // _IMAGES, count.unknown)

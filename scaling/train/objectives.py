"""What a network is trained to do: classify, predict masked patches, imitate a teacher, or what a user writes."""

import inspect
import json
from typing import Any

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from scaling.errors import InputError, listed, require
from scaling.models.head import head_name
from scaling.models.trained import load_trained
from scaling.models.user_code import running
from scaling.study.run import Run
from scaling.train.scoring import image_losses

# `MaskedPatch` predicts each channel's mean at one of this many levels, which makes 512 colours.
_COLOUR_LEVELS = 8


class Objective(nn.Module):
    """Subclass this and override `losses`. Further arguments of `__init__` come from `objective_args`.

    Its own parameters are trained and checkpointed with the network's, but are no part of the trained model.
    Where `trains_head` is false, the head is instead fitted in closed form before each validation.
    """

    trains_head = True

    def __init__(self, network: nn.Module, run: Run) -> None:
        super().__init__()
        require(isinstance(run, Run), "an Objective's run", run, "what scaling.plan_run returns")
        self.run = run
        # Each class's share of the training images. It is set only under `balance_classes`.
        self.class_shares: torch.Tensor | None = None

    def label_losses(self, logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return each image's loss under the run's `loss`, `label_smoothing` and `balance_classes`."""
        config = self.run.config
        if self.class_shares is None:
            return image_losses(logits, targets, config.loss, config.label_smoothing)
        self.class_shares = self.class_shares.to(logits.device)
        shares = self.class_shares
        # Logit adjustment (Menon et al. 2021, arXiv 2007.07314): the classes' prior is added to the logits, so the
        # network does not learn it. Smoothing is towards that prior too, or it would favour the rare classes.
        smoothed = targets.lerp(shares * targets.sum(dim=1, keepdim=True), config.label_smoothing)
        prior = shares.log() if config.loss == "softmax" else shares.logit()
        return image_losses(logits + prior, smoothed, config.loss)

    def losses(self, network: Any, images: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return [n] losses, for images [n, 3, size, size] in [-1, 1] and targets [n, classes]."""
        return self.label_losses(network(images), targets)


def _token_index(positions: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    """Return the index that gathers whole tokens at `positions` [n, count] from `tokens` [n, patches, width]."""
    return positions[..., None].expand(-1, -1, tokens.shape[2])


class MaskedPatch(Objective):
    """The ViT paper's self-supervision: predict the mean colour of corrupted patches, at 3 bits a channel."""

    trains_head = False

    def __init__(self, network: Any, run: Run, share: float = 0.5) -> None:
        super().__init__(network, run)
        if not isinstance(network, VisionTransformer):
            raise InputError(
                f"masked_patch needs a ViT or a hybrid, and {run.config.model} is neither. Give it another sweep."
            )
        self.grid = network.patch_embed.grid_size[0]
        if not 0 < share <= 1 or self.grid < 2:
            raise InputError("masked_patch needs a share above 0 and up to 1, and several patches to an image.")
        self.corrupted_count = max(1, round(share * self.grid**2))
        self.mask = nn.Parameter(0.02 * torch.randn(network.embed_dim))
        self.colours = nn.Linear(network.embed_dim, _COLOUR_LEVELS**3)

    def _corrupt(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """Of the tokens at `positions`, 80% become the mask, 10% another patch of the image, and 10% stay."""
        count, patches, _ = tokens.shape
        draws = torch.rand(count, self.corrupted_count, 1, device=tokens.device)
        other_positions = (positions + torch.randint_like(positions, 1, patches)) % patches
        other_tokens = tokens.gather(1, _token_index(other_positions, tokens))
        index = _token_index(positions, tokens)
        unmasked = torch.where(draws < 0.9, other_tokens, tokens.gather(1, index))
        return tokens.scatter(1, index, torch.where(draws < 0.8, self.mask.to(tokens.dtype), unmasked))

    def _patch_colours(self, images: torch.Tensor) -> torch.Tensor:
        """Return [n, patches]: the number of each patch's mean colour."""
        means = F.adaptive_avg_pool2d(images.float(), self.grid).flatten(2)
        levels = ((means + 1) / 2 * _COLOUR_LEVELS).long().clamp(0, _COLOUR_LEVELS - 1)
        red, green, blue = levels.unbind(1)
        return _COLOUR_LEVELS**2 * red + _COLOUR_LEVELS * green + blue

    def losses(self, network: Any, images: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        # The network's layers are called one by one, which skips the hook that normalises its input.
        scale = getattr(network, "input_scale", 1)
        shift = getattr(network, "input_shift", 0)
        tokens = network.patch_embed(images * scale + shift)
        count, patches, _ = tokens.shape
        random_order = torch.rand(count, patches, device=images.device).argsort(dim=1)
        positions = random_order[:, : self.corrupted_count]
        tokens = self._corrupt(tokens, positions)
        tokens = network.norm(network.blocks(network.norm_pre(network._pos_embed(tokens))))
        patch_tokens = tokens[:, network.num_prefix_tokens :]
        logits = self.colours(patch_tokens.gather(1, _token_index(positions, patch_tokens)))
        colours = self._patch_colours(images).gather(1, positions)
        return F.cross_entropy(logits.float().transpose(1, 2), colours, reduction="none").mean(dim=1)


class Distill(Objective):
    """Hinton et al. 2015: match a teacher's softened answers on the very images that the student sees."""

    def __init__(self, network: Any, run: Run, temperature: float = 2.0, teacher_weight: float = 0.5) -> None:
        super().__init__(network, run)
        if not (temperature > 0 and 0 <= teacher_weight <= 1):
            raise InputError("distill needs a temperature above 0, and a teacher_weight from 0 to 1.")
        trained = load_trained(run.config.teacher or "")
        if trained.fingerprint != run.teacher_fingerprint:
            raise InputError(f"the weights of {trained.spec} changed after this run was planned. Plan it again.")
        # In a tuple, so that it is neither trained nor saved.
        self._teacher = (trained.network().requires_grad_(False),)
        self._teacher_size = trained.architecture.image_size
        self.temperature = temperature
        self.teacher_weight = teacher_weight

    def losses(self, network: Any, images: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        logits = network(images)
        with torch.no_grad():
            if images.shape[-1] != self._teacher_size:
                images = F.interpolate(images, self._teacher_size, mode="bilinear", antialias=True)
            teacher_logits = self._teacher[0].to(images.device)(images)
        student = F.log_softmax(logits.float() / self.temperature, dim=1)
        teacher = F.log_softmax(teacher_logits.float() / self.temperature, dim=1)
        divergence = F.kl_div(student, teacher, reduction="none", log_target=True).sum(dim=1) * self.temperature**2
        return self.teacher_weight * divergence + (1 - self.teacher_weight) * self.label_losses(logits, targets)


BUILT_IN = {"classify": Objective, "masked_patch": MaskedPatch, "distill": Distill}


def _instantiate(objective_class: Any, network: nn.Module, run: Run) -> Objective:
    if not (inspect.isclass(objective_class) and issubclass(objective_class, Objective)):
        raise InputError(
            f"objective {run.config.objective} is not a subclass of scaling.Objective. Derive it from that."
        )
    arguments = json.loads(run.config.objective_args or "{}")
    try:
        inspect.signature(objective_class).bind(network, run, **arguments)
    except TypeError as error:
        takes = listed(list(inspect.signature(objective_class).parameters)[2:], "and")
        name = objective_class.__name__
        raise InputError(f"objective_args: {error}. After network and run, {name} takes {takes}.") from None
    return objective_class(network, run, **arguments)


def make_objective(network: nn.Module, run: Run) -> Objective:
    """Return a run's objective, having frozen the network's head if the objective does not train it."""
    if run.is_probe:
        raise InputError("a probe takes no steps, so no Trainer fits it. Use scaling.train_run, or set freeze to body.")
    if run.objective_code is None:
        objective = _instantiate(BUILT_IN[run.config.objective], network, run)
    else:
        with running(run.objective_code) as objective_class:
            objective = _instantiate(objective_class, network, run)
    if not objective.trains_head:
        network.get_submodule(head_name(network)).requires_grad_(False)
    return objective

"""What a network is trained to do: classify, predict masked patches, imitate a teacher, or what a user writes."""

import inspect
import json
from typing import Any

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from scaling.errors import InputError, listed, require
from scaling.models.build import head_name
from scaling.models.trained import load_trained
from scaling.models.user_code import running
from scaling.study.run import Run
from scaling.train.scoring import image_losses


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
        # The loss supplies how common each class is, so the network does not learn it (Menon et al. 2021, arXiv
        # 2007.07314). Smoothing towards even shares would then push it towards the rare classes.
        smoothed = targets.lerp(shares * targets.sum(dim=1, keepdim=True), config.label_smoothing)
        prior = shares.log() if config.loss == "softmax" else shares.logit()
        return image_losses(logits + prior, smoothed, config.loss)

    def losses(self, network: Any, images: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return [n] losses, for images [n, 3, size, size] in [-1, 1] and targets [n, classes]."""
        return self.label_losses(network(images), targets)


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
        self.chosen = max(1, round(share * self.grid**2))
        self.mask = nn.Parameter(0.02 * torch.randn(network.embed_dim))
        self.colours = nn.Linear(network.embed_dim, 512)

    def losses(self, network: Any, images: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        scale = getattr(network, "input_scale", 1)
        shift = getattr(network, "input_shift", 0)
        tokens = network.patch_embed(images * scale + shift)
        count, patches, width = tokens.shape
        places = torch.rand(count, patches, device=images.device).argsort(dim=1)[:, : self.chosen]
        index = places[..., None].expand(-1, -1, width)
        # 80% become the mask, 10% another patch of the image, and 10% stay.
        draws = torch.rand(count, self.chosen, 1, device=images.device)
        other_places = (places + torch.randint_like(places, 1, patches)) % patches
        others = tokens.gather(1, other_places[..., None].expand_as(index))
        unmasked = torch.where(draws < 0.9, others, tokens.gather(1, index))
        tokens = tokens.scatter(1, index, torch.where(draws < 0.8, self.mask.to(tokens.dtype), unmasked))
        tokens = network.norm(network.blocks(network.norm_pre(network._pos_embed(tokens))))
        logits = self.colours(tokens[:, network.num_prefix_tokens :].gather(1, index))
        # Each channel's mean goes from [-1, 1] to one of 8 levels, which makes 512 colours.
        levels = ((F.adaptive_avg_pool2d(images.float(), self.grid) + 1) * 4).long().clamp(0, 7).flatten(2)
        colours = (64 * levels[:, 0] + 8 * levels[:, 1] + levels[:, 2]).gather(1, places)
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


def _instantiate(kind: Any, network: nn.Module, run: Run) -> Objective:
    if not (inspect.isclass(kind) and issubclass(kind, Objective)):
        raise InputError(
            f"objective {run.config.objective} is not a subclass of scaling.Objective. Derive it from that."
        )
    arguments = json.loads(run.config.objective_args or "{}")
    try:
        inspect.signature(kind).bind(network, run, **arguments)
    except TypeError as error:
        takes = listed(list(inspect.signature(kind).parameters)[2:], "and")
        raise InputError(f"objective_args: {error}. After network and run, {kind.__name__} takes {takes}.") from None
    return kind(network, run, **arguments)


def make_objective(network: nn.Module, run: Run) -> Objective:
    """Return a run's objective, having frozen the network's head if the objective does not train it."""
    if run.is_probe:
        raise InputError("a probe takes no steps, so no Trainer fits it. Use scaling.train_run, or set freeze to body.")
    if run.objective_code is None:
        objective = _instantiate(BUILT_IN[run.config.objective], network, run)
    else:
        with running(run.objective_code) as kind:
            objective = _instantiate(kind, network, run)
    if not objective.trains_head:
        network.get_submodule(head_name(network)).requires_grad_(False)
    return objective

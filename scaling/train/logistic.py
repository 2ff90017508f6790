"""Logistic regression on features, with its penalty and its temperature chosen on images that it did not fit."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from scaling.train.calibration import LOG_TEMPERATURES, best_temperature, losses_by_temperature
from scaling.train.scoring import image_losses

# L2 penalties on the mean loss, for features scaled to a mean variance of 1: from about 3 down to 1e-5.
# They are tried in this order, until they stop helping.
_PENALTIES = [10 ** (-half_decades / 2) for half_decades in range(-1, 11)]
# L-BFGS needs few iterations, since `_fit` rescales the weights and starts from those of the previous penalty.
_ITERATIONS = 30
# Roughly the loss's second derivative with respect to a logit, once most images are classified correctly.
_CURVATURE = 0.03
# Bounds the logits that are in memory, with their gradients.
_ROWS_AT_ONCE = 16_384
NEVER_HELD_OUT = -1


@dataclass(frozen=True)
class Head:
    """Calibrated logits are features @ `weight`.T + `bias`. `held_out_logits` are [images, classes]."""

    weight: torch.Tensor
    bias: torch.Tensor
    penalty: float
    train_loss: float
    held_out_logits: torch.Tensor


class _Attempt(NamedTuple):
    held_out_loss: float
    penalty: float
    weights: torch.Tensor


def _fit(
    inputs: torch.Tensor,
    targets: torch.Tensor,
    shares: torch.Tensor,
    loss: str,
    penalties: torch.Tensor,
    start: torch.Tensor,
) -> torch.Tensor:
    """Return weights [inputs, models, classes]. Each model gives the images its own `shares` [images, models]."""
    # L-BFGS works on weights / scales, in which the curvature is about 1 in every direction.
    scales = (_CURVATURE * inputs.square().mean(dim=0) + penalties).rsqrt()[:, None, None]
    rescaled_weights = (start / scales).requires_grad_()
    optimizer = torch.optim.LBFGS(
        [rescaled_weights], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )
    models = shares.shape[1]

    def objective() -> torch.Tensor:
        optimizer.zero_grad()
        total = (penalties[:, None, None] * (rescaled_weights * scales).square()).sum() / 2
        total.backward()
        chunks = zip(
            inputs.split(_ROWS_AT_ONCE), targets.split(_ROWS_AT_ONCE), shares.split(_ROWS_AT_ONCE), strict=True
        )
        for rows, row_targets, row_shares in chunks:
            logits = (rows @ (rescaled_weights * scales).flatten(1)).view(len(rows) * models, -1)
            part = image_losses(logits, row_targets.repeat_interleave(models, dim=0), loss) @ row_shares.flatten()
            part.backward()
            total = total.detach() + part.detach()
        return total

    optimizer.step(objective)
    return rescaled_weights.detach() * scales


def _loss_shares(targets: torch.Tensor, is_included: torch.Tensor, balance: bool) -> torch.Tensor:
    """Return each image's share of each model's loss, as [images, models]. With `balance`, classes count equally."""
    shares = is_included.float()
    if balance:
        class_counts = (targets.T @ shares).clamp(min=1)
        label_shares = targets / targets.sum(dim=1, keepdim=True)
        shares = shares * (label_shares @ (1 / class_counts))
    return shares / shares.sum(dim=0)


def _summed_losses(logits: torch.Tensor, targets: torch.Tensor, loss: str, shares: torch.Tensor) -> np.ndarray:
    """Return, at each temperature, the sum of the images' losses weighted by their `shares`."""
    sums = np.zeros(len(LOG_TEMPERATURES))
    for rows in torch.arange(len(logits)).split(_ROWS_AT_ONCE):
        sums += (losses_by_temperature(logits[rows], targets[rows], loss, len(logits)) @ shares[rows]).cpu().numpy()
    return sums


def _principal_axes(centred: torch.Tensor) -> torch.Tensor:
    """Return the matrix that takes centred features to their principal components, scaled to a mean variance of 1."""
    covariance = (centred.T @ centred).cpu().double() / len(centred)
    variances, directions = torch.linalg.eigh(covariance)
    scale = variances.mean().clamp(min=1e-12).sqrt()
    return (directions / scale).float().to(centred.device)


def fit_logistic(
    features: torch.Tensor,
    targets: torch.Tensor,
    is_fitted: torch.Tensor,
    held_out_by: torch.Tensor,
    loss: str,
    balance: bool,
) -> Head:
    """Fit several models at once, each on the images that `is_fitted` [images, models] marks, and return the first.

    `held_out_by` names for each image the model that holds it out, or is `NEVER_HELD_OUT`.
    """
    mean = features.mean(dim=0)
    centred = features - mean
    rotation = _principal_axes(centred)
    # The last input is a constant 1. Its weight is the bias, which has no penalty.
    inputs = torch.nn.functional.pad(centred @ rotation, (0, 1), value=1)
    is_penalised = torch.nn.functional.pad(torch.ones_like(mean), (0, 1))
    shares = _loss_shares(targets, is_fitted, balance)
    held_out = held_out_by != NEVER_HELD_OUT
    held_out_targets = targets[held_out]
    # The held-out images are scored together, as if one model included them all.
    all_included = torch.ones(len(held_out_targets), 1, dtype=torch.bool, device=held_out.device)
    held_out_shares = _loss_shares(held_out_targets, all_included, balance)[:, 0]

    def held_out_logits(weights: torch.Tensor) -> torch.Tensor:
        logits = torch.zeros_like(targets)
        for model in range(is_fitted.shape[1]):
            logits[held_out_by == model] = inputs[held_out_by == model] @ weights[:, model]
        return logits

    weights = torch.zeros(inputs.shape[1], is_fitted.shape[1], targets.shape[1], device=features.device)
    attempts: list[_Attempt] = []
    for penalty in _PENALTIES:
        with torch.enable_grad():
            weights = _fit(inputs, targets, shares, loss, penalty * is_penalised, weights)
        losses = _summed_losses(held_out_logits(weights)[held_out], held_out_targets, loss, held_out_shares)
        # A penalty is judged at its best temperature, since a strong penalty also shrinks the logits.
        held_out_loss = losses.min()
        attempts.append(_Attempt(held_out_loss, penalty, weights))
        # Stop once two weaker penalties in a row have done worse.
        if len(attempts) > 2 and attempts[-3].held_out_loss < min(attempts[-2].held_out_loss, held_out_loss):
            break
    _, penalty, weights = min(attempts, key=lambda attempt: attempt.held_out_loss)
    logits = held_out_logits(weights)
    unweighted_losses = _summed_losses(logits[held_out], held_out_targets, loss, torch.ones_like(held_out_shares))
    temperature = best_temperature(unweighted_losses)
    calibrated = weights[:, 0] / temperature
    train_loss = float(image_losses(inputs @ calibrated, targets, loss) @ shares[:, 0])
    # Fold the rotation and the centring into the head, so that it takes the features as they are.
    weight = rotation @ calibrated[:-1]
    bias = calibrated[-1] - mean @ weight
    return Head(weight.T.contiguous(), bias, penalty, train_loss, logits / temperature)

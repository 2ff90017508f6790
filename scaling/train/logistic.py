"""Logistic regression on features, with its penalty and its temperature chosen on images that it did not fit."""

from dataclasses import dataclass

import numpy as np
import torch

from scaling.train.calibration import LOG_TEMPERATURES, best_temperature, losses_by_temperature
from scaling.train.scoring import image_losses

# On the mean loss, with features scaled to a mean variance of 1. From the strongest down, until they stop helping.
_PENALTIES = [10 ** (-half / 2) for half in range(-1, 11)]
# With the directions rescaled, and a start from the last penalty's weights, L-BFGS needs few.
_ITERATIONS = 30
# About the curvature of the loss in a logit, once most images are right.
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


def _fit(
    inputs: torch.Tensor,
    targets: torch.Tensor,
    shares: torch.Tensor,
    loss: str,
    penalties: torch.Tensor,
    start: torch.Tensor,
) -> torch.Tensor:
    """Return weights [inputs, models, classes]. Each model gives the images its own `shares` [images, models]."""
    scales = (_CURVATURE * inputs.square().mean(dim=0) + penalties).rsqrt()[:, None, None]
    free = (start / scales).requires_grad_()
    optimizer = torch.optim.LBFGS([free], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe")
    models = shares.shape[1]

    def objective() -> torch.Tensor:
        optimizer.zero_grad()
        total = (penalties[:, None, None] * (free * scales).square()).sum() / 2
        total.backward()
        chunks = zip(
            inputs.split(_ROWS_AT_ONCE), targets.split(_ROWS_AT_ONCE), shares.split(_ROWS_AT_ONCE), strict=True
        )
        for rows, row_targets, row_shares in chunks:
            logits = (rows @ (free * scales).flatten(1)).view(len(rows) * models, -1)
            part = image_losses(logits, row_targets.repeat_interleave(models, dim=0), loss) @ row_shares.flatten()
            part.backward()
            total = total.detach() + part.detach()
        return total

    optimizer.step(objective)
    return free.detach() * scales


def _shares(targets: torch.Tensor, is_fitted: torch.Tensor, balance: bool) -> torch.Tensor:
    """Return [images, models] weights that sum to 1 for each model. With `balance`, every class has as much."""
    weights = is_fitted.float()
    if balance:
        counts = (targets.T @ weights).clamp(min=1)
        weights = weights * ((targets / targets.sum(dim=1, keepdim=True)) @ (1 / counts))
    return weights / weights.sum(dim=0)


def _losses(logits: torch.Tensor, targets: torch.Tensor, loss: str, weights: torch.Tensor) -> np.ndarray:
    """Return the weighted sum of the images' losses at each temperature."""
    sums = np.zeros(len(LOG_TEMPERATURES))
    for rows in torch.arange(len(logits)).split(_ROWS_AT_ONCE):
        sums += (losses_by_temperature(logits[rows], targets[rows], loss, len(logits)) @ weights[rows]).cpu().numpy()
    return sums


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
    variances, directions = torch.linalg.eigh((centred.T @ centred).cpu().double() / len(features))
    rotation = (directions / variances.mean().clamp(min=1e-12).sqrt()).float().to(features.device)
    inputs = torch.nn.functional.pad(centred @ rotation, (0, 1), value=1)
    # The last input is the constant one, and a bias has no penalty.
    is_penalised = torch.nn.functional.pad(torch.ones_like(mean), (0, 1))
    shares = _shares(targets, is_fitted, balance)
    held_out = held_out_by != NEVER_HELD_OUT
    held_out_shares = _shares(targets[held_out], held_out[held_out, None], balance)[:, 0]

    def held_out_logits(weights: torch.Tensor) -> torch.Tensor:
        logits = torch.zeros_like(targets)
        for model in range(is_fitted.shape[1]):
            logits[held_out_by == model] = inputs[held_out_by == model] @ weights[:, model]
        return logits

    weights = torch.zeros(inputs.shape[1], is_fitted.shape[1], targets.shape[1], device=features.device)
    tried: list[tuple[float, float, torch.Tensor]] = []
    for penalty in _PENALTIES:
        with torch.enable_grad():
            weights = _fit(inputs, targets, shares, loss, penalty * is_penalised, weights)
        # At its best temperature, since a strong penalty also shrinks the logits.
        error = _losses(held_out_logits(weights)[held_out], targets[held_out], loss, held_out_shares).min()
        tried.append((error, penalty, weights))
        # Stop once two weaker penalties in a row have done worse.
        if len(tried) > 2 and tried[-3][0] < min(tried[-2][0], error):
            break
    _, penalty, weights = min(tried, key=lambda attempt: attempt[0])
    logits = held_out_logits(weights)
    temperature = best_temperature(_losses(logits[held_out], targets[held_out], loss, torch.ones_like(held_out_shares)))
    final = weights[:, 0] / temperature
    weight = rotation @ final[:-1]
    train_loss = float(image_losses(inputs @ final, targets, loss) @ shares[:, 0])
    return Head(weight.T.contiguous(), final[-1] - mean @ weight, penalty, train_loss, logits / temperature)

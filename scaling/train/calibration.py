"""Temperature scaling (Guo et al. 2017): dividing the logits by one number to calibrate the probabilities."""

import numpy as np
import torch
from scipy.interpolate import CubicSpline

from scaling.train.scoring import image_losses

# Losses are summed at each of these log temperatures, so that batches and ranks need not keep their logits.
LOG_TEMPERATURES = np.linspace(-5, 3, 25)
# The best temperature is read off a spline through those sums, in steps of 0.01.
_FINE_LOG_TEMPERATURES = np.linspace(LOG_TEMPERATURES[0], LOG_TEMPERATURES[-1], 801)
# The most to hold at once: 16 MB in fp32.
_MAX_SCALED_LOGITS = 2**22


def losses_by_temperature(logits: torch.Tensor, targets: torch.Tensor, loss: str, images: int) -> torch.Tensor:
    """Return the [temperatures, batch] losses of one batch, from a split that has `images` in all."""
    # The targets are smoothed as in Platt's scaling. Otherwise a split with no mistakes would ask for certainty.
    smoothing = 1 / (images + 2)
    temperatures = torch.tensor(np.exp(LOG_TEMPERATURES), dtype=torch.float32, device=logits.device)
    losses = []
    chunk_size = max(1, _MAX_SCALED_LOGITS // max(1, logits.numel()))
    for chunk in temperatures.split(chunk_size):
        scaled = (logits / chunk[:, None, None]).flatten(0, 1)
        chunk_losses = image_losses(scaled, targets.repeat(len(chunk), 1), loss, smoothing)
        losses.append(chunk_losses.view(len(chunk), len(logits)))
    return torch.cat(losses)


def best_temperature(summed_losses: np.ndarray) -> float:
    """Return the most probable temperature. A standard normal prior on its log steadies it on few images."""
    if not np.isfinite(summed_losses).all():
        return 1.0
    log_loss = CubicSpline(LOG_TEMPERATURES, np.log(summed_losses + 1e-9))
    log_likelihood = -np.exp(log_loss(_FINE_LOG_TEMPERATURES))
    log_posterior = log_likelihood - _FINE_LOG_TEMPERATURES**2 / 2
    temperature = np.exp(_FINE_LOG_TEMPERATURES[log_posterior.argmax()])
    return float(f"{temperature:.3g}")

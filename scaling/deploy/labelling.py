"""From prepared pixels to labels. `config` is an export's config.json, or the same settings of a run."""

from typing import Any

import numpy as np
import torch
from torch import nn

from scaling.data.transforms.resizing import central_part, normalise


@torch.no_grad()
def logits_of(network: nn.Module, pixels: list[np.ndarray], config: dict[str, Any]) -> torch.Tensor:
    """Return logits [images, classes] for pixels that `as_stored` has prepared."""
    preprocessing = config["preprocessing"]
    device = next(network.parameters()).device
    images = torch.from_numpy(np.stack(pixels)).to(device).permute(0, 3, 1, 2)
    if preprocessing["stored_size"]:
        images = central_part(
            images, preprocessing["size"], preprocessing["keep"], preprocessing["squash"], preprocessing["bicubic"]
        )
    with (
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        torch.autocast(device.type, torch.bfloat16, enabled=config["precision"] == "bf16"),
    ):
        return network(normalise(images)).float()


def probabilities_of(logits: torch.Tensor, config: dict[str, Any]) -> torch.Tensor:
    calibrated = logits / config["temperature"]
    return calibrated.sigmoid() if config["loss"] == "sigmoid" else calibrated.softmax(dim=1)


def _label_threshold(highest: float, loss: str) -> float:
    """Return the least probability that counts as a label, given the `highest` of the image's probabilities."""
    if loss == "sigmoid":
        # The likeliest class always counts, even if it is under a half.
        return min(highest, 0.5)
    # A softmax learns to give each of an image's k labels 1/k, so a label needs half of what the likeliest one has.
    return highest / 2


def labels_of(logits: torch.Tensor, config: dict[str, Any], top: int | None = None) -> list[dict[str, Any]]:
    """Return each image's likeliest `label` and its `probability`.

    `labels` maps classes to probabilities: the `top` ones, or for multi-label data those that the image has.
    """
    # Classes are ranked by logit, as in evaluation, because rounding can make two probabilities equal.
    order = logits.sort(dim=1, descending=True, stable=True).indices[:, :top]
    ranked_probabilities = probabilities_of(logits, config).gather(1, order)
    names = config["label_names"]
    predictions = []
    for classes, probabilities in zip(order.cpu().numpy(), ranked_probabilities.cpu().numpy(), strict=True):
        prediction = {"label": names[classes[0]], "probability": float(probabilities[0])}
        if top or config["several_labels"]:
            threshold = 0 if top else _label_threshold(probabilities[0], config["loss"])
            ranks = np.flatnonzero(probabilities >= threshold)
            prediction["labels"] = {names[classes[rank]]: float(probabilities[rank]) for rank in ranks}
        predictions.append(prediction)
    return predictions

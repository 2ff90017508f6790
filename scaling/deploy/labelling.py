"""From prepared pixels to labels. `config` is an export's config.json, or as much of it."""

from typing import Any

import numpy as np
import torch
from torch import nn

from scaling.data.transforms.resizing import central_part, normalise


@torch.no_grad()
def logits_of(network: nn.Module, pixels: list[np.ndarray], config: dict[str, Any]) -> torch.Tensor:
    """Return [images, classes] for what `as_stored` made of some files."""
    steps, device = config["preprocessing"], next(network.parameters()).device
    images = torch.from_numpy(np.stack(pixels)).to(device).permute(0, 3, 1, 2)
    if steps["stored_size"]:
        images = central_part(images, steps["size"], steps["keep"], steps["squash"], steps["bicubic"])
    with (
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        torch.autocast(device.type, torch.bfloat16, enabled=config["precision"] == "bf16"),
    ):
        return network(normalise(images)).float()


def probabilities_of(logits: torch.Tensor, config: dict[str, Any]) -> torch.Tensor:
    calibrated = logits / config["temperature"]
    return calibrated.sigmoid() if config["loss"] == "sigmoid" else calibrated.softmax(dim=1)


def labels_of(logits: torch.Tensor, config: dict[str, Any], top: int | None = None) -> list[dict[str, Any]]:
    """Return each image's likeliest `label` and its `probability`.

    `labels` maps the `top` classes to theirs, or for data with several labels to an image, those that it has.
    """
    # By their logits, as in evaluation, since probabilities can round to equal ones.
    order = logits.sort(dim=1, descending=True, stable=True).indices[:, :top]
    probabilities, names, found = probabilities_of(logits, config).gather(1, order), config["label_names"], []
    for classes, own in zip(order.cpu().numpy(), probabilities.cpu().numpy(), strict=True):
        entry = {"label": names[classes[0]], "probability": float(own[0])}
        if top or config["several_labels"]:
            # A softmax learns to share 1 among an image's labels, so the best one's share stands for certainty.
            least = 0 if top else min(own[0], 0.5) if config["loss"] == "sigmoid" else own[0] / 2
            entry["labels"] = {names[classes[at]]: float(own[at]) for at in np.flatnonzero(own >= least)}
        found.append(entry)
    return found

"""Resizing parts of images of any sizes all at once. A GPU would take longer to start a kernel for each."""

import numpy as np
import torch

from scaling.data.transforms.framing import to_device

# Parts are padded to the largest of their group, so a group holds no more than this.
_PIXELS_AT_ONCE = 2**24


def _filters(lengths: torch.Tensor, longest: int, size: int, bicubic: bool) -> torch.Tensor:
    """Return [images, size, longest]: the weight of each pixel in each resized one, with Pillow's antialiasing."""
    scale = (lengths / size)[:, None, None]
    old, new = (torch.arange(count, device=lengths.device) + 0.5 for count in (longest, size))
    apart = (old - new[:, None] * scale).abs() / scale.clamp(min=1)
    if bicubic:
        near, far = (1.5 * apart - 2.5) * apart**2 + 1, ((2.5 - 0.5 * apart) * apart - 4) * apart + 2
        weights = torch.where(apart < 1, near, far * (apart < 2))
    else:
        weights = (1 - apart).clamp(min=0)
    weights = weights * (old < lengths[:, None, None])
    return weights / weights.sum(dim=2, keepdim=True)


def _resized_group(images: list[torch.Tensor], boxes: np.ndarray, size: int, bicubic: bool) -> torch.Tensor:
    pixels, shapes = torch.cat([image.flatten() for image in images]), np.array([image.shape[1:] for image in images])
    planes, sides = shapes.prod(axis=1), boxes[:, 2:] - boxes[:, :2]
    corners = 3 * (np.cumsum(planes) - planes) + boxes[:, 1] * shapes[:, 1] + boxes[:, 0]
    corner, plane, row, width, height = to_device(np.stack([corners, planes, shapes[:, 1], *sides.T]), pixels)
    widest, tallest = sides.max(axis=0).tolist()
    channels, down, across = (torch.arange(count, device=pixels.device) for count in (3, tallest, widest))
    starts = (corner[:, None] + plane[:, None] * channels)[:, :, None] + (row[:, None] * down)[:, None]
    # What is read beyond a part's own edge gets no weight.
    parts = pixels[(starts[..., None] + across).clamp(max=len(pixels) - 1)].float()
    narrowed = (parts @ _filters(width, widest, size, bicubic).mT[:, None]).clamp(0, 255)
    return (_filters(height, tallest, size, bicubic)[:, None] @ narrowed).round().clamp(0, 255).byte()


def resized_parts(images: list[torch.Tensor], boxes: np.ndarray, size: int, bicubic: bool) -> torch.Tensor:
    """Return uint8 [images, 3, size, size] of uint8 [3, height, width] images and their boxes in whole pixels."""
    longest = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    order, groups = np.argsort(-longest, kind="stable"), []
    start = 0
    while start < len(order):
        own = order[start : start + max(1, _PIXELS_AT_ONCE // int(longest[order[start]]) ** 2)]
        groups.append(_resized_group([images[at] for at in own], boxes[own], size, bicubic))
        start += len(own)
    return torch.cat(groups).index_select(0, to_device(np.argsort(order), groups[0]))

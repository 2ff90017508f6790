"""Cropping and resizing images of different sizes as one batch, since a GPU kernel for each image is slower."""

import numpy as np
import torch

from scaling.data.transforms.framing import to_device

# Parts are padded to the largest of their group, so a group holds no more than this.
_PIXELS_AT_ONCE = 2**24


def _filters(lengths: torch.Tensor, longest: int, size: int, bicubic: bool) -> torch.Tensor:
    """Return [images, size, longest]: the weight of each pixel in each resized one, with Pillow's antialiasing."""
    scale = (lengths / size)[:, None, None]
    old_centres = torch.arange(longest, device=lengths.device) + 0.5
    new_centres = torch.arange(size, device=lengths.device) + 0.5
    distance = (old_centres - new_centres[:, None] * scale).abs() / scale.clamp(min=1)
    if bicubic:
        # Keys' cubic kernel with a = -0.5.
        near = (1.5 * distance - 2.5) * distance**2 + 1
        far = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
        weights = torch.where(distance < 1, near, far * (distance < 2))
    else:
        weights = (1 - distance).clamp(min=0)
    weights = weights * (old_centres < lengths[:, None, None])
    return weights / weights.sum(dim=2, keepdim=True)


def _resized_group(images: list[torch.Tensor], boxes: np.ndarray, size: int, bicubic: bool) -> torch.Tensor:
    """Gather each box from one flat buffer of all the images, and resize them by two matrix products."""
    pixels = torch.cat([image.flatten() for image in images])
    shapes = np.array([image.shape[1:] for image in images])
    planes = shapes.prod(axis=1)
    sides = boxes[:, 2:] - boxes[:, :2]
    # Where the top left pixel of each box lies in the buffer.
    corners = 3 * (np.cumsum(planes) - planes) + boxes[:, 1] * shapes[:, 1] + boxes[:, 0]
    corner, plane, row, width, height = to_device(np.stack([corners, planes, shapes[:, 1], *sides.T]), pixels)
    widest, tallest = sides.max(axis=0).tolist()
    channels = torch.arange(3, device=pixels.device)
    down = torch.arange(tallest, device=pixels.device)
    across = torch.arange(widest, device=pixels.device)
    starts = (corner[:, None] + plane[:, None] * channels)[:, :, None] + (row[:, None] * down)[:, None]
    # What is read beyond a part's own edge gets no weight.
    parts = pixels[(starts[..., None] + across).clamp(max=len(pixels) - 1)].float()
    narrowed = (parts @ _filters(width, widest, size, bicubic).mT[:, None]).clamp(0, 255)
    return (_filters(height, tallest, size, bicubic)[:, None] @ narrowed).round().clamp(0, 255).byte()


def resized_parts(images: list[torch.Tensor], boxes: np.ndarray, size: int, bicubic: bool) -> torch.Tensor:
    """Crop uint8 [3, height, width] images to whole-pixel `boxes`, and resize to uint8 [images, 3, size, size]."""
    longest = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    order = np.argsort(-longest, kind="stable")
    groups = []
    start = 0
    while start < len(order):
        members = order[start : start + max(1, _PIXELS_AT_ONCE // int(longest[order[start]]) ** 2)]
        groups.append(_resized_group([images[index] for index in members], boxes[members], size, bicubic))
        start += len(members)
    return torch.cat(groups).index_select(0, to_device(np.argsort(order), groups[0]))

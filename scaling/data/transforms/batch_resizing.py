"""Cropping and resizing images of different sizes as one batch, since a GPU kernel for each image is slower."""

import numpy as np
import torch

from scaling.data.transforms.framing import to_device

# Crops are resized in groups, each padded to its largest crop. This limits a group's pixels, padding included.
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
    image_heights, image_widths = np.array([image.shape[1:] for image in images]).T
    areas = image_heights * image_widths
    image_starts = 3 * (np.cumsum(areas) - areas)
    # Where the top left pixel of each box lies in the buffer.
    corners = image_starts + boxes[:, 1] * image_widths + boxes[:, 0]
    sides = boxes[:, 2:] - boxes[:, :2]
    geometry = np.stack([corners, areas, image_widths, *sides.T])
    corner, channel_stride, row_stride, width, height = to_device(geometry, pixels)
    widest, tallest = sides.max(axis=0).tolist()
    channels = torch.arange(3, device=pixels.device)
    down = torch.arange(tallest, device=pixels.device)
    across = torch.arange(widest, device=pixels.device)
    channel_starts = corner[:, None] + channel_stride[:, None] * channels
    row_starts = channel_starts[:, :, None] + (row_stride[:, None] * down)[:, None]
    # What is read beyond a crop's own edge gets no weight.
    crops = pixels[(row_starts[..., None] + across).clamp(max=len(pixels) - 1)].float()
    narrowed = (crops @ _filters(width, widest, size, bicubic).mT[:, None]).clamp(0, 255)
    return (_filters(height, tallest, size, bicubic)[:, None] @ narrowed).round().clamp(0, 255).byte()


def resized_parts(images: list[torch.Tensor], boxes: np.ndarray, size: int, bicubic: bool) -> torch.Tensor:
    """Crop uint8 [3, height, width] images to whole-pixel `boxes`, and resize to uint8 [images, 3, size, size]."""
    longest = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
    order = np.argsort(-longest, kind="stable")
    groups = []
    start = 0
    while start < len(order):
        padded_side = int(longest[order[start]])
        group_size = max(1, _PIXELS_AT_ONCE // padded_side**2)
        members = order[start : start + group_size]
        groups.append(_resized_group([images[index] for index in members], boxes[members], size, bicubic))
        start += len(members)
    return torch.cat(groups).index_select(0, to_device(np.argsort(order), groups[0]))

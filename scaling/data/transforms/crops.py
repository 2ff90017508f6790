"""Random crops of image files, decoded on a CPU or on a GPU."""

import warnings

import numpy as np
import torch
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import pil_to_tensor, resize

from scaling.data.transforms.batch_resizing import resized_parts
from scaling.data.transforms.framing import Framing, to_device
from scaling.data.transforms.images import decode_for, is_plain_jpeg


def _decode_jpegs(contents: list[bytes], device: torch.device) -> list[torch.Tensor]:
    # torchvision 0.29 deprecates this for TorchCodec. Imported here, its removal would stop only `--decode gpu`.
    from torchvision.io import ImageReadMode, decode_jpeg

    files = [torch.frombuffer(bytearray(content), dtype=torch.uint8) for content in contents]
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return decode_jpeg(files, ImageReadMode.RGB, device)


def _whole_pixels(box: np.ndarray) -> tuple[int, int, int, int]:
    """Round a box as torchvision and TensorFlow do, which allows a resize twice as fast as Pillow's."""
    right, bottom = (max(1, round(edge)) for edge in box[2:])
    return min(round(box[0]), right - 1), min(round(box[1]), bottom - 1), right, bottom


class Crops:
    """Files with their upright `sizes` and the `boxes` to cut. Like a tensor, it is sent to a device with `to`."""

    def __init__(self, contents: list[bytes], sizes: np.ndarray, boxes: np.ndarray, framing: Framing) -> None:
        self.contents, self.sizes, self.boxes, self.framing = contents, sizes, boxes, framing
        # Pillow takes the rest, since nvJPEG knows neither other formats nor which way is up.
        self.on_device = [at for at, content in enumerate(contents) if framing.decode_later and is_plain_jpeg(content)]

    def to(self, device: torch.device | str, non_blocking: bool = False) -> torch.Tensor:
        """Return the crops as uint8 [images, 3, size, size]."""
        device, size, jpegs = torch.device(device), self.framing.size, [self.contents[at] for at in self.on_device]
        decoded = dict(zip(self.on_device, _decode_jpegs(jpegs, device) if jpegs else (), strict=True))
        together = [] if device.type == "cpu" else self.on_device
        crops = torch.empty(len(self.contents), 3, size, size, dtype=torch.uint8, device=device)
        if together:
            boxes = np.array([_whole_pixels(self.boxes[at]) for at in together])
            resized = resized_parts(list(decoded.values()), boxes, size, self.framing.bicubic)
            crops.index_copy_(0, to_device(np.array(together), crops), resized)
        method = InterpolationMode.BICUBIC if self.framing.bicubic else InterpolationMode.BILINEAR
        non_blocking = non_blocking and device.type == "cuda"
        for at in set(range(len(crops))).difference(together):
            crops[at].copy_(resize(self._part(at, decoded.get(at)), [size, size], method, antialias=True), non_blocking)
        return crops

    def _part(self, at: int, decoded: torch.Tensor | None) -> torch.Tensor:
        if decoded is not None:
            left, top, right, bottom = _whole_pixels(self.boxes[at])
            return decoded[:, top:bottom, left:right]
        image, region = decode_for(self.contents[at], self.sizes[at], self.boxes[at], self.framing.size)
        return pil_to_tensor(image.crop(_whole_pixels(region)))

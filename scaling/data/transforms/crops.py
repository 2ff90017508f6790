"""Random crops of image files, decoded on a CPU or on a GPU."""

import warnings
from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import pil_to_tensor, resize

from scaling.data.transforms.batch_resizing import resized_parts
from scaling.data.transforms.framing import Framing, to_device
from scaling.data.transforms.images import box_on, decode, is_plain_jpeg, shrinks_for


def _decode_jpegs(contents: list[bytes], device: torch.device) -> list[torch.Tensor]:
    # torchvision 0.29 deprecates this for TorchCodec. Imported here, its removal would stop only `--decode gpu`.
    from torchvision.io import ImageReadMode, decode_jpeg

    files = [torch.frombuffer(bytearray(content), dtype=torch.uint8) for content in contents]
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return decode_jpeg(files, ImageReadMode.RGB, device)


def _whole_pixels(box: Iterable[float]) -> tuple[int, int, int, int]:
    """Round a box as torchvision and TensorFlow do, which allows a resize twice as fast as Pillow's."""
    left, top, right, bottom = map(round, box)
    right = max(1, right)
    bottom = max(1, bottom)
    return min(left, right - 1), min(top, bottom - 1), right, bottom


def _resized(part: torch.Tensor, framing: Framing) -> torch.Tensor:
    method = InterpolationMode.BICUBIC if framing.bicubic else InterpolationMode.BILINEAR
    return resize(part, [framing.size, framing.size], method, antialias=True)


def cropped(picture: Image.Image, full_size: np.ndarray, box: np.ndarray, framing: Framing) -> torch.Tensor:
    """Return uint8 [3, size, size]: the part `box` of a picture, which may be smaller than its `full_size`."""
    return _resized(pil_to_tensor(picture.crop(_whole_pixels(box_on(picture, full_size, box)))), framing)


class Crops:
    """Image files that are still to be decoded and cropped. `to` does both, and can be called as on a tensor."""

    def __init__(self, contents: list[bytes], sizes: np.ndarray, boxes: np.ndarray, framing: Framing) -> None:
        self.contents = contents
        self.sizes = sizes
        self.boxes = boxes
        self.framing = framing
        # Pillow takes the rest, since nvJPEG knows neither other formats nor which way is up.
        self.on_device = [
            index for index, content in enumerate(contents) if framing.decode_later and is_plain_jpeg(content)
        ]

    def to(self, device: torch.device | str, non_blocking: bool = False) -> torch.Tensor:
        """Return the crops as uint8 [images, 3, size, size]."""
        device = torch.device(device)
        size = self.framing.size
        decoded = {}
        if self.on_device:
            jpegs = [self.contents[index] for index in self.on_device]
            decoded = dict(zip(self.on_device, _decode_jpegs(jpegs, device), strict=True))
        # A GPU resizes what it decoded as one batch. All other images are cropped one by one.
        batched = [] if device.type == "cpu" else self.on_device
        crops = torch.empty(len(self.contents), 3, size, size, dtype=torch.uint8, device=device)
        if batched:
            boxes = np.array([_whole_pixels(self.boxes[index]) for index in batched])
            resized = resized_parts(list(decoded.values()), boxes, size, self.framing.bicubic)
            crops.index_copy_(0, to_device(np.array(batched), crops), resized)
        non_blocking = non_blocking and device.type == "cuda"
        for index in set(range(len(crops))).difference(batched):
            crops[index].copy_(self._crop(index, decoded.get(index)), non_blocking)
        return crops

    def _crop(self, index: int, decoded: torch.Tensor | None) -> torch.Tensor:
        box = self.boxes[index]
        if decoded is not None:
            left, top, right, bottom = _whole_pixels(box)
            return _resized(decoded[:, top:bottom, left:right], self.framing)
        picture = decode(self.contents[index], float(shrinks_for(box, self.framing.size)))
        return cropped(picture, self.sizes[index], box, self.framing)

"""Drawing scenes of flat objects, a batch at a time, on any device and at any resolution."""

import math

import numpy as np
import torch

# Each outline is (tips, inner radius): that many tips on the unit circle, with corners between them at that radius.
OUTLINES = {
    "disc": (24, math.cos(math.pi / 24)),
    "triangle": (3, 0.5),
    "square": (4, math.cos(math.pi / 4)),
    "pentagon": (5, math.cos(math.pi / 5)),
    "diamond": (2, 0.45),
    "3-star": (3, 0.28),
    "4-star": (4, 0.42),
    "5-star": (5, 0.48),
    "6-star": (6, 0.56),
    "8-star": (8, 0.64),
}
TEXTURES = ("plain", "striped", "chequered", "ringed", "rimmed")
_STRIPED, _CHEQUERED, _RINGED, _RIMMED = map(TEXTURES.index, ("striped", "chequered", "ringed", "rimmed"))
# An object is these numbers, then its two RGB colours. Places and radii are shares of the image's side.
# `texture` is an index into TEXTURES, and `grain` is the angle of the texture's waves.
FIELDS = ("x", "y", "radius", "angle", "stretch", "tips", "inner", "texture", "frequency", "grain")
OBJECT_NUMBERS = len(FIELDS) + 2 * 3


def colours(hue: np.ndarray, saturation: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Return [..., 3] RGB for HSV, all from 0 to 1."""
    sector = (np.array([5, 3, 1]) + 6 * hue[..., None]) % 6
    return value[..., None] * (1 - saturation[..., None] * np.clip(np.minimum(sector, 4 - sector), 0, 1))


def _cover(objects: torch.Tensor, x: torch.Tensor, y: torch.Tensor, pixel: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Return how much of each pixel the objects cover, and how much of that has their second colour."""
    cx, cy, radius, angle, stretch, tips, inner, texture, frequency, grain = objects.T[: len(FIELDS), :, None, None]
    dx = (x - cx) / radius
    dy = (y - cy) / radius
    # u and v are the object's own axes, in radii.
    u = dx * angle.cos() + dy * angle.sin()
    v = (dy * angle.cos() - dx * angle.sin()) * stretch
    distance = torch.hypot(u, v)
    half_tip = math.pi / tips
    # Folded into one half of one tip, the outline is a straight edge. `inside` is the distance in from that edge.
    folded = (torch.remainder(torch.atan2(v, u) + half_tip, 2 * half_tip) - half_tip).abs()
    normal = torch.atan2(1 - inner * half_tip.cos(), inner * half_tip.sin())
    inside = normal.cos() - distance * (folded - normal).cos()
    cover = (inside * (radius / pixel) + 0.5).clamp_(0, 1)

    along = (dx * (frequency * grain.cos()) + dy * (frequency * grain.sin())).sin_()
    across = (dy * (frequency * grain.cos()) - dx * (frequency * grain.sin())).sin_()
    wave = along * torch.where(texture == _CHEQUERED, across, texture == _STRIPED)
    rings = (texture == _RINGED) * (distance * frequency).cos_()
    rim = (texture == _RIMMED) * 4 * (inside / normal.cos() - 0.4)
    wave += rings + rim
    return cover, (1.5 * wave + 0.5 * (texture > 0)).clamp_(0, 1)


def paint(scenes: torch.Tensor, boxes: torch.Tensor, size: int) -> torch.Tensor:
    """Draw the part `boxes` [n, 4] of scenes [n, 1 + objects, OBJECT_NUMBERS] as uint8 [n, 3, size, size].

    The first row is the background, a wave between its two colours. Later objects cover earlier ones.
    """
    left, top, right, bottom = boxes.T[:, :, None, None]
    steps = (torch.arange(size, device=scenes.device) + 0.5) / size
    x = left + (right - left) * steps
    y = top + (bottom - top) * steps[:, None]
    first, second = scenes[..., len(FIELDS) :, None, None].split(3, dim=2)
    # The background keeps its phase in the field `x`.
    phase, *_, frequency, grain = scenes[:, 0].T[: len(FIELDS), :, None, None]
    wave = ((x * grain.cos() + y * grain.sin()) * frequency + 2 * math.pi * phase).sin_()
    image = torch.lerp(first[:, 0], second[:, 0], (wave[:, None] + 1) / 2)
    for layer in range(1, scenes.shape[1]):
        cover, pattern = _cover(scenes[:, layer], x, y, (right - left) / size)
        image.lerp_(torch.lerp(first[:, layer], second[:, layer], pattern[:, None]), cover[:, None])
    return image.mul_(255).round_().byte()

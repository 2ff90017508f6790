"""`shapes`: synthetic labelled images, each a pure function of its index, and tasks on their known factors.

The class of an image is the outline, texture and hue of its largest object. Everything else varies freely: that
object's place, size, angle and shade, the background, and three smaller objects of any class.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from scaling.data.keyed_random import Draws, key
from scaling.data.source import Source
from scaling.data.synthetic.painter import FIELDS, OBJECT_NUMBERS, OUTLINES, TEXTURES, colours, paint
from scaling.data.transforms.framing import Framing, to_device

# Any change to what is drawn needs a new version: it is the fingerprint, which run ids hash.
_VERSION = 1
_HUES = ("red", "yellow", "green", "cyan", "blue", "magenta")
_OUTLINE_TABLE = np.array(list(OUTLINES.values()))
# Columns of an object, as in FIELDS.
_X, _Y, _RADIUS, _ANGLE = range(4)
_CLUTTER_OBJECTS = 3


def _between(shares: np.ndarray, low: float, high: float) -> np.ndarray:
    return low + (high - low) * shares


def _objects(draws: Draws, purpose: str, radii: tuple[float, float], kinds: np.ndarray | None = None) -> np.ndarray:
    """Return one random object for each sample. `kinds` are class numbers, or else they are random too."""
    kind, x, y, radius, angle, stretch, frequency, grain, hue, saturation, value, shade = draws.uniform(purpose, 12)
    shape = len(OUTLINES), len(TEXTURES), len(_HUES)
    outline, texture, tint = np.unravel_index((kind * math.prod(shape)).astype(int) if kinds is None else kinds, shape)
    radius = _between(radius, *radii)
    place = [0.5 + (share - 0.5) * (1 - 1.6 * radius) for share in (x, y)]
    pose = [radius, 2 * np.pi * angle, _between(stretch, 1, 1.25), *_OUTLINE_TABLE[outline].T]
    pattern = [texture, _between(frequency, 8, 12), 2 * np.pi * grain]
    hue = (tint + 0.7 * (hue - 0.5)) / len(_HUES) % 1
    colour = colours(hue, _between(saturation, 0.55, 1), _between(value, 0.7, 1))
    return np.column_stack([*place, *pose, *pattern, colour, colour * _between(shade, 0.15, 0.5)[:, None]])


def _background(draws: Draws) -> np.ndarray:
    phase, frequency, grain, *shares = draws.uniform("background", 9)
    row = np.zeros((len(draws), OBJECT_NUMBERS))
    row[:, 0] = phase
    row[:, FIELDS.index("frequency")] = _between(frequency, 2, 20)
    row[:, FIELDS.index("grain")] = 2 * np.pi * grain
    both = [colours(hue, 0.6 * saturation, 0.6 * value) for hue, saturation, value in (shares[:3], shares[3:])]
    row[:, len(FIELDS) :] = np.hstack(both)
    return row


def _class_scene(draws: Draws, labels: np.ndarray) -> list[np.ndarray]:
    clutter = [_objects(draws, f"clutter {number}", (0.08, 0.2)) for number in range(_CLUTTER_OBJECTS)]
    return [*clutter, _objects(draws, "subject", (0.28, 0.45), labels)]


def _count_scene(draws: Draws, labels: np.ndarray) -> list[np.ndarray]:
    """One to six objects, each in its own cell of a 3 x 3 grid so that none hides another."""
    cells = draws.uniform("cells", 9).argsort(axis=0)
    items = []
    for number in range(6):
        item = _objects(draws, f"item {number}", (0.1, 0.14))
        item[:, [_X, _Y]] = (np.column_stack(np.divmod(cells[number], 3)) + 0.5) / 3 + (item[:, [_X, _Y]] - 0.5) / 16
        # Objects beyond an image's count are moved out of the frame.
        item[number > labels, _X] = -9
        items.append(item)
    return items


def _factor_scene(
    field: int, low: float, high: float, classes: int, draws: Draws, labels: np.ndarray
) -> list[np.ndarray]:
    """One object whose `field` encodes the label: the range from `low` to `high` has a band for each class."""
    item = _objects(draws, "item", (0.3, 0.42) if field == _ANGLE else (0.14, 0.22))
    item[:, field] = _between((labels + _between(draws.uniform("band")[0], 0.1, 0.9)) / classes, low, high)
    if field == _ANGLE:
        # Only a diamond shows its angle plainly.
        item[:, FIELDS.index("tips") : FIELDS.index("inner") + 1] = OUTLINES["diamond"]
    if field == _RADIUS:
        item[:, _RADIUS] = 0.45 / item[:, _RADIUS]
        item[:, [_X, _Y]] = 0.5 + (item[:, [_X, _Y]] - 0.5) / 4
    return [item]


@dataclass(frozen=True)
class GeneratedSplit:
    """Images that are drawn on demand. An image's label is its index modulo `cycle`."""

    seed: int
    size: int
    cycle: int
    scene: Callable[[Draws, np.ndarray], list[np.ndarray]]

    def __len__(self) -> int:
        return self.size

    def labels(self, indices: np.ndarray) -> np.ndarray:
        return (indices % self.cycle)[:, None]

    def load(self, indices: np.ndarray, framing: Framing) -> torch.Tensor:
        draws = Draws(self.seed, indices)
        layers = [_background(draws), *self.scene(draws, indices % self.cycle)]
        return torch.from_numpy(np.stack(layers, axis=1).astype(np.float32))

    def render(self, loaded: torch.Tensor, framing: Framing) -> torch.Tensor:
        sides = np.ones(len(loaded))
        return paint(loaded, to_device(framing.boxes(sides, sides), loaded, torch.float32), framing.size)


def _generated(name: str, classes: list[str], scene: Callable, sizes: tuple[int, int, int]) -> Source:
    splits = {
        split: GeneratedSplit(key(name, split), size, len(classes), scene)
        for split, size in zip(("train", "val", "test"), sizes, strict=True)
    }
    return Source(name, f"{name}-v{_VERSION}", tuple(classes), 32, dict(splits), synthetic=True)


_CLASSES = [f"{hue} {texture} {outline}" for outline, texture, hue in itertools.product(OUTLINES, TEXTURES, _HUES)]
_TASKS: dict[str, tuple[list[str], Callable]] = {
    "count": ([str(count) for count in range(1, 7)], _count_scene),
    "location": ([f"column {band}" for band in range(1, 9)], partial(_factor_scene, _X, 0.15, 0.85, 8)),
    "orientation": ([f"{22.5 * band:g} degrees" for band in range(8)], partial(_factor_scene, _ANGLE, 0, np.pi, 8)),
    "distance": ([f"distance {band}" for band in range(1, 7)], partial(_factor_scene, _RADIUS, 1, 4, 6)),
}
SHAPE_SOURCES: dict[str, Callable[[], Source]] = {
    "shapes": partial(_generated, "shapes", _CLASSES, _class_scene, (300_000_000, 3000, 9000)),
    **{
        f"shapes-{task}": partial(_generated, f"shapes-{task}", classes, scene, (4800, 240, 1200))
        for task, (classes, scene) in _TASKS.items()
    },
}

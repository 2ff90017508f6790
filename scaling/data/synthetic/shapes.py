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
_DEFAULT_IMAGE_SIZE = 32
# An object with this x is not seen.
_OUT_OF_FRAME = -9


def _between(shares: np.ndarray, low: float, high: float) -> np.ndarray:
    return low + (high - low) * shares


def _objects(draws: Draws, purpose: str, radii: tuple[float, float], kinds: np.ndarray | None = None) -> np.ndarray:
    """Return one random object for each sample. `kinds` are class numbers, or else they are random too."""
    kind, x, y, radius, angle, stretch, frequency, grain, hue, saturation, value, shade = draws.uniform(purpose, 12)
    class_grid = len(OUTLINES), len(TEXTURES), len(_HUES)
    if kinds is None:
        kinds = (kind * math.prod(class_grid)).astype(int)
    outline, texture, named_hue = np.unravel_index(kinds, class_grid)
    radius = _between(radius, *radii)
    # A centre stays 0.8 radii from each edge of the frame.
    place = [0.5 + (share - 0.5) * (1 - 1.6 * radius) for share in (x, y)]
    pose = [radius, 2 * np.pi * angle, _between(stretch, 1, 1.25), *_OUTLINE_TABLE[outline].T]
    pattern = [texture, _between(frequency, 8, 12), 2 * np.pi * grain]
    # A hue varies over 70% of the step between named hues, which leaves a gap between classes.
    hue = (named_hue + 0.7 * (hue - 0.5)) / len(_HUES) % 1
    colour = colours(hue, _between(saturation, 0.55, 1), _between(value, 0.7, 1))
    darker_colour = colour * _between(shade, 0.15, 0.5)[:, None]
    return np.column_stack([*place, *pose, *pattern, colour, darker_colour])


def _background(draws: Draws) -> np.ndarray:
    phase, frequency, grain, *shares = draws.uniform("background", 9)
    row = np.zeros((len(draws), OBJECT_NUMBERS))
    row[:, _X] = phase
    row[:, FIELDS.index("frequency")] = _between(frequency, 2, 20)
    row[:, FIELDS.index("grain")] = 2 * np.pi * grain
    two_colours = [colours(hue, 0.6 * saturation, 0.6 * value) for hue, saturation, value in (shares[:3], shares[3:])]
    row[:, len(FIELDS) :] = np.hstack(two_colours)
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
        cell_centres = (np.column_stack(np.divmod(cells[number], 3)) + 0.5) / 3
        jitter = (item[:, [_X, _Y]] - 0.5) / 16
        item[:, [_X, _Y]] = cell_centres + jitter
        # Label 0 means one object.
        item[number > labels, _X] = _OUT_OF_FRAME
        items.append(item)
    return items


def _factor_scene(
    field: int, low: float, high: float, classes: int, draws: Draws, labels: np.ndarray
) -> list[np.ndarray]:
    """One object whose `field` encodes the label: the range from `low` to `high` has a band for each class."""
    item = _objects(draws, "item", (0.3, 0.42) if field == _ANGLE else (0.14, 0.22))
    place_in_band = _between(draws.uniform("band")[0], 0.1, 0.9)
    item[:, field] = _between((labels + place_in_band) / classes, low, high)
    if field == _ANGLE:
        # Only a diamond shows its angle plainly.
        item[:, FIELDS.index("tips") : FIELDS.index("inner") + 1] = OUTLINES["diamond"]
    if field == _RADIUS:
        # The value is a distance, so the radius is its inverse. The object stays near the centre.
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
    return Source(name, f"{name}-v{_VERSION}", tuple(classes), _DEFAULT_IMAGE_SIZE, dict(splits), synthetic=True)


# The images in train, val and test.
_SHAPES_SIZES = (300_000_000, 3000, 9000)
_TASK_SIZES = (4800, 240, 1200)
_CLASSES = [f"{hue} {texture} {outline}" for outline, texture, hue in itertools.product(OUTLINES, TEXTURES, _HUES)]
_TASKS: dict[str, tuple[list[str], Callable]] = {
    "count": ([str(count) for count in range(1, 7)], _count_scene),
    "location": ([f"column {band}" for band in range(1, 9)], partial(_factor_scene, _X, 0.15, 0.85, 8)),
    "orientation": ([f"{22.5 * band:g} degrees" for band in range(8)], partial(_factor_scene, _ANGLE, 0, np.pi, 8)),
    "distance": ([f"distance {band}" for band in range(1, 7)], partial(_factor_scene, _RADIUS, 1, 4, 6)),
}
SHAPE_SOURCES: dict[str, Callable[[], Source]] = {
    "shapes": partial(_generated, "shapes", _CLASSES, _class_scene, _SHAPES_SIZES),
    **{
        f"shapes-{task}": partial(_generated, f"shapes-{task}", classes, scene, _TASK_SIZES)
        for task, (classes, scene) in _TASKS.items()
    },
}

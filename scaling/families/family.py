"""What a family is. Ours and a user's are the same kind of object."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from scaling.families.space import Choice, Log

Settings = dict[str, Any]
# From the budget in FLOPs, the number of training images, their side in pixels, and the number of classes.
Recipe = Callable[[float, int, int, int], Settings]


@dataclass(frozen=True)
class Family:
    """A kind of network: its `definition` in words, the `space` of what may vary in it, and a `recipe`.

    The recipe gives a value for each key of the space, and any other settings of a run. `network` builds the torch
    module from `num_classes`, `image_size` and those values. A family made of this package's own layers has `layers`
    in its place, which turns a run's settings into the fields of an `Architecture`. `title` and `look`, a colour and a
    marker, are for figures.
    """

    name: str
    definition: str
    space: Mapping[str, Log | Choice]
    recipe: Recipe
    network: Callable[..., Any] | None = None
    layers: Callable[[Settings], Settings] | None = None
    title: str = ""
    look: tuple[str, str] | None = None

    def __post_init__(self) -> None:
        if (self.network is None) == (self.layers is None):
            raise ValueError(f"the family {self.name} needs a network: a function that returns its torch module")

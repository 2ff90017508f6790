"""What a family is. Ours and a user's are the same kind of object."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from scaling.errors import InputError, require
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
    marker, are for figures. Under a budget in time, a `recipe_for_time` takes the recipe's place.
    """

    name: str
    definition: str
    space: Mapping[str, Log | Choice]
    recipe: Recipe
    network: Callable[..., Any] | None = None
    layers: Callable[[Settings], Settings] | None = None
    title: str = ""
    look: tuple[str, str] | None = None
    recipe_for_time: Recipe | None = None

    def __post_init__(self) -> None:
        require(isinstance(self.name, str) and self.name, "a Family's name", self.name, "some text")
        is_space = isinstance(self.space, Mapping) and all(
            isinstance(each, Log | Choice) for each in self.space.values()
        )
        require(is_space, f"the space of {self.name}", self.space, "a Log or a Choice for each argument, in a dict")
        require(callable(self.recipe), f"the recipe of {self.name}", self.recipe, "a function that returns settings")
        if callable(self.network) == callable(self.layers):
            raise InputError(f"the family {self.name} needs a network: a function that returns its torch module.")

"""The families of networks: a file for each, with its definition, what may vary in it, and its recipe. Needs no torch.

A module here that has a `FAMILY` is one. Nothing else has to name it.
"""

import importlib
import pkgutil
from functools import cache

from scaling.families.family import Family

PAPER_FAMILIES = ("vit", "resnet", "hybrid")
# Pretrained convolutional networks compete under this name, whichever of them a spend affords.
ANY_CNN = "cnn"


@cache
def our_families() -> dict[str, Family]:
    """Return the built-in families by name, the ViT paper's first."""
    modules = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
    families = {module.FAMILY.name: module.FAMILY for module in modules if hasattr(module, "FAMILY")}
    return {name: families[name] for name in (*PAPER_FAMILIES, *families)}


def find_family(name: str) -> Family | None:
    return our_families().get(name.strip().lower())


def family_name(name: str) -> str:
    """Return how a family is written for a reader."""
    if name == ANY_CNN:
        return "CNN"
    family = our_families().get(name)
    return family.title if family and family.title else name

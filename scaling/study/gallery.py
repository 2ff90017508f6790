"""Thumbnails of a model's mistakes, stored in the study so that the report need not open the dataset."""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field

GALLERY = "mistakes.json"


class Picture(BaseModel):
    """`jpeg` is a thumbnail, in base 64."""

    path: str
    probability: float
    jpeg: str = Field(pattern="^[A-Za-z0-9+/=]*$")


class Confusion(BaseModel):
    """`count` images with one `label` were `predicted` to have another. `pictures` has the most confident."""

    label: str
    predicted: str
    count: int
    pictures: list[Picture]


class Gallery(BaseModel):
    """A model's commonest confusions. `images` counts the held-out images, and `wrong` its mistakes on them."""

    model: str
    images: int
    wrong: int
    confusions: list[Confusion]


def read_gallery(study: Path) -> Gallery | None:
    with suppress(OSError, ValueError):
        return Gallery.model_validate_json((study / GALLERY).read_bytes())
    return None

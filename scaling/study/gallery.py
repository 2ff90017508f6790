"""The pictures of a model's mistakes that a study keeps for its report, which reads no data itself."""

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
    """Of the held-out `images`, the number that a `model` got `wrong`, and its commonest `confusions`."""

    model: str
    images: int
    wrong: int
    confusions: list[Confusion]


def read_gallery(study: Path) -> Gallery | None:
    with suppress(OSError, ValueError):
        return Gallery.model_validate_json((study / GALLERY).read_bytes())
    return None

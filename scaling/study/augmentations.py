"""The augmentations by name, and what each is made of."""

from typing import Literal, NamedTuple


class Augmentation(NamedTuple):
    """How an image is moved or cropped, whether it may be mirrored, and whether DeiT's distortions follow."""

    crop: Literal["whole", "shift", "mild", "inception"]
    mirror: bool
    deit: bool = False

    @property
    def has_fixed_framing(self) -> bool:
        """Whether an image is cropped the same way each time, so that it can be cached. Shifts are applied later."""
        return self.crop in ("whole", "shift")


AUGMENTATIONS = {
    "none": Augmentation("whole", mirror=False),
    "flip": Augmentation("whole", mirror=True),
    "shift": Augmentation("shift", mirror=False),
    "pad_crop": Augmentation("shift", mirror=True),
    "mild_crop": Augmentation("mild", mirror=False),
    "mild_crop_flip": Augmentation("mild", mirror=True),
    "crop": Augmentation("inception", mirror=False),
    "inception": Augmentation("inception", mirror=True),
    "deit_no_flip": Augmentation("inception", mirror=False, deit=True),
    "deit": Augmentation("inception", mirror=True, deit=True),
}
_NAMES = {parts: name for name, parts in AUGMENTATIONS.items()}


def with_mirror(name: str, mirror: bool) -> str:
    """Return the name of the same augmentation with mirroring turned on or off."""
    return _NAMES[AUGMENTATIONS[name]._replace(mirror=mirror)]

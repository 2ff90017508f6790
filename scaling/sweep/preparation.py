"""How a run frames and augments its images, where the sweep leaves that to us."""

from functools import cached_property
from typing import Any

import numpy as np

from scaling.data.source import Source
from scaling.data.store.shards import StoredSplit
from scaling.data.transforms.framing import SMALL_IMAGE
from scaling.study.augmentations import AUGMENTATIONS, with_mirror
from scaling.study.config import RunConfig
from scaling.sweep.mirroring import is_safe_to_mirror

# Only a sample is measured, so that planning on a huge dataset stays quick.
_MAX_MEASURED_PER_SPLIT = 100_000
# Past this ratio of an image's sides, a central square covers under half of it.
_ELONGATED_ASPECT = 2
# Not zero, since even ImageNet has a few elongated photos.
_MAX_ELONGATED_SHARE = 0.05


class Preparation:
    """Chooses the crop, mirroring and squashing that suit one source's images. `data` is the source's name."""

    def __init__(self, data: str, source: Source) -> None:
        self._data = data
        self._source = source

    @cached_property
    def can_mirror(self) -> bool:
        return is_safe_to_mirror(self._data, self._source)

    @cached_property
    def _aspect_ratios(self) -> np.ndarray:
        """The long side over the short one, of images spread over every split."""
        aspects = [np.ones(1)]
        for split in self._source.splits.values():
            if isinstance(split, StoredSplit):
                sizes = split.sizes(np.arange(0, len(split), 1 + len(split) // _MAX_MEASURED_PER_SPLIT))
                aspects.append(sizes.max(axis=1) / sizes.min(axis=1))
        return np.concatenate(aspects)

    def settings(self, config: RunConfig, image_size: int, *, names_augmentation: bool) -> dict[str, Any]:
        """Return a run's `augmentation` and `squash`. `mirror` is folded into the augmentation, and so becomes None.

        `names_augmentation` says that the sweep sets the augmentation, not a recipe. Then only `mirror` can change it.
        """
        is_our_choice = config.augmentation == "auto" or not names_augmentation
        augmentation = config.augmentation
        if augmentation == "auto":
            augmentation = "shift" if image_size <= SMALL_IMAGE else "mild_crop"
        # Inception crops train on random parts of an image and score its centre, which misses most of a long strip.
        suits_inception = np.mean(self._aspect_ratios > _ELONGATED_ASPECT) < _MAX_ELONGATED_SHARE
        if is_our_choice and AUGMENTATIONS[augmentation].crop == "inception" and not suits_inception:
            augmentation = "mild_crop"
        if isinstance(config.mirror, bool):
            augmentation = with_mirror(augmentation, config.mirror)
        elif config.mirror == "auto" or is_our_choice:
            augmentation = with_mirror(augmentation, self.can_mirror)
        squash = config.squash
        if squash is None:
            keeps_centre = AUGMENTATIONS[augmentation].crop == "inception" and suits_inception
            squash = bool((self._aspect_ratios > 1).any()) and not keeps_centre
        return {"augmentation": augmentation, "mirror": None, "squash": squash}

"""The score that a search raises, and that its verdict goes by."""

from dataclasses import dataclass

from scaling.data.source import Source, class_counts
from scaling.errors import InputError, shown, suggestion

# Classes are lopsided where one has this many times the images of another. A few images are added to both counts, so
# that a tiny data set is not lopsided by chance.
_LOPSIDED = 3
_ADDED_IMAGES = 3
# The trainer does not record these scores for more classes.
_MOST_CLASSES = {"auroc": 100, "recall": 1000}


@dataclass(frozen=True)
class Score:
    """A metric. `name` is spelled as in `--metric`, and `is_lopsided` tells that the classes are imbalanced."""

    name: str
    is_lopsided: bool

    @classmethod
    def of(cls, name: str | None, source: Source) -> "Score":
        classes = list(source.classes)
        counts = class_counts(source.train, len(classes))
        is_lopsided = bool(counts.max() + _ADDED_IMAGES >= _LOPSIDED * (counts[counts > 0].min() + _ADDED_IMAGES))
        name = name or ("balanced_accuracy" if is_lopsided else "accuracy")
        kind, _, class_name = name.partition(":")
        if len(classes) > _MOST_CLASSES.get(kind, len(classes)):
            raise InputError(f"--metric {kind} takes up to {_MOST_CLASSES[kind]} classes. Use balanced_accuracy or f1.")
        if kind == "recall" and class_name not in classes:
            raise InputError(f"--metric: there is no class {shown(class_name)}. {suggestion(class_name, classes[:50])}")
        if kind in ("auroc", "recall"):
            for split_name, split in (("validation", source.val), ("test", source.test)):
                is_present = class_counts(split, len(classes)) > 0
                has_classes = is_present[classes.index(class_name)] if class_name else is_present.sum() >= 2
                if not has_classes:
                    raise InputError(f"--metric {name}: the {split_name} split lacks a class for it. Add images.")
        return cls(name, is_lopsided)

    def effective_images(self, source: Source, scored: int) -> float | None:
        """Return the number of images on which accuracy is as noisy as this metric is on `scored` validation images."""
        if self.name == "loss":
            return None
        if self.name == "accuracy":
            return scored
        counts = class_counts(source.val, len(source.classes)) * scored / len(source.val)
        if self.name.startswith("recall:"):
            return float(counts[source.classes.index(self.name.removeprefix("recall:"))])
        # A mean over k classes has a variance in proportion to sum(1 / count) / k^2.
        counts = counts[counts > 0]
        return float(len(counts) ** 2 / (1 / counts).sum())

    def column(self, split: str) -> str:
        return f"{split}/{self.name.replace('recall:', 'class_accuracy/', 1)}"

    @property
    def sign(self) -> int:
        return -1 if self.name == "loss" else 1

    @property
    def units_per_point(self) -> float:
        """The score's units in one unit of `--tolerance`, which is in percentage points except for a loss."""
        return 1 if self.name == "loss" else 0.01

    @property
    def default_tolerance(self) -> float:
        return 0.01 if self.name == "loss" else 0.5

    @property
    def wants_balance(self) -> bool:
        """Whether training should balance the classes: they are lopsided, and the metric weighs them equally."""
        return self.is_lopsided and self.name not in ("accuracy", "loss")

    def write(self, value: float) -> str:
        return f"{value:.4g}" if self.name == "loss" else f"{value:.1%}"

    def write_gap(self, gap: float, decimals: int = 1) -> str:
        return f"{gap:.2g}" if self.name == "loss" else f"{100 * gap:.{decimals}f} points"

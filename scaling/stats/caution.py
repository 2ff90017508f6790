"""A warning, kept as data and turned into a sentence only when it is shown."""

from dataclasses import dataclass, field
from typing import Any

from scaling.errors import listed

_WORDS = {
    "note": "{text}",
    "damage": "{text}",
    "overlap": "{text}",
    "edge": (
        "the best {setting}, {value}, is at the edge of its grid (the {side} tried). A better one may lie beyond it."
    ),
    "few seeds": (
        "{model} has {seeds} of up to {most} seeds. If the others went badly and were dropped, its score is too high."
    ),
    "trivial": "The score of {families} is not clearly better than {guess} ({level}).",
    "lopsided": (
        "The score of {families} is not clearly better than {guess} ({level}). Try --metric test/balanced_accuracy."
    ),
    "small test split": (
        "The test split has only {size}. Its own standard error, about {points:.1f} points, is in the intervals. "
        "More seeds cannot shrink it."
    ),
    "unrecognised": "its model never recognises {classes}, of which the held-out images have {count}.",
    "no backbone": "{model} is left out: {cause}",
    "unlike training": "These models were not trained alike: {costs}. Hold that fixed with --where.",
    "chosen on the score": (
        "The best runs were chosen on {metric} itself, with no separate scores, which flatters them."
    ),
    "unlike images": "The runs differ in {setting}, so they were scored on different images. Give all one value.",
    "two families": "{model} is listed under the families {families}. Check their spelling.",
    "unequal rates": "The families were not tuned equally. Learning rates tried: {counts}.",
    "unequal resolutions": (
        "Only one patch_size, stem_stride or image_size was tried for {families}, and several for the others. A "
        "cheaper image often wins a small budget, so the verdict may be about the grid."
    ),
    "unequal setting": "The families were not given the same {setting}. Pass --where {setting}=VALUE to hold it fixed.",
    "unscored": "{name} has no score, and is not ranked: {cause}.",
    "lower budget": "This budget {reason}. Others reach {furthest}: see --budget.",
    "not measured": "Among runs that were measured within the budget, {leader} is best. Train runs at this budget.",
    "unlike hardware": "The runs were timed on different hardware. Pass --where hardware=NAME to hold it fixed.",
    "shorter crossings": (
        "The crossings in data are for runs of up to {cost}: within the budget, no longer ones were trained on every "
        "subset."
    ),
    "chosen by ask": (
        "scaling ask chose these runs. This is not its answer: it does not allow for how well each family was tuned."
    ),
    "untuned": "not tuned, since {reason}. It is not ruled out.",
    "end of space": "its best {setting}, {value}, is the {side} allowed. One beyond it may be better.",
    "failed runs": "{count} of its runs failed. The same command tries them again, and `scaling status` says why.",
    "budget left out": 'The spend does not reach {budget}, which is left out. It takes --spend "{spend}" or more.',
    "data changed": (
        "{data} is not the data that this study's earlier runs had: its images changed, or an upgrade cut its splits "
        "anew. Those runs do not count, and this search has a spend of its own."
    ),
    "slow loading": "Loading took {share:.0%} of the time. A copy from `scaling data pack` would train faster.",
}


@dataclass(frozen=True)
class Caution:
    """A `kind` of warning with its `figures`. It may be about one `family`, and one `place`: a budget and a subset."""

    kind: str
    figures: dict[str, Any] = field(default_factory=dict)
    family: str | None = None
    place: tuple[float, int] | None = None

    @property
    def sentence(self) -> str:
        """The warning's text, without its family or its place."""
        words = {key: listed(value, "and") if isinstance(value, list) else value for key, value in self.figures.items()}
        return _WORDS[self.kind].format(**words)

    def __str__(self) -> str:
        return f"{self.family}: {self.sentence}" if self.family else self.sentence

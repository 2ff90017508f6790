"""The linear probes of `ask --pretrained`: their settings, and the largest backbones that the limits allow them."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from scaling.asking.asked import Asked
from scaling.asking.backbone_prices import PROBE_PASSES, Prices
from scaling.asking.backbones import FLOPS_LEVELS, FULL_RESOLUTION_FLOPS, Lineup, backbones_at, fetch_backbones
from scaling.asking.question import as_typed
from scaling.errors import InputError
from scaling.families.family import Settings
from scaling.study.choosing import TIMING_VAL_IMAGES
from scaling.study.damage import read_record
from scaling.study.files import cache_dir, write_json
from scaling.study.journal import FIRST_FRESH_SEED, Place, Trial
from scaling.train.probing import DEFAULT_FOLDS

# The share of the remaining spend that probes may take. Larger backbones get little, to leave room for fine-tuning.
_SHARE_FOR_PROBES = 0.85
_SHARE_FOR_LARGER_BACKBONES = 0.1
# With fewer validation images a score is uncertain by over a point, so probes are cross-validated, unless that is too
# much work: it grows with images x classes.
_FEW_VAL_IMAGES = 1000
_MOST_FOLDED_LOGITS = 1_000_000
_TIMED_IMAGES_ON_CPU = 32
_TIMED_IMAGES_ON_GPU = 512
# A refusal suggests these multiples of the least --budget or --spend that it estimates would do.
_BUDGET_MARGIN = 1.1
_SPEND_MARGIN = 1.2


def is_probe(trial: Trial) -> bool:
    return trial.settings.get("objective") == "probe"


class Probes:
    """Plans a question's probes. They are priced on its largest subset, whose features the smaller ones reuse."""

    def __init__(self, asked: Asked, lineups: Sequence[Lineup], prices: Prices) -> None:
        self._asked = asked
        self._lineups = lineups
        self._prices = prices
        self._question = asked.question
        runs = self._runs = asked.runs
        self._largest_subset = asked.subsets[-1]
        source = runs.source
        val_images = asked.score.effective_images(source, runs.held_out_images("val")) or len(source.val)
        folds_are_cheap = len(source.train) * len(source.classes) <= _MOST_FOLDED_LOGITS
        self._cross_validates = val_images < _FEW_VAL_IMAGES and folds_are_cheap
        self._fitted_images = self._largest_subset + (runs.held_out_images("val") if self._cross_validates else 0)

    def trials(self, flops_per_image: float, subsets: Sequence[int]) -> list[Trial]:
        """Return a probe of each family on each subset, and download their backbones."""
        trials = []
        for subset in subsets:
            place = Place(flops_per_image, subset)
            for family, backbone in fetch_backbones(self._lineups, flops_per_image, self._runs).items():
                settings: Settings = {"model": backbone.model, "image_size": backbone.side, "objective": "probe"}
                if self._cross_validates and subset == len(self._runs.source.train):
                    settings["folds"] = DEFAULT_FOLDS
                settings["budget"] = "1 epochs"
                trials.append(
                    Trial(family=family, settings=settings, place=place, seed=FIRST_FRESH_SEED, reason="a probe")
                )
        return trials

    def timings(self, flops_per_image: float) -> list[Trial]:
        """Return a probe of a few images for each backbone that has not been timed."""
        timed_models = {trial.settings["model"] for trial in self._asked.journal.trials}
        images = _TIMED_IMAGES_ON_GPU if self._runs.timings.on_gpu else _TIMED_IMAGES_ON_CPU
        probes = self.trials(flops_per_image, [min(self._largest_subset, images)])
        trials = [trial for trial in probes if trial.settings["model"] not in timed_models]
        for trial in trials:
            trial.settings.pop("folds", None)
            trial.settings["max_val_images"] = TIMING_VAL_IMAGES
            trial.seed = 0
            trial.reason = "to time the backbone"
        return trials

    def _price(self, flops_per_image: float) -> float:
        trained_images = self._largest_subset + self._runs.held_out_images("val")
        return self._prices.of_runs(flops_per_image, trained_images, self._runs.held_out_images("test"), PROBE_PASSES)

    def _meets_latency(self, flops_per_image: float) -> bool:
        limit = self._question.max_latency
        if not limit:
            return True
        probes = self.trials(flops_per_image, [self._largest_subset])
        return all(self._asked.latency(self._runs.run_of(probe)) <= limit for probe in probes)

    def affordable_flops(self, remaining_spend: float) -> float:
        """Return the most FLOPs per image that the spend, `--budget` and `--max-latency` allow a probe, or 0.

        Of several levels that give the same backbones, this is the lowest.
        """
        best = 0.0
        for level in FLOPS_LEVELS:
            share = _SHARE_FOR_PROBES if level <= FULL_RESOLUTION_FLOPS else _SHARE_FOR_LARGER_BACKBONES
            exceeds_spend = self._price(level) > share * remaining_spend
            exceeds_budget = self._prices.images_within_budget(level, PROBE_PASSES) < self._fitted_images
            if exceeds_spend or exceeds_budget or not self._meets_latency(level):
                break
            if not best or backbones_at(self._lineups, level) != backbones_at(self._lineups, best):
                best = level
        return best

    def refusal(self, remaining_spend: float) -> InputError:
        """Return an error that names the limit that rules out even the cheapest probes."""
        question = self._question
        lowest_level = FLOPS_LEVELS[0]
        if not self._meets_latency(lowest_level):
            return InputError("no backbone meets --max-latency here, even at its lowest resolution. Raise the limit.")
        price = self._price(lowest_level)
        if price <= _SHARE_FOR_PROBES * remaining_spend:
            allowed_images = self._prices.images_within_budget(lowest_level, PROBE_PASSES)
            budget = _BUDGET_MARGIN * question.budgets[0] * self._fitted_images / allowed_images
            return InputError(
                "--budget is what one model may cost, and is too small for one pass of a backbone over the images. "
                f'Give --budget "{as_typed(budget, question.budget_unit)}" or more, or none.'
            )
        spend = _SPEND_MARGIN * (price / _SHARE_FOR_PROBES + question.spend - remaining_spend)
        return InputError(
            f'--spend "{as_typed(question.spend, question.spend_unit)}" is too small for one pass of the smallest '
            f'backbones over the images. Give --spend "{as_typed(spend, question.spend_unit)}", or a smaller --subset.'
        )

    @property
    def _cache_record(self) -> Path:
        image_settings = [self._question.settings.get(key) for key in ("image_size", "squash", "subset_seed")]
        limits = [self._question.budgets, self._question.max_latency]
        identities = [lineup.identity for lineup in self._lineups]
        key = [self._runs.source.fingerprint, self._largest_subset, identities, image_settings, limits]
        return cache_dir() / "features" / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]}.json"

    def record_cached_flops(self, flops_per_image: float) -> None:
        with suppress(OSError):
            write_json(self._cache_record, {"cost": flops_per_image})

    def cached_flops(self) -> float | None:
        """Return the FLOPs per image at which this data's features were last computed, and so cost nothing now."""
        # A spend in FLOPs ignores the cache, so that it gives the same answer on every machine.
        record = read_record(self._cache_record, cost=float) if self._question.spend_is_time else None
        return record["cost"] if record and record["cost"] in FLOPS_LEVELS else None

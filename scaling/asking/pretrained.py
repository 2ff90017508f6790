"""A question about pretrained backbones: probe each at the cost that the spend affords, and fine-tune with the rest."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from scaling.asking.asked import Asked
from scaling.asking.backbone_prices import STEP_PASSES, Prices
from scaling.asking.backbones import COSTS, LAST_FINER_COST, choices_at, fetched_choices, lineups_of
from scaling.asking.held_out_scores import beats
from scaling.asking.question import as_typed
from scaling.asking.runs import Runs
from scaling.asking.seeds import fresh_seeds
from scaling.deploy.settings import temperature_of
from scaling.errors import InputError, listed
from scaling.families.family import Settings
from scaling.study.answers import JOURNAL
from scaling.study.choosing import TIMING_VAL_IMAGES
from scaling.study.damage import read_record
from scaling.study.files import cache_dir, write_json
from scaling.study.folder import Study
from scaling.study.journal import FIRST_FRESH_SEED, Place, Round, Trial
from scaling.tables.columns import with_unit
from scaling.train.probing import USUAL_FOLDS

# The share of the remaining spend that probes may take. Past `LAST_FINER_COST` it is small, to allow for fine-tuning.
_SHARE_FOR_FEATURES = 0.85
_SHARE_FOR_LARGER = 0.1
# Probes or fine-tunes are redone only if the new ones can cost at least this many times as much.
_WORTH_REDOING = 2.5
# With fewer validation images a score is uncertain by over a point, so probes are cross-validated, unless that is too
# much work: it grows with images x classes.
_FEW_VAL_IMAGES = 1000
_MOST_FOLDED_LOGITS = 1_000_000
_TIMED_IMAGES = 32
# AdamW, with the layer-wise decay of ConvNeXt's and BEiT's fine-tuning. A small spend tries only the first rate.
_FINE_TUNE: Settings = {
    "init": "probe",
    "optimizer": "adamw",
    "weight_decay": 0.01,
    "layer_decay": 0.8,
    "schedule": "cosine",
}
_RATES = (2e-4, 6e-4, 7e-5)
_BATCH_SIZE = 32
# Fine-tuning is for up to ten epochs, and is left out under two, or under 300 steps of a large data set.
_MOST_EPOCHS = 10
_FEWEST_EPOCHS = 2
_FEWEST_STEPS = 300
_MOST_SEEDS = 3
_CHOSEN_KEYS = {
    "model",
    "image_size",
    "objective",
    "folds",
    "budget",
    "max_val_images",
    "lr",
    "batch_size",
    "warmup_steps",
    "refit",
    "temperature",
    *_FINE_TUNE,
}


class Pretrained(Asked):
    """A question about pretrained backbones. Here a place's `budget`, also called its cost, is FLOPs per image."""

    def __init__(self, runs: Runs, out: Path) -> None:
        super().__init__(runs, out)
        question = self.question
        if len(question.budgets) > 1:
            raise InputError("with --pretrained, --budget only limits what one model may cost. Give one, or none.")
        for key in question.settings.keys() & {"objective", "teacher", "folds"}:
            raise InputError(f"--set {key}: `ask` chooses that for pretrained backbones. Leave it out.")
        self.lineups = lineups_of(runs)
        self.open_journal(["pretrained", *(lineup.identity for lineup in self.lineups)])
        for lineup in self.lineups:
            runs.models[lineup.family] = {"family": lineup.family}
            if self.score.wants_balance and "balance_classes" not in question.settings:
                runs.models[lineup.family]["balance_classes"] = True
        source = runs.source
        val_images = self.score.effective_images(source, runs.held_out_images("val")) or len(source.val)
        is_affordable = len(source.train) * len(source.classes) <= _MOST_FOLDED_LOGITS
        self._has_folds = val_images < _FEW_VAL_IMAGES and is_affordable
        self._probe_images = self.subsets[-1] + (runs.held_out_images("val") if self._has_folds else 0)
        self._prices = Prices(self.lineups, runs)
        self._spend_is_time = question.spend_unit == "seconds"

    def _probe_price(self, cost: float) -> float:
        trained = self.subsets[-1] + self.runs.held_out_images("val")
        return self._prices.of_runs(cost, trained, self.runs.held_out_images("test"), passes=1)

    def _is_quick_enough(self, cost: float) -> bool:
        limit = self.question.max_latency
        if not limit:
            return True
        runs = (self.runs.estimate(self.runs.keys(trial)) for trial in self._probes(cost, self.subsets[-1:]))
        return all(self.latency(run) <= limit for run in runs)

    def _affordable_cost(self, left: float) -> float | None:
        """Return the most FLOPs per image that `left` affords, or the lowest cost that gives the same backbones."""
        best = None
        for cost in COSTS:
            share = _SHARE_FOR_FEATURES if cost <= LAST_FINER_COST else _SHARE_FOR_LARGER
            if self._probe_price(cost) > share * left or self._prices.most_images(cost, 1) < self._probe_images:
                break
            if not self._is_quick_enough(cost):
                break
            if best is None or choices_at(self.lineups, cost) != choices_at(self.lineups, best):
                best = cost
        return best

    def _probes(self, cost: float, subsets: Sequence[int]) -> list[Trial]:
        trials = []
        for subset in subsets:
            for family, choice in fetched_choices(self.lineups, cost, self.runs).items():
                settings: Settings = {"model": choice.model, "image_size": choice.side, "objective": "probe"}
                if self._has_folds and subset == len(self.runs.source.train):
                    settings["folds"] = USUAL_FOLDS
                settings["budget"] = "1 epochs"
                place = Place(cost, subset)
                trials.append(
                    Trial(family=family, settings=settings, place=place, seed=FIRST_FRESH_SEED, reason="a probe")
                )
        return trials

    def _timings(self, cost: float) -> list[Trial]:
        """Return a probe of a few images for each backbone that has not been timed."""
        timed = {trial.settings["model"] for trial in self.journal.trials}
        images = min(self.subsets[-1], _TIMED_IMAGES * (16 if self.runs.timings.on_gpu else 1))
        trials = [trial for trial in self._probes(cost, [images]) if trial.settings["model"] not in timed]
        for trial in trials:
            trial.settings.pop("folds", None)
            trial.settings["max_val_images"] = TIMING_VAL_IMAGES
            trial.seed = 0
            trial.reason = "to time the backbone"
        return trials

    @property
    def _cost_record(self) -> Path:
        """The cache file that records the FLOPs per image at which this data's features were last computed."""
        shown = [self.question.settings.get(key) for key in ("image_size", "squash", "subset_seed")]
        limits = [self.question.budgets, self.question.max_latency]
        key = [self.runs.source.fingerprint, self.subsets[-1], [each.identity for each in self.lineups], shown, limits]
        return cache_dir() / "features" / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]}.json"

    def _cached_cost(self) -> float | None:
        # A spend in FLOPs ignores the cache, so that it gives the same answer on every machine.
        record = read_record(self._cost_record, cost=float) if self._spend_is_time else None
        return record["cost"] if record and record["cost"] in COSTS else None

    def _refusal(self, left: float) -> InputError:
        question = self.question
        least = COSTS[0]
        if not self._is_quick_enough(least):
            return InputError("no backbone meets --max-latency here, even at its lowest resolution. Raise the limit.")
        if self._probe_price(least) <= _SHARE_FOR_FEATURES * left:
            enough = 1.1 * question.budgets[0] * self._probe_images / self._prices.most_images(least, 1)
            return InputError(
                "--budget is what one model may cost, and is too small for one pass of a backbone over the images. "
                f'Give --budget "{as_typed(enough, question.budget_unit)}" or more, or none.'
            )
        needed = 1.2 * (self._probe_price(least) / _SHARE_FOR_FEATURES + question.spend - left)
        return InputError(
            f'--spend "{as_typed(question.spend, question.spend_unit)}" is too small for one pass of the smallest '
            f'backbones over the images. Give --spend "{as_typed(needed, question.spend_unit)}", or a smaller --subset.'
        )

    def planned_probes(self, spend: float) -> list[Trial]:
        """Return the probes that a spend affords, by the guessed speed."""
        if not (cost := self._affordable_cost(spend)):
            raise self._refusal(spend)
        return self._probes(cost, self.subsets)

    @property
    def cost(self) -> float | None:
        """The FLOPs per image of the latest probes, or None before the first."""
        return max((trial.place.budget for trial in self.journal.trials if trial.is_fresh), default=None)

    def _first_probes(self, left: float) -> Round | None:
        """Return a round of timings or probes, if there are no probes yet or the spend affords much larger ones."""
        reached = self.cost
        cost = None if reached else self._cached_cost()
        if not cost:
            cost = self._affordable_cost(left)
            if reached and (not cost or cost < _WORTH_REDOING * reached):
                return None
            if self.question.is_timed and (trials := self._timings(cost or COSTS[0])):
                return Round(kind="timing", trials=trials)
        if not cost:
            raise self._refusal(left)
        trials = self._probes(cost, self.subsets[-1:])
        # A backbone that could not be had may leave nothing new at this cost.
        is_new = any(trial.settings not in [done.settings for done in self.journal.trials] for trial in trials)
        return Round(kind="seeds", trials=trials) if is_new else None

    def trials_at(self, place: Place, family: str | None = None) -> list[Trial]:
        rounds = (each for each in self.journal.rounds if each.kind != "timing")
        return [t for each in rounds for t in each.trials if t.place == place and family in (None, t.family)]

    def _variants(self, rates: int) -> list[Settings]:
        """Return the settings to fine-tune with: some rates, and all of the values that `--set` lists."""
        options = {key: values for key, values in self.question.listed.items() if key != "image_size"}
        if "lr" not in self.question.settings:
            options["lr"] = list(_RATES[:rates])
        return [dict(zip(options, values, strict=True)) for values in itertools.product(*options.values())]

    def _fine_tuning_plan(self, place: Place, left: float) -> tuple[list[Settings], int] | None:
        """Return the variants and the images that each trains on, leaving enough of `left` for the fresh seeds."""
        scored = self.runs.held_out_images("val") + self.runs.held_out_images("test") / 2
        most = min(
            max(_MOST_EPOCHS * place.subset, _FEWEST_STEPS * _BATCH_SIZE / 3),
            self._prices.most_images(place.budget, STEP_PASSES),
        )
        fewest = min(_FEWEST_EPOCHS * place.subset, _FEWEST_STEPS * _BATCH_SIZE)
        # Several rates at half the length are preferred to one rate at the full length.
        for rates, seeds, least in ((len(_RATES), 2, max(fewest, most / 2)), (1, 1, fewest)):
            variants = self._variants(rates)
            images = most
            while images >= least:
                prices = (
                    self._prices.of_runs(place.budget, images, scored, STEP_PASSES, runs)
                    for runs in (len(variants), seeds)
                )
                if sum(prices) <= left:
                    return variants, int(images)
                images *= 0.9
        return None

    def _fine_tunes(self, place: Place, left: float) -> Iterator[Trial]:
        plan = None if self.question.fixed.get("freeze") == "body" else self._fine_tuning_plan(place, left)
        done = [run for trial in self.trials_at(place) if not trial.is_fresh and (run := self.stored_run(trial))]
        if not plan or plan[1] < _WORTH_REDOING * max((run.images_seen for run in done), default=0):
            return
        variants, images = plan
        batch_size = self.question.fixed.get("batch_size", _BATCH_SIZE)
        steps = math.ceil(images / batch_size)
        usual = _FINE_TUNE | {"batch_size": batch_size, "warmup_steps": math.ceil(steps / 10)}
        if "recipe" in self.question.fixed:
            usual = {key: usual[key] for key in ("init", "batch_size", "warmup_steps")}
        usual = {key: value for key, value in usual.items() if key not in self.question.fixed}
        for probe in (trial for trial in self.trials_at(place) if "objective" in trial.settings):
            start = {key: probe.settings[key] for key in ("model", "image_size")} | {"budget": f"{steps} steps"}
            for variant in variants:
                yield Trial(family=probe.family, settings=start | usual | variant, place=place, reason="a fine-tune")

    def pick(self, place: Place, family: str) -> Trial:
        """Return the best fine-tune if it clearly beats the probe on the validation images, and else the probe."""
        probe, *others = self.trials_at(place, family)
        tuned = [trial for trial in others if not trial.is_fresh and math.isfinite(trial.score)]
        best = max(tuned, key=lambda trial: trial.score, default=None)
        return best if best and beats(self, best, probe) else probe

    def tested(self, pick: Trial) -> list[Trial]:
        """Return the runs that give a pick its test score."""
        fresh = [trial for trial in self.trials_at(pick.place, pick.family) if trial.is_fresh]
        return [trial for trial in fresh if trial.settings.items() >= pick.settings.items()]

    def _fresh_seeds(self, place: Place, left: float) -> list[Trial]:
        picks = [self.pick(place, family) for family in dict.fromkeys(t.family for t in self.trials_at(place))]
        untested = [(pick, run) for pick in picks if not self.tested(pick) and (run := self.stored_run(pick))]
        trials = []
        for pick, run in untested:
            scored = self.runs.held_out_images("val") + self.runs.held_out_images("test")
            prices = (
                self._prices.of_runs(place.budget, run.images_seen, scored, STEP_PASSES, n)
                for n in range(2, _MOST_SEEDS + 1)
            )
            seeds = fresh_seeds(pick, range(1 + sum(price <= left for price in prices)), "it beat its probe")
            if "folds" in self.trials_at(place, pick.family)[0].settings and not run.config.early_stopping:
                refit = {"refit": True, "temperature": temperature_of(self.out / "runs" / run.id)}
                seeds = [seed.model_copy(update={"settings": seed.settings | refit}) for seed in seeds]
            trials += seeds
        return trials

    @property
    def goals(self) -> list[Place]:
        return [Place(self.cost or 0, subset) for subset in self.subsets]

    def next_round(self, spend: float, left: float) -> Round | None:
        if chosen := self._first_probes(left):
            return chosen
        # The smaller subsets' probes come second, since they reuse the features of the largest subset.
        if lacking := [goal.subset for goal in self.goals if not self.trials_at(goal)]:
            return Round(kind="seeds", trials=self._probes(self.goals[0].budget, lacking))
        with suppress(OSError):
            write_json(self._cost_record, {"cost": self.cost})
        share = left / len(self.goals)
        if trials := [trial for goal in self.goals for trial in self._fresh_seeds(goal, share)]:
            return Round(kind="seeds", trials=trials)
        trials = [trial for goal in self.goals for trial in self._fine_tunes(goal, share)]
        return Round(kind="search", trials=trials) if trials else None

    def budget_words(self, budget: float) -> str:
        return f"up to {with_unit(budget, 'inference_flops')}"

    def purpose(self, chosen: Round) -> str:
        models = dict.fromkeys(f"{t.settings['model']} at {t.settings['image_size']} px" for t in chosen.trials)
        if chosen.kind == "timing":
            verb = "time"
        elif "objective" in chosen.trials[0].settings:
            verb = "probe"
        else:
            verb = "test" if chosen.kind == "seeds" else "fine-tune"
        return f"to {verb} {listed(models, 'and')}"

    def prepare(self, spend: float) -> None:
        """Refuse a journal that names a model or key that this command does not: it may be someone else's."""
        models = {(each.family, backbone.model) for each in self.lineups for backbone in each.backbones}
        for trial in self.journal.trials:
            settings = trial.settings
            is_listed = all(
                value in self.question.listed.get(key, ()) for key, value in settings.items() if key not in _CHOSEN_KEYS
            )
            is_ours = (trial.family, settings.get("model")) in models and settings.get("objective", "probe") == "probe"
            if not (is_listed and is_ours):
                raise InputError(
                    f"{self.folder / JOURNAL} belongs to another question. Delete it: the search starts again, and its "
                    "runs count."
                )

    def read_evidence(self, study: Study) -> None:
        if self.cost:
            fetched_choices(self.lineups, self.cost, self.runs)

    def learn_speed(self, study: Study) -> None:
        for trial in self.journal.trials:
            run = self.stored_run(trial)
            if run and run.is_probe and (result := study.result(run)):
                self._prices.learn(trial.family, run, result["metrics"])

    def notes(self) -> list[str]:
        return [*super().notes(), "The cost of pre-training is not counted."]

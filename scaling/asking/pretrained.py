"""`ask --pretrained`: probe each family's backbone, and fine-tune it with the rest of the spend.

The rounds come in this order:

1. If the spend or the budget is a time, a probe of a few images times each backbone.
2. Linear probes, at the most FLOPs per image that the spend affords. A probe has nothing to tune, so it is trained
   with a fresh seed and scored on the test images at once.
3. Fine-tunes, which are scored on the validation images.
4. Fresh seeds of each fine-tune that beat its probe.

Here a `Place` is a limit on FLOPs per image, kept in its field `budget`, and a number of training images. The goals are
the places that the answer reports on. A price is what some runs take of `--spend`.
"""

import math
from pathlib import Path

from scaling.asking.asked import Asked
from scaling.asking.backbone_prices import STEP_PASSES, Prices
from scaling.asking.backbones import FLOPS_LEVELS, fetch_backbones, lineups_of
from scaling.asking.fine_tunes import OPTIMIZER_SETTINGS, fine_tune_settings, plan_fine_tuning
from scaling.asking.held_out_scores import beats
from scaling.asking.probes import Probes, is_probe
from scaling.asking.runs import Runs
from scaling.asking.seeds import fresh_seeds
from scaling.deploy.settings import temperature_of
from scaling.errors import InputError, listed
from scaling.study.answers import JOURNAL
from scaling.study.folder import Study
from scaling.study.journal import Place, Round, Trial
from scaling.study.run import Run
from scaling.tables.columns import with_unit

# Probes or fine-tunes are redone only if the new ones can cost at least this many times as much.
_WORTH_REDOING = 2.5
_MOST_SEEDS = 3
# The keys that `ask` itself writes in a trial's settings. Any other has to come from a list in `--set`.
_KEYS_SET_BY_ASK = {
    "model",
    "image_size",
    "objective",
    "folds",
    "budget",
    "max_val_images",
    "init",
    "lr",
    "batch_size",
    "warmup_steps",
    "refit",
    "temperature",
    *OPTIMIZER_SETTINGS,
}


class Pretrained(Asked):
    """A question about pretrained backbones. `lineups` has the backbones that each family may use."""

    def __init__(self, runs: Runs, out: Path) -> None:
        super().__init__(runs, out)
        question = self.question
        if len(question.budgets) > 1:
            raise InputError("with --pretrained, --budget only limits what one model may cost. Give one, or none.")
        if reserved := question.settings.keys() & {"objective", "teacher", "folds"}:
            raise InputError(f"--set {min(reserved)}: `ask` chooses that for pretrained backbones. Leave it out.")
        self.lineups = lineups_of(runs)
        self.open_journal(["pretrained", *(lineup.identity for lineup in self.lineups)])
        for lineup in self.lineups:
            runs.models[lineup.family] = {"family": lineup.family}
            if self.score.wants_balance and "balance_classes" not in question.settings:
                runs.models[lineup.family]["balance_classes"] = True
        self._prices = Prices(self.lineups, runs)
        self._probes = Probes(self, self.lineups, self._prices)

    @property
    def _probed_flops(self) -> float:
        """The FLOPs per image of the latest probes, or 0 before the first."""
        return max((trial.place.budget for trial in self.journal.trials if trial.is_fresh), default=0)

    @property
    def goals(self) -> list[Place]:
        return [Place(self._probed_flops, subset) for subset in self.subsets]

    def trials_at(self, place: Place, family: str | None = None) -> list[Trial]:
        """Return the trials at a place in the order trained, so that a family's first is its probe."""
        return [trial for trial in self.scored_trials if trial.place == place and family in (None, trial.family)]

    def families_at(self, place: Place) -> list[str]:
        return list(dict.fromkeys(trial.family for trial in self.trials_at(place)))

    def probe_at(self, place: Place, family: str) -> Trial:
        return self.trials_at(place, family)[0]

    def fine_tunes_at(self, place: Place, family: str | None = None) -> list[Trial]:
        """Return the fine-tunes that compete to be the pick, without the pick's fresh seeds."""
        return [trial for trial in self.trials_at(place, family) if not trial.is_fresh]

    def pick(self, place: Place, family: str) -> Trial:
        """Return the best fine-tune if it clearly beats the probe on the validation images, and else the probe."""
        probe = self.probe_at(place, family)
        fine_tunes = [trial for trial in self.fine_tunes_at(place, family) if math.isfinite(trial.score)]
        best = max(fine_tunes, key=lambda trial: trial.score, default=None)
        return best if best and beats(self, best, probe) else probe

    def seeds_of(self, pick: Trial) -> list[Trial]:
        """Return the runs that give a pick its test score. They may add settings to the pick's, such as `refit`."""
        seeds = [trial for trial in self.trials_at(pick.place, pick.family) if trial.is_fresh]
        return [seed for seed in seeds if seed.settings.items() >= pick.settings.items()]

    def next_round(self, spend: float, remaining_spend: float) -> Round | None:
        if round_ := self._round_on_largest_subset(remaining_spend):
            return round_
        # The smaller subsets' probes come second, since they reuse the features of the largest subset.
        if unprobed_subsets := [goal.subset for goal in self.goals if not self.trials_at(goal)]:
            return Round(kind="seeds", trials=self._probes.trials(self._probed_flops, unprobed_subsets))
        self._probes.record_cached_flops(self._probed_flops)
        spend_per_goal = remaining_spend / len(self.goals)
        if trials := [trial for goal in self.goals for trial in self._seeds_of_untested_picks(goal, spend_per_goal)]:
            return Round(kind="seeds", trials=trials)
        trials = [trial for goal in self.goals for trial in self._fine_tunes(goal, spend_per_goal)]
        return Round(kind="search", trials=trials) if trials else None

    def _round_on_largest_subset(self, remaining_spend: float) -> Round | None:
        """Return a round of timings or probes, if there are no probes yet or the spend affords much larger ones."""
        if not self._probed_flops and (cached_flops := self._probes.cached_flops()):
            return self._probe_round(cached_flops)
        flops_per_image = self._probes.affordable_flops(remaining_spend)
        if flops_per_image < _WORTH_REDOING * self._probed_flops:
            return None
        if self.question.is_timed and (timings := self._probes.timings(flops_per_image or FLOPS_LEVELS[0])):
            return Round(kind="timing", trials=timings)
        if not flops_per_image:
            raise self._probes.refusal(remaining_spend)
        return self._probe_round(flops_per_image)

    def _probe_round(self, flops_per_image: float) -> Round | None:
        trials = self._probes.trials(flops_per_image, self.subsets[-1:])
        # If the larger backbones are unavailable, these probes may be the ones that were trained already.
        trained_settings = [trial.settings for trial in self.journal.trials]
        if all(trial.settings in trained_settings for trial in trials):
            return None
        return Round(kind="seeds", trials=trials)

    def planned_probes(self, spend: float) -> list[Trial]:
        """Return the probes that a spend affords, by the guessed speed."""
        if not (flops_per_image := self._probes.affordable_flops(spend)):
            raise self._probes.refusal(spend)
        return self._probes.trials(flops_per_image, self.subsets)

    def _fine_tunes(self, place: Place, remaining_spend: float) -> list[Trial]:
        """Return each family's fine-tunes, if there are none yet or the spend affords much longer ones."""
        if self.question.fixed.get("freeze") == "body":
            return []
        plan = plan_fine_tuning(self.runs, self._prices, place, remaining_spend)
        earlier_runs = filter(None, map(self.stored_run, self.fine_tunes_at(place)))
        earlier_images = max((run.images_seen for run in earlier_runs), default=0)
        if not plan or plan.images < _WORTH_REDOING * earlier_images:
            return []
        trials = []
        for probe in filter(is_probe, self.trials_at(place)):
            for variant in plan.variants:
                settings = fine_tune_settings(self.question, probe.settings, variant, plan.images)
                trials.append(Trial(family=probe.family, settings=settings, place=place, reason="a fine-tune"))
        return trials

    def _affordable_seeds(self, place: Place, run: Run, remaining_spend: float) -> int:
        """Return how many fresh seeds of a fine-tune to train. It gets one whatever is left, to have a test score."""
        scored_images = self.runs.held_out_images("val") + self.runs.held_out_images("test")
        for count in range(_MOST_SEEDS, 1, -1):
            if (
                self._prices.of_runs(place.budget, run.images_seen, scored_images, STEP_PASSES, count)
                <= remaining_spend
            ):
                return count
        return 1

    def _seeds_of_untested_picks(self, place: Place, remaining_spend: float) -> list[Trial]:
        trials = []
        for family in self.families_at(place):
            pick = self.pick(place, family)
            if self.seeds_of(pick) or not (run := self.stored_run(pick)):
                continue
            count = self._affordable_seeds(place, run, remaining_spend)
            # A cross-validated probe is fitted on the validation images too, and so are these seeds. That leaves them
            # no images to calibrate on, so they take the pick's temperature.
            if "folds" in self.probe_at(place, family).settings and not run.config.early_stopping:
                refit = {"refit": True, "temperature": temperature_of(self.run_folder(run.id))}
                pick = pick.model_copy(update={"settings": pick.settings | refit})
            trials += fresh_seeds(pick, range(count), "it beat its probe")
        return trials

    def check_journal(self) -> None:
        """Refuse a journal that names a model or key that this command does not: it may be someone else's."""
        models = {(lineup.family, backbone.model) for lineup in self.lineups for backbone in lineup.backbones}
        for trial in self.journal.trials:
            settings = trial.settings
            other_keys = settings.keys() - _KEYS_SET_BY_ASK
            has_allowed_values = all(settings[key] in self.question.value_lists.get(key, ()) for key in other_keys)
            has_allowed_model = (trial.family, settings.get("model")) in models
            has_allowed_objective = settings.get("objective", "probe") == "probe"
            if not (has_allowed_values and has_allowed_model and has_allowed_objective):
                raise InputError(
                    f"{self.folder / JOURNAL} belongs to another question. Delete it: the search starts again, and its "
                    "runs count."
                )

    def plan_search(self, spend: float) -> None:
        """Plan nothing ahead, since each round is sized to the spend that remains."""

    def load_earlier_work(self, study: Study) -> None:
        """Download the backbones for the journal's probes, so that the lineups know again which are unavailable."""
        if self._probed_flops:
            fetch_backbones(self.lineups, self._probed_flops, self.runs)

    def learn_speed(self, study: Study) -> None:
        for trial in self.journal.trials:
            run = self.stored_run(trial)
            if run and run.is_probe and (result := study.result(run)):
                self._prices.learn(trial.family, run, result["metrics"])

    def budget_words(self, budget: float) -> str:
        return f"up to {with_unit(budget, 'inference_flops')}"

    def purpose(self, round_: Round) -> str:
        models = dict.fromkeys(f"{t.settings['model']} at {t.settings['image_size']} px" for t in round_.trials)
        if round_.kind == "timing":
            verb = "time"
        elif is_probe(round_.trials[0]):
            verb = "probe"
        else:
            verb = "test" if round_.kind == "seeds" else "fine-tune"
        return f"to {verb} {listed(models, 'and')}"

    def notes(self) -> list[str]:
        return [*super().notes(), "The cost of pre-training is not counted."]

"""Scoring finished runs image by image, which lets probes and fine-tunes be compared without seeds."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from scaling.asking.asked import Asked
from scaling.data.folds import groups_of
from scaling.data.transforms.augment import one_hot
from scaling.deploy.held_out import HeldOut, held_out_answers
from scaling.stats.decision import CLEAR_LEVEL
from scaling.stats.estimate import Estimate
from scaling.stats.held_out import Answers, Bootstrap
from scaling.study.damage import read_result
from scaling.study.journal import Trial
from scaling.study.run import Run
from scaling.train.scoring import image_losses


class HeldOutScores:
    """Bootstrapped scores of named groups of seeds, on `splits` that all of them held out. Higher is better."""

    def __init__(self, asked: Asked, runs: dict[str, list[Run]], splits: list[str]) -> None:
        source = asked.runs.source
        self._classes = len(source.classes)
        self.answers: dict[str, list[Answers]] = {}
        for name, seeds in runs.items():
            held_out = [held_out_answers(asked.run_folder(run.id), run, source, splits) for run in seeds]
            self.answers[name] = [self._joined(list(each.values()), seeds[0]) for each in held_out]
        # All runs held out the same images, so the last one's stand for all.
        indices = {split: images.indices for split, images in held_out[0].items()}
        self.sizes = {split: len(of_split) for split, of_split in indices.items()}
        self.labels = self.answers[name][0].labels
        # The bootstrap takes `recall:CLASS` as the number of that class.
        class_name = asked.score.name.partition(":")[2]
        metric = source.classes.index(class_name) if class_name else asked.score.name
        self._bootstrap = Bootstrap(metric, self.labels, groups_of(source, indices))
        self._sign = asked.score.sign
        self._draws = {name: self._sign * self._bootstrap.draws(seeds) for name, seeds in self.answers.items()}

    def _joined(self, splits: Sequence[HeldOut], run: Run) -> Answers:
        labels = np.concatenate([split.labels for split in splits])
        logits = np.concatenate([split.logits for split in splits])
        probabilities = np.concatenate([split.probabilities for split in splits])
        predicted = logits.argmax(axis=1)
        losses = image_losses(
            torch.from_numpy(logits), one_hot(torch.from_numpy(labels), self._classes), run.config.loss
        )
        # An image with several labels counts under the predicted one if that is among them, and else under its first.
        is_right = (labels == predicted[:, None]).any(axis=1)
        return Answers(np.where(is_right, predicted, labels[:, 0]), predicted, probabilities, losses.numpy())

    def score(self, name: str) -> Estimate:
        return self._bootstrap.score(self._draws[name])

    def lead(self, name: str, over: str) -> Estimate:
        return self._bootstrap.lead(self._draws[name], self._draws[over])

    def beats_guessing(self, name: str, metric: str) -> bool:
        """Tell whether a model is clearly better than one that knows only how common each class is."""
        shares = np.bincount(self.labels, minlength=self._classes) / len(self.labels)
        present = shares[shares > 0]
        guessing_scores = {"accuracy": shares.max(), "auroc": 0.5, "loss": present @ np.log(present)}
        lower_bound = self.score(name).interval(CLEAR_LEVEL)[0]
        return bool(lower_bound > guessing_scores.get(metric, 1 / len(present)))


def finished_runs(asked: Asked, trials: Sequence[Trial]) -> list[Run]:
    return [run for t in trials if (run := asked.stored_run(t)) and read_result(asked.run_folder(run.id))]


def beats(asked: Asked, fine_tune: Trial, probe: Trial) -> bool:
    """Tell whether a fine-tune leads its probe on the validation images by more than a standard error."""
    runs = {"fine-tune": finished_runs(asked, [fine_tune]), "probe": finished_runs(asked, [probe])}
    if not runs["probe"]:
        return True
    lead = HeldOutScores(asked, runs, ["val"]).lead("fine-tune", "probe")
    return bool(lead.value > math.sqrt(lead.variance))

"""The few-shot probe on a network that is still training."""

import os
from collections.abc import Iterable
from statistics import mean
from typing import Any

import pytorch_lightning as pl

from scaling.errors import require
from scaling.study.folder import Row
from scaling.train.features import Extractor
from scaling.transfer.fewshot import fewshot_accuracies
from scaling.transfer.scores import probe_framing
from scaling.transfer.tasks import Task, expand_tasks


class FewShotProbe(pl.Callback):
    """Logs a `Classifier`'s few-shot accuracy on some tasks, such as `fewshot/digits/10shot`, with each validation.

    A task is any source, or `suite`. With a `StudyRecorder`, the scores also go into the run's history.
    """

    def __init__(self, tasks: str | Iterable[str] | list[Task]) -> None:
        requested = list(tasks) if isinstance(tasks, Iterable) and not isinstance(tasks, str) else [tasks]
        are_tasks = requested and all(isinstance(task, str | os.PathLike | Task) for task in requested)
        require(are_tasks, "a FewShotProbe's tasks", tasks, "names or paths of data, or 'suite'")
        opened = [task for task in requested if isinstance(task, Task)]
        self.tasks = opened + expand_tasks(str(task) for task in requested if not isinstance(task, Task))

    def history_columns(self, module: Any) -> Row:
        run = module.run
        was_training = module.network.training
        extractor = Extractor(module.network.eval, probe_framing(run.architecture, run), module.device)
        columns = {
            task.column(run, "fewshot", shots): mean(accuracies)
            for task in self.tasks
            for shots, accuracies in fewshot_accuracies(extractor, task.source).items()
        }
        module.network.train(was_training)
        return columns

    def on_validation_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        if not trainer.sanity_checking:
            module.log_dict(self.history_columns(module), sync_dist=True)

"""`scaling ask`: search each family's settings until a question is answered or the spend is gone."""

import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scaling.asking.question import Question
from scaling.errors import listed
from scaling.launch.launcher import Folder, open_launcher
from scaling.launch.local import default_workers
from scaling.launch.machine import machine_timings
from scaling.launch.worker_pool import WorkerPool
from scaling.printing import harmless
from scaling.study.hardware import NamedHardware
from scaling.study.resources import Resources
from scaling.study.trust import trusting

if TYPE_CHECKING:
    from scaling.asking.answer import Answer
    from scaling.asking.pretrained import Pretrained
    from scaling.asking.preview import Preview
    from scaling.asking.runs import Runs
    from scaling.asking.setup import Setup

Several = Sequence[str | int | float] | str | int | float | None
# Enough for a round of two families to train at once.
_SLURM_WORKERS = 8
# Time is set aside for the report. Writing it takes about as long as importing the libraries did, on a busy machine as
# on an idle one, so that time is used, within these limits.
_LEAST_REPORT_SECONDS = 6
_MOST_REPORT_SECONDS = 20


def _opened(runs: "Runs", out: Path) -> "Setup | Pretrained":
    """Open the question. Naming only pretrained models, and no budget, is the same as `--pretrained`."""
    from scaling.asking.pretrained import Pretrained
    from scaling.asking.setup import Setup
    from scaling.models.trained import is_trained

    question = runs.question
    has_weights = question.fixed.get("pretrained", True) and all(map(is_trained, question.models))
    if question.pretrained or (has_weights and not question.budgets):
        return Pretrained(runs, out)
    return Setup(runs, out)


def _concluding(asked: "Setup | Pretrained") -> Callable[[int], "Answer"]:
    from scaling.asking import concluding, pretrained_answer
    from scaling.asking.pretrained import Pretrained

    if isinstance(asked, Pretrained):
        return partial(pretrained_answer.conclude, asked)
    return partial(concluding.conclude, asked)


def ask(
    data: Any,
    out: Folder,
    spend: str,
    budgets: Several = None,
    subsets: Several = None,
    models: Several = None,
    *,
    pretrained: bool = False,
    metric: str | None = None,
    tolerance: float | None = None,
    max_latency: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    resources: Resources | None = None,
    slurm: Folder | None = None,
    quiet: bool = False,
    pool: WorkerPool | None = None,
    trust_code: bool = False,
) -> "Answer":
    """Find which family wins on some data at each budget and subset, and train what that takes in the study `out`.

    `spend` is what the whole search may cost and a budget what one final model may, in FLOPs or time. `models` are
    families or names. `tolerance` is in points, by default 0.5. `overrides` fix a setting, or with a list limit it.
    `pretrained` compares pretrained backbones, in place of training from scratch.
    """
    started = time.monotonic()
    question = Question.checked(
        data, spend, budgets, subsets, models, metric, tolerance, max_latency, overrides, pretrained
    )

    def tell(line: str) -> None:
        if not quiet:
            print(harmless(line), file=sys.stderr)

    kind = "pretrained " if pretrained else ""
    tell(f"Comparing {kind}{listed(question.models, 'and')} on {question.data}, for up to {spend}.")
    with trusting(trust_code), open_launcher(resources, slurm, pool, workers=workers, quiet=quiet) as launcher:
        # Imported here, so that the workers warm up meanwhile.
        from scaling.asking.ladder import refuse_endless
        from scaling.asking.loop import Clock, Loop
        from scaling.asking.runs import Runs

        report_seconds = min(max(time.monotonic() - started, _LEAST_REPORT_SECONDS), _MOST_REPORT_SECONDS)
        launcher = replace(launcher, standing="")
        workers = workers or (_SLURM_WORKERS if launcher.cluster else default_workers(launcher.resources))
        timings = launcher.timings()
        devices = workers * launcher.resources.ranks * launcher.resources.threads
        refuse_endless(question, timings.on_gpu, devices)
        runs = Runs(question, Path(out), launcher.resources, timings, workers, launcher)
        asked = _opened(runs, Path(out))
        return Loop(asked, _concluding(asked), launcher, Clock(started), report_seconds, tell).run()


def plan_ask(
    data: Any,
    spend: str,
    budgets: Several = None,
    subsets: Several = None,
    models: Several = None,
    *,
    pretrained: bool = False,
    metric: str | None = None,
    max_latency: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    resources: Resources | None = None,
    hardware: str | None = None,
    trust_code: bool = False,
) -> "Preview":
    """Return what a new `ask` would start from and spend, without training or timing anything.

    Its time is for this machine, or for some `hardware` such as `8xH100`.
    """
    question = Question.checked(data, spend, budgets, subsets, models, metric, None, max_latency, overrides, pretrained)
    resources = resources or Resources()
    named_hardware = NamedHardware(hardware, resources.ranks) if hardware else None
    from scaling.asking.preview import preview
    from scaling.asking.runs import Runs

    with trusting(trust_code), tempfile.TemporaryDirectory() as empty_folder:
        timings = named_hardware or machine_timings(resources)
        workers = workers or (named_hardware.workers if named_hardware else default_workers(resources))
        runs = Runs(question, Path(empty_folder), resources, timings, workers)
        return preview(_opened(runs, Path(empty_folder)), named_hardware)

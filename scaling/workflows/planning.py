"""From settings to runs, without training them: `scaling plan`, and the first step of every other workflow."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from scaling.errors import InputError
from scaling.launch.launcher import Folder, Launcher, open_launcher
from scaling.study.run import Run
from scaling.sweep.calibrate import Calibration
from scaling.sweep.expand import Request, Sweeps, make_plan, read_requests
from scaling.sweep.file import plain
from scaling.sweep.plan import Plan


def plan_with_timings(requests: list[Request], out: Folder, launcher: Launcher) -> Plan:
    """Plan runs for the study `out`. A time budget that has no timing there gets one, on the launcher's hardware."""
    calibration = Calibration(Path(out) / "calibration")
    plan = make_plan(requests, calibration)
    if not calibration.missing:
        return plan
    calibration.measure(replace(launcher, log_to_wandb=False, retry_failed=True, detach=False).train)
    return make_plan(requests, calibration)


def plan_sweeps(sweeps: Sweeps, overrides: Mapping[str, Any] | None = None, *, out: Folder | None = None) -> Plan:
    """Return the runs of some sweeps, and their cost, without training them.

    A time budget uses the timing recorded in the study `out`. Where there is none, one is taken here and dropped.
    """
    requests = read_requests(sweeps, overrides or {})
    with tempfile.TemporaryDirectory() as scratch:
        recorded = Calibration(Path(scratch if out is None else out) / "calibration")
        plan = make_plan(requests, recorded)
        if not recorded.missing:
            return plan
        with open_launcher(None) as launcher:
            return plan_with_timings(requests, scratch, launcher)


def plan_run(settings: Mapping[str, Any], *, out: Folder | None = None) -> Run:
    """Return the one run that some settings describe, for `Classifier` and `RunData`. `out` is as in `plan_sweeps`."""
    runs = plan_sweeps(plain(settings), out=out).runs
    if len(runs) > 1:
        raise InputError(
            f"these settings describe {len(runs)} runs. Give each one value, or use plan_sweeps(...).runs."
        )
    return runs[0]

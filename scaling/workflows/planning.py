"""From settings to runs, without training them: `scaling plan`, and the first step of every other workflow."""

import shutil
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from scaling.errors import InputError, ScalingWarning
from scaling.launch.launcher import Folder, Launcher, open_launcher
from scaling.launch.local import default_workers
from scaling.launch.machine import machine_timings
from scaling.study.hardware import NamedHardware
from scaling.study.resources import Resources
from scaling.study.run import Run
from scaling.study.trust import trusting
from scaling.sweep.calibrate import Calibration
from scaling.sweep.expand import Request, Sweeps, make_plan, read_sweeps, requests_of
from scaling.sweep.plan import Plan, group_by_trunk
from scaling.sweep.runs import Sweep
from scaling.sweep.settings import plain
from scaling.sweep.wall_time import wall_time


def plan_with_timings(requests: list[Request], out: Folder, launcher: Launcher) -> Plan:
    """Plan runs for the study `out`. A time budget that has no timing there gets one, on the launcher's hardware."""
    calibration = Calibration(Path(out) / "calibration")
    plan = make_plan(requests, calibration, launcher.resources)
    # A family's size follows from its timing, and the new size is then timed in its turn.
    while calibration.missing:
        calibration.measure(replace(launcher, log_to_wandb=False, retry_failed=True, detach=False).train)
        plan = make_plan(requests, calibration, launcher.resources)
    return plan


def _plan_without_writing(requests: list[Request], out: Folder | None) -> Plan:
    """Plan with the timings that the study `out` has. Those that it lacks are taken in a scratch folder."""
    with tempfile.TemporaryDirectory() as scratch:
        recorded = Calibration(Path(scratch if out is None else out) / "calibration")
        plan = make_plan(requests, recorded)
        if not recorded.missing:
            return plan
        if recorded.folder.is_dir():
            shutil.copytree(recorded.folder, Path(scratch) / "calibration")
        with open_launcher(None) as launcher:
            return plan_with_timings(requests, scratch, launcher)


def _warn_of_adaptive(sweep: Sweep, place: str) -> None:
    how = "random runs stand in for those that bayes will choose" if sweep.method == "bayes" else "all are listed"
    if sweep.halving:
        how += ", and early_terminate will stop most of them"
    warnings.warn(f"{place or 'the sweep'}: its runs depend on their results, so {how}.", ScalingWarning, stacklevel=3)


def plan_sweeps(
    sweeps: Sweeps,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: Folder | None = None,
    hardware: str | None = None,
    trust_code: bool = False,
) -> Plan:
    """Return the runs of some sweeps, and their cost, without training them.

    A time budget uses the timing recorded in the study `out`. Where there is none, one is taken here and dropped.
    The wall time is for this machine, or for `hardware` such as `8xH100`.
    """
    named_hardware = NamedHardware(hardware) if hardware else None
    placed_sweeps = read_sweeps(sweeps, overrides or {})
    for sweep, place in placed_sweeps:
        if sweep.is_adaptive:
            _warn_of_adaptive(sweep, place)
    with trusting(trust_code):
        plan = _plan_without_writing(requests_of(placed_sweeps), out)
    trunks = group_by_trunk(plan.runs)
    if named_hardware:
        estimate = wall_time(trunks, plan.held_out, named_hardware, named_hardware.workers)
        estimate = replace(estimate, hardware=named_hardware)
    else:
        estimate = wall_time(trunks, plan.held_out, machine_timings(Resources()), default_workers(Resources()))
    return replace(plan, wall_time=estimate)


def plan_run(settings: Mapping[str, Any], *, out: Folder | None = None) -> Run:
    """Return the one run that some settings describe, for `Classifier` and `RunData`. `out` is as in `plan_sweeps`."""
    runs = plan_sweeps(plain(settings), out=out).runs
    if len(runs) > 1:
        raise InputError(
            f"these settings describe {len(runs)} runs. Give each one value, or use plan_sweeps(...).runs."
        )
    return runs[0]

"""Logging a study folder to W&B. Nothing that goes wrong here may cost a run.

Online, rows are sent as they come, skipping those that the server has. Offline, a run is written once, whole,
when it has finished, so that syncing cannot send a row twice. `wandb.json` records that a run is logged.
"""

import os
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from scaling.errors import InputError, ScalingWarning
from scaling.study.damage import read_record
from scaling.study.files import write_json
from scaling.study.folder import Row, Study
from scaling.study.run import Run
from scaling.study.wandb_client import wandb_client

_TIMEOUT_SECONDS = 30


def under_agent() -> bool:
    """Tell whether `wandb agent` started this process, and so has chosen its W&B run."""
    return bool(os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID"))


class WandbSync:
    """Sends a study's runs to W&B, one at a time. After a failure it stays quiet, and `scaling sync` catches up."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.failure: Exception | None = None
        self._open: Any = None
        self._sent_rows = 0

    @cached_property
    def mode(self) -> str:
        """`online` with an account, else `offline`, unless WANDB_MODE or `wandb offline` says otherwise."""
        if os.environ.get("WANDB_MODE") == "disabled":
            return "disabled"
        wandb = wandb_client()
        mode = wandb.setup().settings.mode
        if mode in ("disabled", "offline", "dryrun"):
            return "disabled" if mode == "disabled" else "offline"
        return "online" if wandb.login(prompt=False, verify=False) else "offline"

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failure, self._open = error, None
            warnings.warn(
                f"W&B logging failed ({error}). Training goes on, and the study folder has everything. "
                f"Send it later with `scaling sync {self.study.path}`.",
                ScalingWarning,
                stacklevel=3,
            )

    def _start(self, run: Run) -> None:
        wandb, online = wandb_client(), self.mode == "online"
        if not online:
            for unfinished in self.study.path.glob(f"wandb/offline-run-*-{run.id}"):
                shutil.rmtree(unfinished)
        address = self._address(run)
        self._open = wandb.init(
            **({} if under_agent() else address),
            dir=self.study.path,
            name=run.title,
            group=run.sweep or None,
            config=run.row(),
            mode=self.mode,
            resume="allow" if online else None,
            reinit="create_new",
            settings=wandb.Settings(
                console="off",
                disable_git=True,
                init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", _TIMEOUT_SECONDS)),
                finish_timeout=float(os.environ.get("WANDB_FINISH_TIMEOUT", _TIMEOUT_SECONDS)),
                finish_timeout_raises=True,
                # The system monitor can ask a cloud's metadata address, even offline.
                x_disable_stats=True,
                x_disable_machine_info=True,
                x_disable_meta=True,
                x_save_requirements=False,
            ),
        )
        # W&B renumbers its own step when it syncs, so charts use our axes.
        self._open.define_metric("*", step_metric="train_flops")
        self._sent_rows = 0
        if online:
            address = {"id": self._open.id, "project": self._open.project, "entity": self._open.entity}
        self._record(run, address, None)

    def _address(self, run: Run) -> dict[str, str | None]:
        """Return the W&B run that this run started in, if any, so that a resumed run stays one."""
        if record := self.record(run):
            return record["address"]
        return {
            "id": run.id,
            "project": os.environ.get("WANDB_PROJECT") or run.project or "vit-scaling",
            "entity": os.environ.get("WANDB_ENTITY") or run.entity or None,
        }

    def record(self, run: Run) -> dict[str, Any]:
        return read_record(self.study.run_dir(run) / "wandb.json", address=dict) or {}

    def _record(self, run: Run, address: dict[str, str | None], result: dict[str, Any] | None) -> None:
        record = {"address": address, "mode": self.mode, "complete": bool(result)}
        write_json(self.study.run_dir(run) / "wandb.json", record | {"metrics": result and result["metrics"]})

    def is_behind(self, run: Run) -> bool:
        """Tell whether W&B's server lacks a finished run, or scores that were taken from it since it was sent."""
        (status, result, _), record = self.study.examine(run), self.record(run)
        sent = record.get("mode"), record.get("metrics")
        return status.state == "finished" and result is not None and sent != ("online", result["metrics"])

    def _send(self, run: Run, rows: list[Row]) -> None:
        if self._open is None:
            self._start(run)
        for row in rows[self._sent_rows :]:
            # Numbered, so that on resuming the client drops the rows that the server already has.
            self._open.log(row | {"train_flops": float(row["train_flops"])}, step=self._sent_rows, commit=True)
            self._sent_rows += 1

    def update(self, run: Run, rows: list[Row]) -> None:
        """Send a training run's new rows, when online."""
        with self._guarded():
            if not self.failure and self.mode == "online":
                self._send(run, rows)

    def close(self, run: Run) -> None:
        """End a run's W&B run, in whatever state the study says that it is."""
        with self._guarded():
            result = self.study.result(run) if self.study.recorded_status(run).state == "finished" else None
            if self.failure or self.mode == "disabled" or not (result or self._open):
                return
            if result:
                *rows, last = self.study.history(run)
                self._send(run, [*rows, last | result["metrics"]])
                self._open.summary.update(result["metrics"])
            self._open.finish(exit_code=0 if result else 1)
            self._open = None
            self._record(run, self._address(run), result)

    def catch_up(self, runs: Iterable[Run], *, again: bool = False) -> None:
        """Log the finished runs that a crash or an outage left out, or with `again` all of them."""
        for run in runs:
            if again or not self.record(run).get("complete"):
                self.close(run)


def sync_study(folder: str | os.PathLike[str]) -> int:
    """Upload the finished runs of a study that W&B does not have in full, and return how many."""
    sync = WandbSync(Study(folder))
    if sync.mode != "online":
        raise InputError("W&B is offline here. Run `wandb login`, and unset WANDB_MODE if it is set.")
    missing = list(filter(sync.is_behind, sync.study.runs()))
    sync.catch_up(missing, again=True)
    if sync.failure:
        raise ConnectionError(f"W&B could not be reached: {sync.failure}")
    return len(missing)

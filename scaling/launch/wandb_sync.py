"""Logging a study folder to W&B. Nothing that goes wrong here may cost a run.

A run goes online only where the user asks for that: by naming a project, through an agent, with WANDB_MODE, or with
`scaling sync`. Online, rows are sent as they come, skipping those that the server has. Offline, a run is written once,
whole, when it has finished, so that syncing cannot send a row twice. `wandb.json` records that a run is logged,
and its *address*: its id, project and entity in W&B.
"""

import os
import shutil
import sys
import time
import uuid
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from scaling.errors import InputError, ScalingWarning, first_line
from scaling.printing import harmless
from scaling.study.damage import read_record
from scaling.study.files import write_json
from scaling.study.folder import Row, Study
from scaling.study.run import Run
from scaling.study.wandb_client import wandb_client

# The longest that a worker waits for the server to start or finish a run.
_TIMEOUT_SECONDS = 30
# One slow failure, or several failures in a row, count as an outage. Logging then pauses.
_SLOW_SECONDS = 2
_FAILURES_IN_A_ROW = 3
_PAUSE_SECONDS = 600
# The server refuses the id of a deleted run. The client retries until it times out, with this text in its error.
_DELETED = "previously created and deleted"
# After one deleted run more are likely, so the wait for that error is cut to this many seconds.
_TIMEOUT_AFTER_DELETED = 5
# The values of WANDB_MODE with which the client talks to its server.
_ONLINE_MODES = ("online", "shared", "run")


def under_agent() -> bool:
    """Tell whether `wandb agent` started this process, and so has chosen its W&B run."""
    return bool(os.environ.get("WANDB_SWEEP_ID") and os.environ.get("WANDB_RUN_ID"))


def _named_project(run: Run) -> str:
    return os.environ.get("WANDB_PROJECT") or run.project


class WandbSync:
    """Sends a study's runs to W&B, one at a time. `failures` has those that `scaling sync` must catch up on.

    `upload_all` says that the user has asked for every run to go online, as `scaling sync` does.
    """

    def __init__(self, study: Study, *, upload_all: bool = False) -> None:
        self.study = study
        self.failures: dict[str, Exception] = {}
        self._upload_all = upload_all or under_agent() or os.environ.get("WANDB_MODE") in _ONLINE_MODES
        self._failures_in_a_row = 0
        self._paused_until = 0.0
        self._has_met_deleted_run = False
        self._wandb_run: Any = None
        self._sent_rows = 0

    @cached_property
    def mode(self) -> str:
        """What the client allows: `online` with a login, unless WANDB_MODE or `wandb offline` says otherwise."""
        if os.environ.get("WANDB_MODE") == "disabled":
            return "disabled"
        wandb = wandb_client()
        mode = wandb.setup().settings.mode
        if mode == "disabled":
            return "disabled"
        if mode in ("offline", "dryrun"):
            return "offline"
        return "online" if wandb.login(prompt=False, verify=False) else "offline"

    def _is_asked_for(self, run: Run) -> bool:
        # Being logged in is not enough to upload: the login may be years old, or for another team's work.
        return self._upload_all or bool(_named_project(run))

    def _is_online(self, run: Run) -> bool:
        return self._is_asked_for(run) and self.mode == "online"

    def _mode_of(self, run: Run) -> str:
        return "online" if self._is_online(run) else "offline"

    def notices(self, runs: Iterable[Run]) -> list[str]:
        """Say where these runs are sent, or why they are not although the user asked for it."""
        wanted = [run for run in runs if self._is_asked_for(run)]
        if not wanted:
            return []
        with self._guarded(wanted[0]):
            if self.mode == "disabled":
                return []
            if self.mode == "offline":
                return [f"W&B is offline or has no login here, so nothing is sent. {self._how_to_send}"]
            server = wandb_client().setup().settings.base_url
            projects = {self._project_path(run) for run in wanted}
            return [
                f"Sending settings, class names and scores to the W&B project {project} at {server}."
                for project in sorted(projects)
            ]
        return []

    @property
    def _how_to_send(self) -> str:
        return f"Send it later with `scaling sync {self.study.path}`."

    def _project_path(self, run: Run) -> str:
        address = self._new_address(run) if under_agent() else self._address(run)
        return "/".join(filter(None, (address["entity"], address["project"])))

    @contextmanager
    def _guarded(self, run: Run) -> Iterator[None]:
        """Turn any error into a warning, give up on logging this run, and pause all logging if it is an outage."""
        began = time.monotonic()
        try:
            yield
        except Exception as error:
            self.failures[run.id] = error
            self._wandb_run = None
            self._failures_in_a_row += 1
            if time.monotonic() - began > _SLOW_SECONDS or self._failures_in_a_row >= _FAILURES_IN_A_ROW:
                self._paused_until = time.monotonic() + _PAUSE_SECONDS
            cause = first_line(error)
            warnings.warn(
                f"W&B logging of {run.id} failed ({cause}). Training goes on, and "
                f"the study folder has everything. {self._how_to_send}",
                ScalingWarning,
                stacklevel=3,
            )

    def _skips(self, run: Run) -> bool:
        return run.id in self.failures or time.monotonic() < self._paused_until

    def _init(self, run: Run, address: dict[str, str | None], timeout: float = _TIMEOUT_SECONDS) -> Any:
        wandb = wandb_client()
        # An agent has chosen the run, its project and its entity, in the environment.
        address = {} if under_agent() else address
        return wandb.init(
            **address,
            dir=self.study.path,
            name=run.title,
            group=run.sweep or None,
            config=run.row(),
            mode=self._mode_of(run),
            resume="allow" if self._is_online(run) else None,
            reinit="create_new",
            settings=wandb.Settings(
                console="off",
                disable_git=True,
                init_timeout=float(os.environ.get("WANDB_INIT_TIMEOUT", timeout)),
                finish_timeout=float(os.environ.get("WANDB_FINISH_TIMEOUT", _TIMEOUT_SECONDS)),
                finish_timeout_raises=True,
                # The system monitor can ask a cloud's metadata address, even offline.
                x_disable_stats=True,
                x_disable_machine_info=True,
                x_disable_meta=True,
                x_save_requirements=False,
            ),
        )

    def take_new_id(self, run: Run) -> dict[str, str | None]:
        address = self._address(run) | {"id": f"{run.id}-{uuid.uuid4().hex[:6]}"}
        self._write_record(run, address, result=None)
        return address

    def _start(self, run: Run) -> None:
        online = self._is_online(run)
        if not online:
            for unfinished in self.study.path.glob(f"wandb/offline-run-*-{run.id}"):
                shutil.rmtree(unfinished)
        address = self._address(run)
        timeout = _TIMEOUT_AFTER_DELETED if self._has_met_deleted_run else _TIMEOUT_SECONDS
        try:
            self._wandb_run = self._init(run, address, timeout)
        except Exception as error:
            if _DELETED not in str(error) or under_agent():
                raise
            self._wandb_run = self._init(run, self.take_new_id(run))
            self._has_met_deleted_run = True
        # W&B renumbers its own step when it syncs, so charts use our axes.
        self._wandb_run.define_metric("*", step_metric="train_flops")
        self._sent_rows = 0
        if online:
            address = {"id": self._wandb_run.id, "project": self._wandb_run.project, "entity": self._wandb_run.entity}
        self._write_record(run, address, result=None)

    def _new_address(self, run: Run) -> dict[str, str | None]:
        return {
            "id": run.id,
            "project": _named_project(run) or "vit-scaling",
            "entity": os.environ.get("WANDB_ENTITY") or run.entity or None,
        }

    def _address(self, run: Run) -> dict[str, str | None]:
        """Return the W&B run that this run started in, if any, so that a resumed run stays one."""
        record = self.record(run)
        if not record:
            return self._new_address(run)
        if record.get("mode") != "online" and _named_project(run):
            # It was written offline, perhaps before the user had named a project.
            return self._new_address(run) | {"id": record["address"]["id"]}
        return record["address"]

    def record(self, run: Run) -> dict[str, Any]:
        return read_record(self.study.run_dir(run) / "wandb.json", address=dict) or {}

    def _write_record(self, run: Run, address: dict[str, str | None], result: dict[str, Any] | None) -> None:
        record = {
            "address": address,
            "mode": self._mode_of(run),
            "complete": bool(result),
            "metrics": result["metrics"] if result else None,
        }
        write_json(self.study.run_dir(run) / "wandb.json", record)

    def is_behind(self, run: Run) -> bool:
        """Tell whether W&B's server lacks a finished run that it should have, or that run's later scores."""
        if not self._is_asked_for(run):
            return False
        status, result, _ = self.study.examine(run)
        if status.state != "finished" or result is None:
            return False
        record = self.record(run)
        return record.get("mode") != "online" or record.get("metrics") != result["metrics"]

    def _send(self, run: Run, rows: list[Row]) -> None:
        if self._wandb_run is None:
            self._start(run)
        for row in rows[self._sent_rows :]:
            # Numbered, so that on resuming the client drops the rows that the server already has.
            self._wandb_run.log(row | {"train_flops": float(row["train_flops"])}, step=self._sent_rows, commit=True)
            self._sent_rows += 1

    def update(self, run: Run, rows: list[Row]) -> None:
        """Send a training run's new rows, when online."""
        with self._guarded(run):
            if not self._skips(run) and self._is_online(run):
                self._send(run, rows)

    def close(self, run: Run, *, pre_empted: bool = False) -> None:
        """Finish a run in W&B with the state that the study records. Under an agent, even one with no rows is sent."""
        with self._guarded(run):
            if self._skips(run) or self.mode == "disabled":
                return
            status, result, _ = self.study.examine(run)
            if status.state != "finished":
                result = None
            if result:
                *rows, last = self.study.history(run)
                self._send(run, [*rows, last | result["metrics"]])
                self._wandb_run.summary.update(result["metrics"])
            elif under_agent():
                self._send(run, [])
            if not self._wandb_run:
                return
            if status.state in ("diverged", "failed"):
                self._wandb_run.summary.update({"cause": status.cause})
            if pre_empted and under_agent():
                # With this and an exit code that is not 0, the server gives the run to an agent again.
                self._wandb_run.mark_preempting()
            self._wandb_run.finish(exit_code=0 if result else 1)
            self._wandb_run = None
            self._failures_in_a_row = 0
            self._write_record(run, self._address(run), result)

    def catch_up(self, runs: Iterable[Run], *, again: bool = False) -> None:
        """Log the finished runs that a crash or an outage left out, or with `again` all of them."""
        for run in runs:
            if again or not self.record(run).get("complete"):
                self.close(run)


def _renew_deleted(sync: WandbSync, runs: list[Run]) -> None:
    """Give new ids to the runs that the server once had, and has no more."""
    records = [(run, record["address"]) for run in runs if (record := sync.record(run)).get("mode") == "online"]
    for entity, project in {(address["entity"], address["project"]) for _, address in records}:
        try:
            ids_on_server = {remote.id for remote in wandb_client().Api().runs(f"{entity}/{project}", per_page=500)}
        except ValueError as error:
            if "Could not find project" not in str(error):
                raise
            ids_on_server = set()
        for run, address in records:
            if (address["entity"], address["project"]) == (entity, project) and address["id"] not in ids_on_server:
                sync.take_new_id(run)


def sync_study(folder: str | os.PathLike[str]) -> int:
    """Upload the finished runs of a study that W&B does not have in full, deleted ones too, and return how many."""
    sync = WandbSync(Study(folder), upload_all=True)
    if sync.mode != "online":
        raise InputError("W&B is offline here. Run `wandb login`, and unset WANDB_MODE if it is set.")
    runs = list(sync.study.runs())
    for line in sync.notices(runs):
        print(harmless(line), file=sys.stderr)
    try:
        _renew_deleted(sync, runs)
    except OSError:
        raise
    except Exception as error:  # The client's errors are of many kinds.
        raise ConnectionError(f"W&B could not be reached: {error}") from None
    missing = [run for run in runs if sync.is_behind(run)]
    sync.catch_up(missing, again=True)
    if still_missing := sum(map(sync.is_behind, missing)):
        raise ConnectionError(f"W&B took {len(missing) - still_missing} of {len(missing)} runs. The warnings say why.")
    return len(missing)

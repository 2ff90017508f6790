"""The worker processes on one machine: starting them, replacing those that crash, and stopping them."""

import os
import signal
import socket
import subprocess
import sys
import uuid
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from scaling.errors import LaunchError
from scaling.study.folder import Status, Study
from scaling.sweep.job import RUN_FAILED, STOP_SIGNALS, STOPPED, Job

# A worker can be killed through no fault of its run, so a run only fails when it is there every time.
_CRASHES_PER_RUN = 3
# By default glibc hands large buffers back after every step, and the next step faults them in again page by page.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**30), "MALLOC_MMAP_THRESHOLD_": str(2**28)}


@dataclass(frozen=True)
class Rendezvous:
    """Where the ranks of a worker meet, and which of its nodes this one is."""

    host: str
    port: int
    node: int = 0


@dataclass(frozen=True)
class _Group:
    name: str
    ranks: list[subprocess.Popen[bytes]]

    def kill(self) -> None:
        for process in self.ranks:
            process.kill()
        for process in self.ranks:
            process.communicate()


def visible_gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(index) for index in range(count)]


def gpus_of_worker(gpus: list[str], slot: int, devices: int) -> list[str]:
    """Deal the cards out in turn, so that more workers than cards share them evenly."""
    return [gpus[(slot * devices + rank) % len(gpus)] for rank in range(devices)] if gpus else []


def _loopback() -> Rendezvous:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return Rendezvous(*probe.getsockname())


class Crew:
    """Up to `size` workers, each a group of one process per device."""

    def __init__(self, job: Job, job_file: Path, size: int, rendezvous: Rendezvous | None = None) -> None:
        self.job, self.job_file, self.size, self.rendezvous = job, job_file, size, rendezvous
        self.stopping = False
        self._gpus = visible_gpus()
        self._groups: dict[int, _Group] = {}
        self._crashes: Counter[str] = Counter()

    def start(self, wanted: int) -> None:
        """Start workers until `wanted` are running, as far as there is room."""
        free = [slot for slot in range(self.size) if slot not in self._groups]
        for slot in free[: max(0, wanted - len(self._groups))]:
            self._groups[slot] = self._spawn(slot)

    def _spawn(self, slot: int) -> _Group:
        resources, name = self.job.resources, uuid.uuid4().hex[:12]
        environment = KEEP_MEMORY | os.environ | {"OMP_NUM_THREADS": str(resources.threads)}
        if self._gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus_of_worker(self._gpus, slot, resources.devices))
        meeting = self.rendezvous or _loopback()
        environment |= {
            "MASTER_ADDR": meeting.host,
            "MASTER_PORT": str(meeting.port),
            "WORLD_SIZE": str(resources.ranks),
            "GROUP_RANK": str(meeting.node),
        }
        # Children inherit the mask, so a signal that comes while they import is kept for later.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        try:
            ranks = [
                subprocess.Popen(
                    [sys.executable, "-P", "-m", "scaling.sweep.worker", str(self.job_file), name],
                    env=environment | {"LOCAL_RANK": str(rank), "RANK": str(meeting.node * resources.devices + rank)},
                    stdin=subprocess.PIPE,
                    stdout=2,
                )
                for rank in range(resources.devices)
            ]
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return _Group(name, ranks)

    def poll(self) -> bool:
        """Deal with the workers that have ended, and return whether any is still running."""
        for slot, group in list(self._groups.items()):
            codes = [process.poll() for process in group.ranks]
            bad = next((code for code in codes if code not in (None, 0, STOPPED)), None)
            # A rank that stops has agreed on it with the rest, unless the disk is full: then they find it gone.
            if STOPPED in codes:
                self.stop()
            if bad is None and None in codes and not (STOPPED in codes and codes[0] is not None):
                continue
            group.kill()
            del self._groups[slot]
            if bad is not None and not self.stopping:
                if bad != RUN_FAILED:
                    self._record_crash(group.name, bad)
                self._groups[slot] = self._spawn(slot)
        return bool(self._groups)

    def _record_crash(self, worker: str, code: int) -> None:
        study = Study(self.job.study)
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        for run in (run for trunk in self.job.trunks for run in trunk):
            status = study.recorded_status(run)
            if status.worker == worker:
                self._crashes[run.id] += 1
                if self._crashes[run.id] >= _CRASHES_PER_RUN:
                    hint = ", which usually means out of memory" if code == -signal.SIGKILL else ""
                    cause = f"its worker {how} {_CRASHES_PER_RUN} times{hint}"
                    study.set_status(run, Status("failed", status.step, cause))
                return
        self._crashes[""] += 1
        if self._crashes[""] >= _CRASHES_PER_RUN * self.size:
            raise LaunchError(f"a worker {how} outside any run, again and again. Its own message is above.")

    def stop(self) -> None:
        """Ask every worker to save a checkpoint and exit."""
        self.stopping = True
        for group in self._groups.values():
            for process in group.ranks:
                process.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        while self._groups:
            self._groups.popitem()[1].kill()

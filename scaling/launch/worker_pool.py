"""The worker processes of one machine, which may outlive a batch of runs."""

import os
import signal
import socket
import sys
import uuid
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Self

from scaling.launch.fork_server import ForkServer, fork_server
from scaling.launch.job import Job
from scaling.study.resources import Resources


@dataclass(frozen=True)
class Rendezvous:
    """Where the ranks of a worker meet, and which of its nodes this one is."""

    host: str
    port: int
    node: int = 0


def free_local_address() -> Rendezvous:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return Rendezvous(*probe.getsockname())


def visible_gpus() -> list[str]:
    """Return the GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them. Apple's GPU counts as one."""
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible == "":
        return []
    count = torch.cuda.device_count()
    if count == 0 and torch.backends.mps.is_available():
        count = 1
    return visible.split(",")[:count] if visible else [str(index) for index in range(count)]


def _needs_own_interpreter() -> bool:
    """Tell whether workers must exec: a process that was only forked cannot reach the compiler for Apple's GPU."""
    return sys.platform == "darwin" and bool(visible_gpus())


def gpus_of_worker(gpus: list[str], slot: int, devices: int) -> list[str]:
    """Deal the cards out in turn, so that more workers than cards share them evenly."""
    return [gpus[(slot * devices + rank) % len(gpus)] for rank in range(devices)] if gpus else []


class Rank:
    """One process of a worker. `code` is None while it works, 0 while it waits for a job, or else its exit code."""

    def __init__(self, server: ForkServer, environment: dict[str, str]) -> None:
        self._server = server
        self.pid, self.connection = server.fork(environment, new_interpreter=_needs_own_interpreter())
        self.code: int | None = 0

    def send(self, message: object) -> None:
        # A process that has died is found by the next `poll`.
        with suppress(OSError):
            self.connection.send(message)

    def poll(self) -> int | None:
        if not self.connection.closed and self.connection.poll():
            try:
                self.code = self.connection.recv()
            except (EOFError, ConnectionError):
                self.end()
        return self.code

    def end(self, *, kill: bool = False) -> None:
        if not self.connection.closed:
            if kill:
                with suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGKILL)
            self.connection.close()
            self.code = self._server.reap(self.pid)


class WorkerProcesses:
    """The ranks that one worker has on this machine: a process for each device."""

    def __init__(self, slot: int, resources: Resources, rendezvous: Rendezvous | None) -> None:
        address = rendezvous or free_local_address()
        # A run's status names its worker. The name is the same on all of a worker's nodes, so each can find that run.
        self.name = f"{address.host}:{address.port}" if rendezvous else uuid.uuid4().hex[:12]
        environment = dict(os.environ) | {
            "OMP_NUM_THREADS": str(resources.threads),
            "MASTER_ADDR": address.host,
            "MASTER_PORT": str(address.port),
            "WORLD_SIZE": str(resources.ranks),
            "GROUP_RANK": str(address.node),
        }
        self.gpus = gpus_of_worker(visible_gpus(), slot, resources.devices)
        if self.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(self.gpus)
        self.ranks: list[Rank] = []
        for local_rank in range(resources.devices):
            rank = address.node * resources.devices + local_rank
            self.ranks.append(Rank(fork_server(), environment | {"LOCAL_RANK": str(local_rank), "RANK": str(rank)}))

    @property
    def connections(self) -> list[Connection]:
        return [rank.connection for rank in self.ranks if not rank.connection.closed]

    @property
    def is_idle(self) -> bool:
        return all(rank.poll() == 0 and not rank.connection.closed for rank in self.ranks)

    def give(self, job: Job) -> None:
        # The supervisor goes on counting shortages in `job`. This copy keeps the counts that the worker was given.
        self.job = job.model_copy(update={"shortages": dict(job.shortages)})
        message = self.name, job.model_dump_json()
        for rank in self.ranks:
            rank.code = None
            rank.send(message)

    def stop(self) -> None:
        """Ask every rank to save a checkpoint, if it is training, and to exit."""
        for rank in self.ranks:
            rank.send(None)

    def end(self) -> None:
        """Let idle ranks exit, and kill any others."""
        kill = not self.is_idle
        self.stop()
        for rank in self.ranks:
            rank.end(kill=kill)


class WorkerPool:
    """Workers that stay up between batches of runs, with their libraries loaded and their devices set up.

    Use it as a context manager, and pass it as `pool=` to `run_sweeps`, `train_run` or `evaluate_transfer`, one call
    at a time. A worker is replaced when the resources, the environment or the working directory have changed.
    """

    def __init__(self) -> None:
        # By slot, which is a worker's number on this machine: what it was started with, and the worker.
        self._workers: dict[int, tuple[object, WorkerProcesses]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def is_empty(self) -> bool:
        return not self._workers

    def worker(self, slot: int, resources: Resources, rendezvous: Rendezvous | None = None) -> WorkerProcesses:
        """Return the idle worker in a slot, after starting one if there is none that fits."""
        setup = resources, rendezvous, dict(os.environ), Path.cwd()
        if slot in self._workers:
            earlier_setup, worker = self._workers[slot]
            if earlier_setup == setup and worker.is_idle:
                return worker
            self.discard(slot)
        worker = WorkerProcesses(slot, resources, rendezvous)
        self._workers[slot] = setup, worker
        return worker

    def discard(self, slot: int) -> None:
        _, worker = self._workers.pop(slot)
        worker.end()

    def close(self) -> None:
        """End every worker. The pool can still be used, and then starts new ones."""
        for slot in list(self._workers):
            self.discard(slot)

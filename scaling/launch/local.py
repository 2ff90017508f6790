"""Running a job on this machine: handing it to workers, replacing those that crash, and stopping them."""

import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import wait
from typing import Self

from scaling.errors import InputError, LaunchError
from scaling.launch.fork_server import fork_server
from scaling.launch.job import CROWDED_OUT, OUT_OF_MEMORY, PEER_LOST, RUN_FAILED, STOP_SIGNALS, STOPPED, Job
from scaling.launch.progress import Watch
from scaling.launch.worker_pool import Rendezvous, WorkerPool, WorkerProcesses, visible_gpus
from scaling.study.claims import is_claimed
from scaling.study.folder import Status, Study
from scaling.study.resources import Resources, usable_cores
from scaling.study.run import Run

# Each worker holds a model and its batches, so a large machine gets more than this only through --workers.
_MOST_CPU_WORKERS = 16
# A worker can be killed through no fault of its run, so a run fails only after this many crashes at one checkpoint.
_CRASHES_PER_RUN = 3
# The launch gives up when ranks lose their connection this many times without a new checkpoint in between.
_LOST_PEERS = 10
# The first signal asks the workers to save checkpoints. Only the third aborts, so a double Ctrl-C loses nothing.
_SIGNALS_TO_ABORT = 3


@contextmanager
def collecting(signals: Iterable[signal.Signals]) -> Iterator[list[int]]:
    """Yield a list to which these signals are appended as they arrive. An ignored signal (nohup) stays ignored."""
    received: list[int] = []
    on_main_thread = threading.current_thread() is threading.main_thread()
    wanted = [number for number in signals if on_main_thread and signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, lambda number, _: received.append(number)) for number in wanted}
    try:
        yield received
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def hardware_line() -> str:
    from scaling.train.devices import default_device, device_name

    device = default_device()
    gpus = len(visible_gpus())
    if gpus == 0:
        kind = f"the CPU, {usable_cores()} cores"
    elif gpus == 1:
        kind = "1 GPU"
    else:
        kind = f"{gpus} GPUs"
    line = f"Training on {kind}: {device_name(device)}."
    if device.type == "mps":
        line += " This has never been tested."
    return line


def default_workers(resources: Resources) -> int:
    """Return one worker for each GPU, or else for each core, given what one worker takes."""
    if not (gpus := visible_gpus()):
        return max(1, min(_MOST_CPU_WORKERS, usable_cores() // (resources.devices * resources.threads)))
    if resources.devices > len(gpus):
        raise InputError(f"--devices is {resources.devices}, but this machine has {len(gpus)} GPUs. Lower it.")
    return len(gpus) // resources.devices


def _failure_code(codes: list[int | None]) -> int | None:
    """Return the exit code that says why a worker's ranks failed, or None if none did.

    When one rank fails, the others exit with PEER_LOST, so any other code is nearer to the cause.
    """
    failures = [code for code in codes if code and code != STOPPED]
    if not failures:
        return None
    return next((code for code in failures if code != PEER_LOST), PEER_LOST)


class Supervisor:
    """Keeps up to `size` of a pool's workers on one job. Those still at work when its block ends are killed."""

    def __init__(
        self,
        job: Job,
        pool: WorkerPool,
        size: int,
        rendezvous: Rendezvous | None = None,
        say: Callable[[str], None] = print,
    ) -> None:
        self.job = job
        self.pool = pool
        self.size = size
        self.rendezvous = rendezvous
        self._say = say
        # The slots that stay empty, because their card has no room for another worker.
        self._retired: set[int] = set()
        self.stopping = False
        self._busy: dict[int, WorkerProcesses] = {}
        # By whether a peer was lost, and by the run and checkpoint that the worker was at (None outside any run).
        self._crashes: Counter[object] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        while self._busy:
            self.pool.discard(self._busy.popitem()[0])

    def start(self, wanted: int) -> None:
        """Put workers on the job until `wanted` are busy, as far as there is room."""
        free = [slot for slot in range(self.size) if slot not in self._busy and slot not in self._retired]
        for slot in free[: max(0, wanted - len(self._busy))]:
            self._start(slot)

    def _start(self, slot: int) -> None:
        self._busy[slot] = self.pool.worker(slot, self.job.resources, self.rendezvous)
        self._busy[slot].give(self.job)

    def wait(self, seconds: float) -> None:
        """Sleep, but no longer than until a worker is done or dies."""
        wait([connection for worker in self._busy.values() for connection in worker.connections], seconds)

    def poll(self) -> bool:
        """Deal with the workers that are done or dead, and return whether any is still busy."""
        for slot, worker in list(self._busy.items()):
            codes = [rank.poll() for rank in worker.ranks]
            failure = _failure_code(codes)
            if STOPPED in codes:
                self.stop()
            # Ranks normally agree to stop together. On a full disk one stops alone, and the others lose their peer.
            first_rank_stopped = STOPPED in codes and codes[0] is not None
            is_still_working = None in codes and failure is None and not first_rank_stopped
            if is_still_working:
                continue
            del self._busy[slot]
            if self.stopping or failure is not None:
                self.pool.discard(slot)
            if failure is not None and not self.stopping:
                self._recover(slot, worker, failure)
        return bool(self._busy)

    def _recover(self, slot: int, worker: WorkerProcesses, code: int) -> None:
        """Replace a worker that has ended badly, unless its card has no room for it."""
        if code == CROWDED_OUT and any(other.gpus == worker.gpus for other in self._busy.values()):
            self._retired.add(slot)
            self._say("A card is out of memory, so one worker fewer shares it.")
            return
        if code in (OUT_OF_MEMORY, CROWDED_OUT):
            self._record_shortage(worker)
        elif code != RUN_FAILED:
            self._record_crash(worker.name, code)
        self._start(slot)

    def _run_of(self, worker: str) -> Run | None:
        study = Study(self.job.study)
        runs = (run for trunk in self.job.trunks for run in trunk)
        return next((run for run in runs if study.recorded_status(run).worker == worker), None)

    def _record_shortage(self, worker: WorkerProcesses) -> None:
        if run := self._run_of(worker.name):
            # Count on from what this worker was told. It may have taken the job before the last shortage, and then
            # has not tried the lighter resources that followed from that.
            self.job.shortages[run.trunk_id] = worker.job.shortages.get(run.trunk_id, 0) + 1
            self._say(f"{run.title} ran out of memory. It goes on in smaller passes, or recomputing its activations.")

    def _record_crash(self, worker: str, code: int) -> None:
        """Count a crash, and give up after too many. The count starts again whenever the run saves a checkpoint."""
        study = Study(self.job.study)
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        run = self._run_of(worker)
        lost_peer = code == PEER_LOST
        checkpoint = None
        if run:
            checkpoint = run.id, max(study.checkpoints(run), default=0)
            # A worker has reached a run, so the earlier crashes outside any run were temporary.
            del self._crashes[lost_peer, None]
        self._crashes[lost_peer, checkpoint] += 1
        crashes = self._crashes[lost_peer, checkpoint]
        if lost_peer:
            if crashes >= _LOST_PEERS:
                raise LaunchError(
                    "the devices keep losing their connection to each other. Check the network, and run this again."
                )
        elif not run:
            if crashes >= _CRASHES_PER_RUN * self.size:
                raise LaunchError(f"a worker {how} outside any run, again and again. Its own message is above.")
        elif crashes >= _CRASHES_PER_RUN:
            hint = ", which usually means out of memory" if code == -signal.SIGKILL else ""
            cause = f"its worker {how} {_CRASHES_PER_RUN} times{hint}"
            study.set_status(run, Status("failed", study.recorded_status(run).step, cause))

    def stop(self) -> None:
        """Ask every busy worker to save a checkpoint and exit."""
        if not self.stopping:
            self.stopping = True
            for worker in self._busy.values():
                worker.stop()


def run_locally(job: Job, watch: Watch, workers: int | None, pool: WorkerPool) -> None:
    """Train until every run has ended, here or under another launcher, or until a signal comes."""
    if job.resources.nodes > 1:
        raise InputError("a run on several nodes needs SLURM. Set nodes in the --slurm file.")
    default_size = default_workers(job.resources)
    is_waiting = False
    if pool.is_empty:
        watch.say(hardware_line())
    fork_server().wait_until_warm()
    supervisor = Supervisor(job, pool, workers or default_size, say=watch.say)
    with collecting(STOP_SIGNALS) as signals, supervisor:
        while len(signals) < _SIGNALS_TO_ABORT:
            if signals and not supervisor.stopping:
                watch.say("Stopping: saving checkpoints. Press Ctrl-C twice more to stop without them.")
                supervisor.stop()
            busy = supervisor.poll()
            watch.refresh()
            if not busy:
                if supervisor.stopping or not watch.open_trunks():
                    return
                free_trunks = sum(not is_claimed(watch.study.trunk_dir(trunk[0])) for trunk in watch.open_trunks())
                if not free_trunks and not is_waiting:
                    watch.say("Waiting for runs that another launcher holds.")
                is_waiting = not free_trunks
                supervisor.start(free_trunks)
            supervisor.wait(watch.pause)

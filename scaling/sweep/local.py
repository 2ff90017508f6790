"""Running a job on this machine."""

import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from scaling.errors import InputError
from scaling.study.claims import is_claimed
from scaling.study.resources import Resources, usable_cores
from scaling.sweep.crew import Crew, visible_gpus
from scaling.sweep.job import STOP_SIGNALS, Job
from scaling.sweep.progress import Watch

_MOST_CPU_WORKERS = 16


@contextmanager
def handling(signals: Iterable[signal.Signals], handler: Callable[[], None]) -> Iterator[None]:
    """Call `handler` on these signals for the length of a block. One that is ignored, as under nohup, stays so."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    wanted = [number for number in signals if on_main_thread and signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, lambda *_: handler()) for number in wanted}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def default_workers(resources: Resources) -> int:
    """Return one worker for each GPU, or else for each core, given what one worker takes."""
    if not (gpus := visible_gpus()):
        return max(1, min(_MOST_CPU_WORKERS, usable_cores() // (resources.devices * resources.threads)))
    if resources.devices > len(gpus):
        raise InputError(f"--devices is {resources.devices}, but this machine has {len(gpus)} GPUs. Lower it.")
    return len(gpus) // resources.devices


def pause(since: float) -> None:
    """Wait before the next look at the study folder: longer where looking is slow, to spare a shared disk."""
    time.sleep(min(10.0, max(0.25, 20 * (time.monotonic() - since))))


def run_locally(job: Job, watch: Watch, workers: int | None) -> None:
    """Train until every run has ended, here or under another launcher, or until a signal comes."""
    if job.resources.nodes > 1:
        raise InputError("a run on several nodes needs SLURM. Set nodes in the --slurm file.")
    size = default_workers(job.resources)
    signals: list[None] = []
    with tempfile.TemporaryDirectory() as scratch, handling(STOP_SIGNALS, lambda: signals.append(None)):
        job_file = Path(scratch) / "job.json"
        job_file.write_text(job.model_dump_json(), encoding="utf-8")
        crew = Crew(job, job_file, workers or size)
        waiting = False
        try:
            while len(signals) < 3:
                looked_at = time.monotonic()
                if signals and not crew.stopping:
                    watch.say("Stopping: saving checkpoints. Press Ctrl-C twice more to stop without them.")
                    crew.stop()
                busy = crew.poll()
                watch.refresh()
                if not busy:
                    if crew.stopping or not watch.open_trunks():
                        return
                    free = sum(not is_claimed(watch.study.trunk_dir(trunk[0])) for trunk in watch.open_trunks())
                    if not free and not waiting:
                        watch.say("Waiting for runs that another launcher holds.")
                    waiting = not free
                    crew.start(free)
                pause(looked_at)
        finally:
            crew.kill()

"""The life of one process of a worker: it is forked, sets itself up, and takes job after job.

The stop signals are blocked from the start, and the process checks between steps whether one is pending. No handler
ever runs, in this process or in its loaders, so none can cut into a collective or a checkpoint.
"""

import ctypes
import logging
import os
import platform
import signal
import sys
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection

import torch
from threadpoolctl import threadpool_limits

from scaling.errors import LaunchError
from scaling.launch.job import PEER_LOST, STOP_SIGNALS, STOPPED, Job
from scaling.launch.job_loop import JobLoop
from scaling.study.resources import Resources
from scaling.study.trust import vouching_for
from scaling.study.wandb_client import wandb_client
from scaling.train import ranks
from scaling.train.devices import NVML_CHECK, allow_tf32, check_kernels
from scaling.train.provenance import software

# Two options of glibc's mallopt, numbered as in <malloc.h>. Free memory at the top of the heap goes back to the system
# once it passes the first. A buffer larger than the second gets its own mapping, which goes back when it is freed.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def preload() -> None:
    """Do once, before forking, what every worker would otherwise do for itself."""
    software()
    if os.environ.get("WANDB_MODE") != "disabled":
        # A client that cannot be imported is reported by the first run that logs to it.
        with suppress(Exception):
            wandb_client()


def keep_freed_memory() -> None:
    """Stop glibc from returning large buffers after every step, which the next step would fault in page by page."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    # glibc reads these variables itself, and a user's own setting stays.
    if "MALLOC_TRIM_THRESHOLD_" not in os.environ:
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)
    if "MALLOC_MMAP_THRESHOLD_" not in os.environ:
        libc.mallopt(_M_MMAP_THRESHOLD, 2**28)


def prepare_libraries(threads: int) -> None:
    # Lightning advises on loaders and loggers, which are not the user's to choose, and repeats itself every run.
    warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
    for library in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(library).setLevel(logging.ERROR)
    threadpool_limits(threads)
    torch.set_num_threads(threads)
    allow_tf32(matrices=False, convolutions=False)


def _set_up(resources: Resources) -> None:
    # Importing Lightning sets this variable, which makes `torch.cuda.is_available` ask NVML, NVIDIA's management
    # library. That is slow, and optimisers call it at every step.
    os.environ.pop(NVML_CHECK, None)
    keep_freed_memory()
    prepare_libraries(resources.threads)
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        check_kernels(torch.device("cuda"))
    if resources.ranks > 1:
        torch.distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")


def _next_job(launcher: Connection) -> tuple[str, str] | None:
    """Wait for this worker's name and its next job as JSON. Return None if the launcher says to exit, or has died."""
    try:
        message = launcher.recv()
    except (EOFError, ConnectionError):
        return None
    # Discard the signals that came while this process was idle, or they would stop the new job at once. A Ctrl-C at
    # the user's prompt, between jobs, reaches this process too.
    for number in STOP_SIGNALS & signal.sigpending():
        signal.sigwait({number})
    return message


def _is_signalled() -> bool:
    # A blocked signal stays pending even if it is set to be ignored, as SIGHUP is under nohup. Those do not count.
    return any(signal.getsignal(number) != signal.SIG_IGN for number in STOP_SIGNALS & signal.sigpending())


def serve(launcher: Connection) -> int:
    """Work on each job that the launcher sends, and return the process's exit code."""

    def stop_requested() -> bool:
        # During a job, the launcher only ever asks to stop, or hangs up by dying.
        return _is_signalled() or launcher.poll()

    code = 0
    is_set_up = False
    while not code and (message := _next_job(launcher)):
        name, job_json = message
        job = Job.model_validate_json(job_json)
        try:
            if not is_set_up:
                _set_up(job.resources)
                is_set_up = True
            with vouching_for(job.trusted):
                code = JobLoop(job, name, stop_requested, _is_signalled).work()
        except LaunchError as error:
            print(f"error: {error}", file=sys.stderr)
            code = STOPPED
        except RuntimeError as error:
            if job.resources.ranks == 1 or not ranks.is_lost_peer(error):
                raise
            code = PEER_LOST
        if not code:
            with suppress(OSError):
                launcher.send(0)  # Ready for the next job.
    # A forked process ends without the exit hooks that would stop W&B's service.
    if "wandb" in sys.modules:
        with suppress(Exception):
            wandb_client().teardown()
    return code

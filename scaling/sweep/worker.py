"""The process that trains: `python -m scaling.sweep.worker JOB.json NAME`, once per rank.

It starts with the stop signals blocked and looks between steps whether one is pending. No handler ever runs, in
this process or in its loaders, so none can cut into a collective or a checkpoint.
"""

import logging
import os
import select
import signal
import sys
import warnings
from pathlib import Path

from scaling.startup import prepare_process
from scaling.sweep.job import STOP_SIGNALS, Job


def stop_requested() -> bool:
    """Tell whether a stop signal is pending, or the launcher has closed our standard input, as it does by dying."""
    # A blocked signal is kept even if it is ignored, as SIGHUP is under nohup.
    pending = (number for number in STOP_SIGNALS & signal.sigpending() if signal.getsignal(number) != signal.SIG_IGN)
    return any(pending) or bool(select.select([sys.stdin], [], [], 0)[0])


def prepare_libraries(threads: int) -> None:
    import torch

    # Lightning advises on loaders and loggers, which are not the user's to choose, and repeats itself every run.
    warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
    for library in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(library).setLevel(logging.ERROR)
    torch.set_num_threads(threads)
    # By default convolutions round to TF32 and matrix products do not, so fp32 would mean less for one family.
    torch.backends.cudnn.allow_tf32 = False


def main(job_file: str, name: str) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    prepare_process()
    job = Job.model_validate_json(Path(job_file).read_bytes())

    import torch

    from scaling.sweep.work import Worker

    prepare_libraries(job.resources.threads)
    if job.resources.ranks > 1:
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        torch.distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    return Worker(job, name, stop_requested).work()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Running a job on SLURM, through submitit: an array in which each element is one worker."""

import os
import re
import signal
import subprocess
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scaling.errors import InputError, LaunchError, counted, shown
from scaling.launch.job import Job
from scaling.launch.local import Supervisor, collecting, hardware_line
from scaling.launch.progress import Watch
from scaling.launch.slurm_file import Cluster
from scaling.launch.worker_pool import Rendezvous, WorkerPool, visible_gpus
from scaling.study.files import replacing

# SLURM's default MaxArraySize is 1001. Each worker takes trunk after trunk, so all runs are still trained.
_MOST_WORKERS = 256
# The time between calls of squeue, each of which is a request to the cluster's controller.
_QUEUE_SECONDS = 5.0
# Most nodes have at least eight cores for each GPU, and training takes one.
_LOADERS_PER_GPU = 7
# submitit gives up on a job that has met its time limit this often. Its default is 3.
_MOST_REQUEUES = 1000


def _is_in_grace_time(job_id: str) -> bool:
    """Tell whether a job is pre-empted but still running. If it exited now, an older SLURM would call it completed."""
    details = subprocess.run(["scontrol", "show", "job", job_id], capture_output=True, text=True, check=False).stdout
    return "JobState=RUNNING" in details and bool(re.search(r"\bPreemptTime=\d", details))


@dataclass
class NodeTask:
    """What runs on each node of an array element: it starts that node's ranks and supervises them until they end."""

    job_file: Path
    offline: bool

    def __call__(self) -> None:
        import submitit

        if self.offline:
            os.environ["HF_HUB_OFFLINE"] = "1"
            os.environ["WANDB_MODE"] = "disabled" if os.environ.get("WANDB_MODE") == "disabled" else "offline"
        job = Job.model_validate_json(self.job_file.read_bytes())
        slurm = submitit.JobEnvironment()
        # All nodes of a job work out the same port, and jobs that share a node get different ones.
        port = 20_000 + int(os.environ["SLURM_JOB_ID"]) % 10_000
        rendezvous = Rendezvous(slurm.hostnames[0], port, slurm.node) if job.resources.nodes > 1 else None
        if os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0" and not visible_gpus():
            raise LaunchError("SLURM gave this job GPUs, but torch sees none. Install a torch that is built for CUDA.")
        print(hardware_line(), flush=True)
        # SLURM pre-empts with SIGTERM. Before a time limit it sends submitit's own signal.
        time_is_up = signal.Signals[f"SIG{slurm.USR_SIG}"]
        with (
            collecting({signal.SIGTERM, signal.SIGUSR1, time_is_up}) as signals,
            WorkerPool() as pool,
            Supervisor(job, pool, size=1, rendezvous=rendezvous) as supervisor,
        ):
            supervisor.start(wanted=1)
            while supervisor.poll():
                if signals:
                    supervisor.stop()
                supervisor.wait(seconds=0.25)
        if time_is_up in signals or (signals and _is_in_grace_time(slurm.job_id)):
            # The checkpoints are saved, so pass the signal on to submitit, which calls `checkpoint` and requeues.
            signal.raise_signal(time_is_up)

    def checkpoint(self) -> Any:
        import submitit

        return submitit.helpers.DelayedSubmission(self)


def _loaders(job: Job, cluster: Cluster) -> int:
    """Return the cores that each device needs for loading. Only image files on a GPU need any."""
    from scaling.data.catalog import source_of

    if job.resources.loader_workers is not None:
        return job.resources.loader_workers
    if not cluster.has_gpus:
        return 0
    configs = {trunk[0].data_fingerprint: trunk[0].config for trunk in job.trunks}
    reads_image_files = any(source_of(config).encoded for config in configs.values())
    return _LOADERS_PER_GPU if reads_image_files else 0


def _executor(job: Job, cluster: Cluster) -> Any:
    try:
        import submitit
    except ImportError:
        raise InputError("--slurm needs submitit. Install the slurm extra: pip install '.[slurm]'.") from None

    class Executor(submitit.SlurmExecutor):
        @classmethod
        def affinity(cls) -> int:
            """Tell submitit that SLURM is here, or it would refuse to make an executor for a dry run elsewhere."""
            return 1

    folder = job.study / "slurm"
    if "%" in str(folder) or not str(folder).isprintable():
        raise InputError(f"SLURM cannot write logs to {shown(str(folder))}. Choose an --out without % or line breaks.")
    executor = Executor(folder, max_num_timeout=_MOST_REQUEUES)
    cores_per_device = job.resources.threads + _loaders(job, cluster)
    cores = cluster.options.get("cpus_per_task", job.resources.devices * cores_per_device)
    parameters = {"job_name": "vit-scaling", "cpus_per_task": cores, "wckey": None} | cluster.options
    parameters["additional_parameters"] = {"requeue": True} | cluster.options.get("additional_parameters", {})
    executor.update_parameters(
        **parameters,
        ntasks_per_node=1,
        # From SLURM 22.05 to 23.02, srun does not inherit this from the job, and may give the task one core.
        srun_args=[f"--cpus-per-task={cores}"],
        stderr_to_stdout=True,
    )
    return executor


def _array_size(job: Job, workers: int | None) -> int:
    return min(len(job.trunks), workers or _MOST_WORKERS)


def job_script(job: Job, cluster: Cluster, workers: int | None) -> str:
    """Return the script that `run_on_slurm` would submit."""
    executor = _executor(job, cluster)
    if (size := _array_size(job, workers)) > 1:
        executor.parameters["map_count"] = size
    return executor._make_submission_file_text(executor._submitit_command_str, "")


def _is_queued(array_id: str) -> bool:
    # sacct needs accounting, which not every cluster has. squeue always works, but forgets finished jobs.
    answer = subprocess.run(["squeue", "--noheader", "--jobs", array_id], capture_output=True, text=True, check=False)
    return bool(answer.stdout.strip()) if answer.returncode == 0 else "Invalid job id" not in answer.stderr


def _follow(array_id: str, watch: Watch) -> None:
    """Show the runs' progress until the array has left SLURM's queue."""
    asked_at = time.monotonic()
    while True:
        now = time.monotonic()
        watch.refresh()
        if now - asked_at > _QUEUE_SECONDS:
            asked_at = now
            if not _is_queued(array_id):
                return
        time.sleep(watch.pause)


def run_on_slurm(job: Job, watch: Watch, workers: int | None, cluster: Cluster, *, detach: bool) -> None:
    """Submit a job, and unless detached follow it until it has left SLURM's queue."""
    executor = _executor(job, cluster)
    from submitit.core.utils import FailedJobError

    job_file = job.study / "slurm" / f"job-{uuid.uuid4().hex[:8]}.json"
    with replacing(job_file) as partial:
        partial.write_text(job.model_dump_json(), encoding="utf-8")
    try:
        jobs = executor.submit_array([NodeTask(job_file, cluster.offline)] * _array_size(job, workers))
    except FileNotFoundError:
        raise InputError("sbatch was not found. Run this on the cluster's login node, or drop --slurm.") from None
    except FailedJobError as error:
        raise LaunchError(f"SLURM refused the job: {' '.join(str(error).split())}") from None
    array_id = jobs[0].job_id.partition("_")[0]
    devices = f"{job.resources.ranks} {'GPU' if cluster.has_gpus else 'CPU rank'}"
    if job.resources.ranks > 1:
        devices += "s"
    watch.say(
        f"Submitted SLURM job {array_id} with {counted(len(jobs), 'worker')}, each on {devices}. "
        f"Logs: {job.study / 'slurm'}"
    )
    try:
        if not detach:
            _follow(array_id, watch)
    except KeyboardInterrupt:
        watch.say(f"The jobs go on. Stop them with `scancel {array_id}`.")
        return
    watch.refresh()
    if not detach and watch.open_trunks():
        watch.say(f"The jobs ended with runs left. `scontrol show job {array_id}` and their logs say why.")

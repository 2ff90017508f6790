"""Running a job on SLURM, through submitit: an array in which each element is one worker."""

import os
import re
import signal
import subprocess
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scaling.errors import InputError, LaunchError, located, shown, suggestion
from scaling.study.files import replacing
from scaling.study.resources import Resources
from scaling.sweep.crew import Crew, Rendezvous
from scaling.sweep.job import Job
from scaling.sweep.local import handling, pause
from scaling.sweep.progress import Watch
from scaling.sweep.yaml_input import read_mapping

# SLURM's default MaxArraySize is 1001. Workers take trunk after trunk, so fewer lose nothing.
_MOST_WORKERS = 256
_QUEUE_SECONDS = 5.0
_NUMBERS = ("time", "nodes", "gpus_per_node", "cpus_per_task", "signal_delay_s", "array_parallelism")
_WORDS = (
    *("job_name", "partition", "account", "qos", "constraint", "gres", "mem", "mem_per_cpu", "mem_per_gpu"),
    *("exclude", "nodelist", "comment", "dependency", "mail_type", "mail_user", "wckey"),
)
_KEYS = (*_NUMBERS, *_WORDS, "exclusive", "offline", "setup", "additional_parameters")
_SUBMITIT_NAMES = {"timeout_min": "time", "name": "job_name"}
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)")


@dataclass(frozen=True)
class Cluster:
    """The options of a SLURM file. `offline` is for nodes without internet."""

    options: dict[str, Any]
    offline: bool = False

    def resources(self, given: Resources) -> Resources:
        """Take the nodes, and unless they were given the devices, from the allocation."""
        devices = given.devices if "devices" in given.model_fields_set else self.options.get("gpus_per_node") or 1
        return given.model_copy(update={"nodes": self.options.get("nodes", 1), "devices": devices})


def _word(key: object, value: object) -> object:
    # A line break would end the #SBATCH comment, and what follows would run.
    if not isinstance(value, str | int | float) or not str(value).isprintable():
        raise InputError(f"{key} cannot be {shown(value)}. Give one line of text.")
    return value


def _option(key: str, value: Any) -> Any:
    if key == "time" and (clock := _CLOCK.fullmatch(str(value))):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return (days * 24 + hours) * 60 + minutes + bool(seconds)
    if key in _NUMBERS and isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value):
        value = int(value)
    if key in _NUMBERS and (type(value) is not int or value < (key != "gpus_per_node")):
        way = "minutes, or [D-]HH:MM:SS" if key == "time" else "a whole number above 0"
        raise InputError(f"{key} cannot be {shown(value)}. Give {way}.")
    if key in ("exclusive", "offline") and not isinstance(value, bool):
        raise InputError(f"{key} cannot be {shown(value)}. Give true or false.")
    if key == "setup" and not (isinstance(value, list) and all(isinstance(line, str) for line in value)):
        raise InputError("setup is a list of shell lines, as in setup: [module load cuda].")
    if key == "additional_parameters":
        if not (isinstance(value, dict) and all(re.fullmatch(r"[a-z][a-z_-]*", str(name)) for name in value)):
            raise InputError("additional_parameters maps sbatch options to values, as in {reservation: mine}.")
        return {name: _word(name, setting) for name, setting in value.items()}
    return _word(key, value) if key in _WORDS else value


def read_cluster(path: str | os.PathLike[str]) -> Cluster:
    """Read a SLURM file. Its keys are sbatch's; submitit's spellings, such as `slurm_partition`, work too."""
    options: dict[str, Any] = {}
    with located(path):
        for given, value in read_mapping(Path(path)).items():
            key = str(given).lower().replace("-", "_").removeprefix("slurm_")
            key, value = ("mem", f"{value}G") if key == "mem_gb" else (_SUBMITIT_NAMES.get(key, key), value)
            if key not in _KEYS:
                raise InputError(f"unknown key {shown(given)}. {suggestion(key, _KEYS)}")
            options[key] = _option(key, value)
        if "time" not in options:
            raise InputError("time is not set. Add the limit for each job, in minutes; longer runs are requeued.")
    offline = options.pop("offline", False)
    return Cluster({key: value for key, value in options.items() if value not in (0, False)}, offline)


@dataclass
class NodeTask:
    """What runs on each node of an array element: it starts that node's ranks and sees them to their end."""

    job_file: Path
    offline: bool
    _crew: Crew | None = field(default=None, repr=False)

    def __call__(self) -> None:
        import submitit

        if self.offline:
            os.environ["HF_HUB_OFFLINE"] = "1"
            os.environ["WANDB_MODE"] = "disabled" if os.environ.get("WANDB_MODE") == "disabled" else "offline"
        job, slurm = Job.model_validate_json(self.job_file.read_bytes()), submitit.JobEnvironment()
        port = 20_000 + int(os.environ["SLURM_JOB_ID"]) % 10_000
        meeting = Rendezvous(slurm.hostnames[0], port, slurm.node) if job.resources.nodes > 1 else None
        crew = self._crew = Crew(job, self.job_file, 1, meeting)
        # SLURM pre-empts with SIGTERM, and requeues by itself. Before a time limit, submitit calls `checkpoint`.
        with handling([signal.SIGTERM, signal.SIGUSR1], crew.stop):
            crew.start(1)
            self._wait()

    def _wait(self) -> None:
        while self._crew and self._crew.poll():
            time.sleep(0.25)

    def checkpoint(self) -> Any:
        """Have the workers save and exit, then ask submitit to requeue this job."""
        import submitit

        if self._crew:
            self._crew.stop()
            self._wait()
        return submitit.helpers.DelayedSubmission(NodeTask(self.job_file, self.offline))


def _executor(job: Job, cluster: Cluster) -> Any:
    try:
        import submitit
    except ImportError:
        raise InputError("--slurm needs submitit. Install the slurm extra: pip install '.[slurm]'.") from None

    class Executor(submitit.SlurmExecutor):
        @classmethod
        def affinity(cls) -> int:
            """Do without SLURM until something is submitted, so that a dry run works anywhere."""
            return 1

    folder = job.study / "slurm"
    if "%" in str(folder) or not str(folder).isprintable():
        raise InputError(f"SLURM cannot write logs to {shown(str(folder))}. Choose an --out without % or line breaks.")
    executor = Executor(folder, max_num_timeout=1000)
    cores = job.resources.devices * (job.resources.threads + (job.resources.loader_workers or 0))
    extra = {"requeue": True} | cluster.options.get("additional_parameters", {})
    executor.update_parameters(
        **{"job_name": "vit-scaling", "cpus_per_task": cores, "wckey": None}
        | cluster.options
        | {"additional_parameters": extra},
        ntasks_per_node=1,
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


def run_on_slurm(job: Job, watch: Watch, workers: int | None, cluster: Cluster, detach: bool) -> None:
    """Submit a job, and unless detached follow it until SLURM has nothing of it left."""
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
    watch.say(f"Submitted SLURM job {array_id} with {len(jobs)} workers. Logs: {job.study / 'slurm'}")
    asked_at = time.monotonic()
    try:
        while not detach:
            looked_at = time.monotonic()
            watch.refresh()
            if looked_at - asked_at > _QUEUE_SECONDS:
                asked_at = looked_at
                if not _is_queued(array_id):
                    break
            pause(looked_at)
    except KeyboardInterrupt:
        watch.say(f"The jobs go on. Stop them with `scancel {array_id}`.")
        return
    watch.refresh()
    if not detach and watch.open_trunks():
        watch.say(f"The jobs ended with runs left. `scontrol show job {array_id}` and their logs say why.")

"""Reading the file of options that `--slurm` names."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scaling.errors import InputError, located, shown, suggestion
from scaling.study.resources import Resources
from scaling.sweep.yaml_input import read_mapping

_NUMBER_KEYS = ("time", "nodes", "gpus_per_node", "cpus_per_task", "signal_delay_s", "array_parallelism")
_TEXT_KEYS = (
    "job_name", "partition", "account", "qos", "constraint", "gres", "mem", "mem_per_cpu", "mem_per_gpu",
    "exclude", "nodelist", "comment", "dependency", "mail_type", "mail_user", "wckey",
)  # fmt: skip
_KEYS = (*_NUMBER_KEYS, *_TEXT_KEYS, "exclusive", "offline", "setup", "additional_parameters")
_SUBMITIT_NAMES = {"timeout_min": "time", "name": "job_name"}
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)")


@dataclass(frozen=True)
class Cluster:
    """The options of a SLURM file. `offline` is for nodes without internet."""

    options: dict[str, Any]
    offline: bool = False

    @property
    def has_gpus(self) -> bool:
        additional = self.options.get("additional_parameters", {})
        if "gpus_per_node" in self.options or any(name.startswith("gpus") for name in additional):
            return True
        return any("gpu" in str(options.get("gres")) for options in (self.options, additional))

    def resources(self, requested: Resources) -> Resources:
        """Take the nodes from the allocation, and the devices too unless the user has set those."""
        if "devices" in requested.model_fields_set:
            devices = requested.devices
        else:
            devices = self.options.get("gpus_per_node") or 1
        return requested.model_copy(update={"nodes": self.options.get("nodes", 1), "devices": devices})


def _single_line(key: object, value: object) -> object:
    # A line break would end the #SBATCH comment, and what follows would run.
    if not isinstance(value, str | int | float) or not str(value).isprintable():
        raise InputError(f"{key} cannot be {shown(value)}. Give one line of text.")
    return value


def _whole_number(key: str, value: Any) -> int:
    """Return the value of one of the `_NUMBER_KEYS`. A time is in minutes, rounded up."""
    if key == "time" and (clock := _CLOCK.fullmatch(str(value))):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return (days * 24 + hours) * 60 + minutes + (1 if seconds else 0)
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,9}", value):
        value = int(value)
    minimum = 0 if key == "gpus_per_node" else 1
    if type(value) is not int or value < minimum:
        wanted = "minutes, or [D-]HH:MM:SS" if key == "time" else "a whole number above 0"
        raise InputError(f"{key} cannot be {shown(value)}. Give {wanted}.")
    return value


def _option(key: str, value: Any) -> Any:
    """Check the value of a key, and return it as submitit takes it."""
    if key in _NUMBER_KEYS:
        return _whole_number(key, value)
    if key in _TEXT_KEYS:
        if isinstance(value, bool):
            raise InputError(f"{key} cannot be {value}. Give its value, or leave it out.")
        return _single_line(key, value)
    if key in ("exclusive", "offline") and not isinstance(value, bool):
        raise InputError(f"{key} cannot be {shown(value)}. Give true or false.")
    if key == "setup" and isinstance(value, str):
        return value.splitlines()
    if key == "setup" and not (isinstance(value, list) and all(isinstance(line, str) for line in value)):
        raise InputError("setup is a list of shell lines, as in setup: [module load cuda].")
    if key == "additional_parameters":
        if not (isinstance(value, dict) and all(re.fullmatch(r"[a-z][a-z_-]*", str(name)) for name in value)):
            raise InputError("additional_parameters maps sbatch options to values, as in {reservation: mine}.")
        return {name: _single_line(name, setting) for name, setting in value.items()}
    return value


def read_cluster(path: str | os.PathLike[str]) -> Cluster:
    """Read a SLURM file. Its keys are sbatch's; submitit's spellings, such as `slurm_partition`, work too."""
    options: dict[str, Any] = {}
    with located(path):
        for spelling, value in read_mapping(Path(path)).items():
            key = str(spelling).lower().replace("-", "_").removeprefix("slurm_")
            if key == "mem_gb":
                key = "mem"
                value = f"{value}G"
            key = _SUBMITIT_NAMES.get(key, key)
            if key not in _KEYS:
                raise InputError(f"unknown key {shown(spelling)}. {suggestion(key, _KEYS)}")
            options[key] = _option(key, value)
        if "time" not in options:
            raise InputError("time is not set. Add the limit for each job, in minutes; longer runs are requeued.")
    offline = options.pop("offline", False)
    # An option that is 0, false or empty is left out. A text key stays, since `mem: 0` asks for all of a node's memory.
    return Cluster({key: value for key, value in options.items() if value or key in _TEXT_KEYS}, offline)

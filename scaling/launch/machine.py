"""The machine that local workers run on, and the times for a step that earlier runs measured on it."""

import hashlib
import platform

from scaling.launch.worker_pool import visible_gpus
from scaling.study.folder import Study
from scaling.study.resources import Resources, usable_cores
from scaling.study.run import Run
from scaling.study.timings import Timings, measured_steps


def _machine_id(resources: Resources) -> str:
    """Identify this machine by its hardware, since a container's host name changes, and a cache may be shared."""
    import torch

    processor = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
    # GPUs are identified by the host's name, since asking for their names would start CUDA.
    cards = platform.node() if visible_gpus() else ""
    description = f"{processor} {usable_cores()} {cards} {resources.devices} {resources.threads}"
    return hashlib.sha256(description.encode()).hexdigest()[:12]


def machine_timings(resources: Resources) -> Timings:
    return Timings.kept(_machine_id(resources), bool(visible_gpus()))


def keep_timings(study: Study, trained: list[Run], resources: Resources) -> None:
    if measured := measured_steps(study, trained):
        machine_timings(resources).keep(_machine_id(resources), measured)

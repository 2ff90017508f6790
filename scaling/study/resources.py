"""How runs are spread over hardware. None of this enters a run's id."""

import math
import os
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from scaling.study.config import Checked, Positive

# Each loader holds batches in shared memory, so a large machine gets more only through --loader-workers.
_MAX_DEFAULT_LOADERS = 12


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Resources(Checked):
    """What one worker uses. docs/clusters.md describes each field."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    devices: Positive = 1
    nodes: Positive = 1
    strategy: Literal["ddp", "fsdp"] = "ddp"
    micro_batch: Annotated[int, Field(ge=2)] | None = None
    recompute: bool = False
    loader_workers: Annotated[int, Field(ge=0)] | None = None
    threads: Positive = 1
    compile: Literal["auto", "on", "off"] = "auto"
    decode: Literal["cpu", "gpu"] = "cpu"
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 600
    fast_layers: bool = True

    @property
    def ranks(self) -> int:
        return self.devices * self.nodes

    def accumulation(self, batch_size: int) -> int:
        """Return how many passes each device makes for one global batch."""
        wanted = math.ceil(batch_size / (self.ranks * (self.micro_batch or batch_size)))
        # BatchNorm needs two images in each pass.
        return max(1, min(wanted, batch_size // (2 * self.ranks)))

    def loaders(self, wanted: bool) -> int:
        """Return the number of loading processes per device. The default is one per spare core if `wanted`, else 0."""
        if self.loader_workers is not None:
            return self.loader_workers
        spare_cores = max(0, usable_cores() // self.devices - 1)
        return min(_MAX_DEFAULT_LOADERS, spare_cores) if wanted else 0

"""How runs are spread over hardware. None of this enters a run's id."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from scaling.study.config import Positive, explain


class Resources(BaseModel):
    """What one worker uses. docs/clusters.md describes each field."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    devices: Positive = 1
    nodes: Positive = 1
    strategy: Literal["ddp", "fsdp"] = "ddp"
    micro_batch: Positive | None = None
    loader_workers: Annotated[int, Field(ge=0)] | None = None
    threads: Positive = 1
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 600

    @property
    def ranks(self) -> int:
        return self.devices * self.nodes

    def accumulation(self, batch_size: int) -> int:
        """Return how many passes each device makes for one global batch."""
        wanted = -(-batch_size // (self.ranks * (self.micro_batch or batch_size)))
        return max(1, min(wanted, batch_size // self.ranks))


def parse_resources(options: Mapping[str, Any]) -> Resources:
    try:
        return Resources(**options)
    except ValidationError as error:
        raise explain(error) from None

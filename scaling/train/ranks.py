"""Agreement between the processes of one worker. With one process, each of these does nothing."""

import re
from typing import TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")
# Gloo raises a plain RuntimeError, which names its source file or its transport.
_FROM_GLOO = re.compile(r"gloo/transport|Gloo connectFullMesh|Connection (closed|reset) by peer")


def is_lost_peer(error: BaseException) -> bool:
    """Tell whether an error comes from another rank's death or from the network, and so not from the run itself."""
    if not isinstance(error, RuntimeError) or "out of memory" in str(error):
        return False
    return isinstance(error, dist.DistError) or bool(_FROM_GLOO.search(str(error)))


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def _collective_device() -> torch.device:
    # Our workers communicate on the CPU, which never waits for a GPU. A user's Trainer may have set up only NCCL.
    return torch.device("cuda" if world_size() > 1 and dist.get_backend() == "nccl" else "cpu")


def summed(values: torch.Tensor) -> list[float]:
    """Return the sum of a vector over all ranks."""
    values = values.to(_collective_device()).to(torch.float64, copy=True)
    if world_size() > 1:
        dist.all_reduce(values)
    return values.tolist()


def any_rank(*flags: bool) -> list[bool]:
    """Return, for each flag, whether some rank has it set."""
    return [total > 0 for total in summed(torch.tensor(flags))] if world_size() > 1 else list(flags)


def from_first(value: T) -> T:
    """Return the first rank's value on every rank."""
    box = [value]
    if world_size() > 1:
        dist.broadcast_object_list(box, src=0, device=_collective_device())
    return box[0]

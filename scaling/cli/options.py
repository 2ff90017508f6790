"""The options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from scaling.study.resources import Resources

Slurm = Annotated[Path | None, typer.Option(help="Submit to SLURM, with the options in this YAML file.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Replace a parameter. [a, b] sweeps it.")
]
Workers = Annotated[int | None, typer.Option(min=1, help="Runs at a time. [default: one for each GPU or core]")]
Devices = Annotated[int | None, typer.Option(min=1, help="GPUs, or CPU ranks, for each run on each node. [default: 1]")]
Strategy = Annotated[str | None, typer.Option(help="ddp, or fsdp to shard the weights. [default: ddp]")]
MicroBatch = Annotated[
    int | None, typer.Option(min=2, help="The most images on a device at once; the rest accumulate.")
]
LoaderWorkers = Annotated[int | None, typer.Option(min=0, help="Loading processes for each device.")]
Threads = Annotated[int | None, typer.Option(min=1, help="CPU threads for each device. [default: 1]")]
Compile = Annotated[str | None, typer.Option(help="on, off, or auto for long runs on a GPU. [default: auto]")]
Decode = Annotated[
    str | None, typer.Option(help="Where JPEGs for random crops are decoded: cpu or gpu. [default: cpu]")
]
CheckpointSeconds = Annotated[float | None, typer.Option(min=0, help="Time between checkpoints. [default: 600]")]


def overrides_of(assignments: list[str] | None) -> dict[str, Any]:
    from scaling.sweep.file import parse_overrides

    return parse_overrides(assignments or ())


def resources_of(arguments: dict[str, Any]) -> "Resources":
    from scaling.study.resources import Resources, parse_resources

    return parse_resources({key: arguments[key] for key in Resources.model_fields if arguments.get(key) is not None})

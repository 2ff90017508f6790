"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

Slurm = Annotated[Path | None, typer.Option(help="Submit to SLURM, with the options in this YAML file.")]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Replace a parameter. [a, b] sweeps it.")
]
Workers = Annotated[int | None, typer.Option(min=1, help="Runs at a time. [default: one for each GPU or core]")]

# A flag for each field of `Resources`, but for `nodes`, which comes from the SLURM file.
_HARDWARE_FLAGS = {
    "devices": (int, typer.Option(min=1, help="GPUs, or CPU ranks, for each run on each node. [default: 1]")),
    "strategy": (str, typer.Option(help="ddp, or fsdp to shard the weights. [default: ddp]")),
    "micro_batch": (int, typer.Option(min=2, help="The most images on a device at once; the rest accumulate.")),
    "loader_workers": (int, typer.Option(min=0, help="Loading processes for each device.")),
    "threads": (int, typer.Option(min=1, help="CPU threads for each device. [default: 1]")),
    "compile": (str, typer.Option(help="on, off, or auto for long runs on a GPU. [default: auto]")),
    "decode": (str, typer.Option(help="Where JPEGs for random crops are decoded: cpu or gpu. [default: cpu]")),
    "checkpoint_seconds": (float, typer.Option(min=0, help="Time between checkpoints. [default: 600]")),
    "fast_layers": (bool, typer.Option(help="Our faster forms of some layers, or timm's own. [default: fast]")),
}


def overrides_of(assignments: list[str] | None) -> dict[str, Any]:
    from scaling.sweep.file import parse_overrides

    return parse_overrides(assignments or ())


def with_hardware_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the hardware flags, which reach it as its keyword argument `resources`."""

    @functools.wraps(command)
    def with_resources(**arguments: Any) -> None:
        from scaling.study.resources import parse_resources

        flags = {name: arguments.pop(name) for name in _HARDWARE_FLAGS}
        command(
            **arguments, resources=parse_resources({name: flag for name, flag in flags.items() if flag is not None})
        )

    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "resources"]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option])
        for name, (kind, option) in _HARDWARE_FLAGS.items()
    ]
    # Typer reads both.
    with_resources.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    with_resources.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
    return with_resources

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
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run a model's stored code although it was not planned on this machine.")
]

# A flag for each field of `Resources`, but for `nodes`, which comes from the SLURM file.
_HARDWARE_FLAGS = {
    "devices": (int, typer.Option(min=1, help="GPUs, or CPU ranks, for each run on each node. [default: 1]")),
    "strategy": (str, typer.Option(help="ddp, or fsdp to shard the weights. [default: ddp]")),
    "micro_batch": (int, typer.Option(min=2, help="The most images on a device at once; the rest accumulate.")),
    "recompute": (bool, typer.Option(help="Compute activations again in the backward pass, to save memory.")),
    "loader_workers": (int, typer.Option(min=0, help="Loading processes for each device.")),
    "threads": (int, typer.Option(min=1, help="CPU threads for each device. [default: 1]")),
    "compile": (str, typer.Option(help="on, off, or auto for long runs on a GPU. [default: auto]")),
    "decode": (str, typer.Option(help="Where JPEGs for random crops are decoded: cpu or gpu. [default: cpu]")),
    "checkpoint_seconds": (float, typer.Option(min=0, help="Time between checkpoints. [default: 600]")),
    "fast_layers": (bool, typer.Option(help="Our faster forms of some layers, or timm's own. [default: fast]")),
}
# A flag for each field of `DataOptions`.
_DATA_FLAGS = {
    "label_file": (str, typer.Option(help="The tables of labels to use, or none for the folder names.")),
    "image_column": (str, typer.Option(help="The column that names the images.")),
    "label_column": (str, typer.Option(help="The column of labels, or several with commas between.")),
    "label_separator": (str, typer.Option(help="What divides an image's labels: a mark, space or none.")),
    "split_column": (str, typer.Option(help="The column of splits, or none.")),
    "group_column": (str, typer.Option(help="A column, such as the patient, to keep inside one split, or none.")),
    "class_depth": (int, typer.Option(min=1, max=8, help="Which level of folders holds the classes.")),
}
Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def overrides_of(assignments: list[str] | None) -> dict[str, Any]:
    from scaling.sweep.file import parse_overrides

    return parse_overrides(assignments or ())


def _with_flags(flags: dict[str, Any], keyword: str, collect: Callable[[dict[str, Any]], Any]) -> Decorator:
    """Give a command some flags. Those that are given reach it together, as one keyword argument."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            given = {name: value for name in flags if (value := arguments.pop(name)) is not None}
            command(**arguments, **{keyword: collect(given)})

        own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != keyword]
        added = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, flag]
            )
            for name, (kind, flag) in flags.items()
        ]
        # Typer reads both.
        with_flags.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
        return with_flags

    return decorate


def _resources(flags: dict[str, Any]) -> Any:
    from scaling.study.resources import Resources

    return Resources(**flags)


with_hardware_flags = _with_flags(_HARDWARE_FLAGS, "resources", _resources)
with_data_flags = _with_flags(_DATA_FLAGS, "options", dict)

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
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="CONDITION", help="Keep only matching runs: family=vit,resnet or 'lr>=1e-3'."),
]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run a model's stored code although it was not planned on this machine.")
]

# A flag for each field of `Resources` except `nodes`, which comes from the SLURM file.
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
    "fast_layers": (bool, typer.Option(help="Use our faster layers in place of timm's. [default: fast]")),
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
    from scaling.sweep.settings import parse_overrides

    return parse_overrides(assignments or ())


def _with_flags(flags: dict[str, Any], keyword: str, collect: Callable[[dict[str, Any]], Any]) -> Decorator:
    """Add flags to a command. Those that the user sets go through `collect`, and arrive as the argument `keyword`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            values = {name: arguments.pop(name) for name in flags}
            arguments[keyword] = collect({name: value for name, value in values.items() if value is not None})
            command(**arguments)

        declared = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in declared if parameter.name != keyword]
        parameters += [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, flag]
            )
            for name, (kind, flag) in flags.items()
        ]
        # Typer finds a command's flags in both its signature and its annotations.
        with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return with_flags

    return decorate


def _resources(flags: dict[str, Any]) -> Any:
    from scaling.study.resources import Resources

    return Resources(**flags)


with_hardware_flags = _with_flags(_HARDWARE_FLAGS, "resources", _resources)
with_data_flags = _with_flags(_DATA_FLAGS, "options", dict)

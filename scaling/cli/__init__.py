"""The `scaling` command. It parses arguments and prints, and imports the rest only when a command runs."""

import sys
from typing import Annotated

import typer

import scaling
from scaling.cli import analysis, data, trained, training, upkeep
from scaling.errors import InputError, LaunchError
from scaling.printing import harmless
from scaling.startup import prepare_process

app = typer.Typer(
    help="CNN or ViT, at your budget and your amount of data? Start with `scaling demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(training.commands)
app.add_typer(upkeep.commands)
app.add_typer(data.commands, name="data")
app.add_typer(trained.commands)
app.add_typer(analysis.commands)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"vit-scaling {scaling.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    prepare_process()
    try:
        app(prog_name="scaling")
    except (InputError, LaunchError, OSError) as error:
        print(harmless(f"error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)

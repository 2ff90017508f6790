"""The commands that look after a study. None of them imports torch."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

import scaling
from scaling.cli.options import Where
from scaling.cli.output import AsJson, show, show_json, show_result, show_table, tell
from scaling.errors import listed

commands = typer.Typer()

StudyFolder = Annotated[Path, typer.Argument(help="A study folder.")]


@commands.command()
def status(study: StudyFolder, as_json: AsJson = False) -> None:
    """Show the state of every run in a study, and any damage."""
    from scaling.study.listing import run_columns

    rows = scaling.study_status(study)
    if as_json:
        show_json(rows)
        return
    # A run whose record cannot be read has no trunk id. Such runs are listed last, with only their state and cause.
    readable = [row for row in rows if row.get("trunk_id")]
    show_table(
        [
            columns | {"state": row["state"], "step": f"{row['step']}/{row['steps']}", "cause": row["cause"]}
            for row, columns in zip(readable, run_columns(readable), strict=True)
        ]
    )
    for row in rows[len(readable) :]:
        show(f"{row['run_id']}: {row['state']}: {row['cause']}")
    counts = Counter(row["state"] for row in rows)
    summary = listed((f"{count} {state}" for state, count in counts.items()), "and")
    if counts["damaged"]:
        summary += ". Run the same sweep or question again to mend the damage."
    show(summary)


@commands.command()
def runs(
    study: StudyFolder,
    top: Annotated[int | None, typer.Option(min=1, help="How many to list. [default: 20, or all as JSON]")] = None,
    where: Where = None,
    metric: Annotated[str | None, typer.Option(help="The score to show. [default: test/accuracy]")] = None,
    as_json: AsJson = False,
) -> None:
    """List a study's settings, best validation score first, with each one's seeds averaged."""
    board = scaling.list_runs(study, top, where, metric)
    if as_json:
        show_json(board.rows)
        for note in board.notes:
            tell(note)
    else:
        show(board.summary())


@commands.command("show")
def show_run(
    study: StudyFolder,
    run: Annotated[str, typer.Argument(metavar="ID", help="A run's id, or the start of it.")],
    other: Annotated[str | None, typer.Argument(metavar="[ID]", help="A second run to compare it with.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's scores, settings, curve and files, or the differences of two."""
    show_result(scaling.show_run(study, run, other), as_json)


@commands.command()
def merge(
    studies: Annotated[list[Path], typer.Argument(help="Study folders, which are only read.")],
    out: Annotated[Path, typer.Option(help="A new study, or one to add to.")],
    as_json: AsJson = False,
) -> None:
    """Make one study of several. Exits with 1 if a run has two different results, or could not be merged yet."""
    merged = scaling.merge_studies(studies, out)
    show_result(merged, as_json)
    if merged.conflicts or merged.busy:
        raise typer.Exit(1)


@commands.command()
def clean(
    study: StudyFolder,
    where: Where = None,
    yes: Annotated[bool, typer.Option("--yes", help="Delete them.")] = False,
    as_json: AsJson = False,
) -> None:
    """Say which checkpoints and weights nothing needs, and with --yes delete them. Results always stay."""
    show_result(scaling.clean_study(study, where, yes=yes), as_json)

"""The commands that read results. None of them imports torch."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import scaling
from scaling.cli.options import Where
from scaling.cli.output import AsJson, show, show_json, tell
from scaling.errors import InputError, located

if TYPE_CHECKING:
    from scaling.tables.table import Table

commands = typer.Typer()

_TABLE_HELP = "A study folder, a CSV, .xlsx, parquet or JSON file, `paper`, or wandb://ENTITY/PROJECT."
TableName = Annotated[str, typer.Argument(help=_TABLE_HELP)]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="NAME=COLUMN[:UNIT]", help="Map a file's column: train_flops=Compute:exaflops."),
]
Decimal = Annotated[str | None, typer.Option(help="A CSV file's decimal mark, if the file is ambiguous.")]
Roles = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN=ROLE", help="Say what a column is: setting, seed, test-set, metric, ..."),
]
Maximize = Annotated[
    bool | None,
    typer.Option(
        "--maximize/--minimize", help="Which way is better, where the metric's name does not say.", show_default=False
    ),
]
Cost = Annotated[
    str | None,
    typer.Option(help="Training: flops, seconds or images. Inference: params, inference_flops or latency. Or none."),
]
MetricName = Annotated[str | None, typer.Option("--metric", help="The column to compare. [default: test/accuracy]")]


def _parse_assignments(option: str, assignments: list[str] | None) -> dict[str, str]:
    values: dict[str, str] = {}
    for assignment in assignments or ():
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not (name and equals and value) or name in values:
            raise InputError(f"{option} {assignment}: write it as NAME=VALUE, once for each name.")
        values[name] = value
    return values


def _read(table: str, columns: list[str] | None, decimal: Any, roles: list[str] | None = None) -> "Table":
    from scaling.tables.read import as_table

    return as_table(table, _parse_assignments("--column", columns), decimal, _parse_assignments("--role", roles))


@commands.command()
def results(table: TableName, column: Columns = None, decimal: Decimal = None) -> None:
    """Print a results table as CSV."""
    rows = _read(table, column, decimal)
    show(scaling.to_csv(rows).removesuffix("\n"))
    for note in rows.notes:
        tell(note)


@commands.command()
def compare(
    table: TableName,
    metric: MetricName = None,
    budget: Annotated[
        str | None, typer.Option(help="Such as '1e20 flops'. [default: the largest that all families reach]")
    ] = None,
    cost: Cost = None,
    by: Annotated[str | None, typer.Option(help="The column to compare, such as optimizer. [default: family]")] = None,
    tolerance: Annotated[
        float | None, typer.Option(min=0, metavar="POINTS", help="The drop in score that you would accept.")
    ] = None,
    details: Annotated[bool, typer.Option("--details", help="Add multipliers, crossings and the method.")] = False,
    maximize: Maximize = None,
    where: Where = None,
    role: Roles = None,
    column: Columns = None,
    decimal: Decimal = None,
    as_json: AsJson = False,
) -> None:
    """Say which family wins at a budget, which are ruled out, and how much taking the leader could lose."""
    rows = _read(table, column, decimal, role)
    with located(table):
        comparison = scaling.compare_families(
            rows, metric, budget, cost, where, by=by, tolerance=tolerance, maximize=maximize
        )
    if as_json:
        show_json(comparison.to_dict())
    else:
        show(comparison.summary(details))


@commands.command("next")
def next_runs(
    table: TableName,
    budget: Annotated[
        str | None, typer.Option(help="Such as '1e20 flops'. [default: the largest in the table]")
    ] = None,
    runs: Annotated[int, typer.Option(help="How many runs to propose.")] = 8,
    metric: MetricName = None,
    maximize: Maximize = None,
    where: Where = None,
    role: Roles = None,
    column: Columns = None,
    decimal: Decimal = None,
) -> None:
    """Print a sweep file of the runs that would tell you most, for a table of runs trained anywhere."""
    rows = _read(table, column, decimal, role)
    with located(table):
        show(scaling.next_runs(rows, budget, runs, metric=metric, where=where, maximize=maximize).summary())


@commands.command()
def fit(
    table: TableName,
    x: Annotated[list[str], typer.Option("--x", help="A size or cost column. Twice for the joint law.")],
    y: Annotated[str, typer.Option("--y", help="An accuracy, error or loss column.")],
    by: Annotated[list[str] | None, typer.Option(help="Fit each group separately. [default: family]")] = None,
    form: Annotated[str | None, typer.Option(help="saturating, power, joint or isoflop.")] = None,
    predict: Annotated[list[str] | None, typer.Option(help="An x to predict at; for the joint law, N,D.")] = None,
    target: Annotated[list[float] | None, typer.Option(help="A y to find the x for.")] = None,
    budget: Annotated[list[str] | None, typer.Option(help="FLOPs to find the joint law's best size for.")] = None,
    maximize: Maximize = None,
    where: Where = None,
    role: Roles = None,
    column: Columns = None,
    decimal: Decimal = None,
    as_json: AsJson = False,
) -> None:
    """Fit scaling laws, and predict from them."""
    from scaling.study.units import parse_amount

    rows = _read(table, column, decimal, role)
    points = [[parse_amount(part) for part in point.split(",")] for point in predict or ()]
    budgets = [parse_amount(flops) for flops in budget or ()]
    with located(table):
        fits = scaling.fit_laws(
            rows,
            x,
            y,
            by or (),
            form=form,
            predict=points,
            targets=target or (),
            budgets=budgets,
            where=where,
            maximize=maximize,
        )
    if as_json:
        show_json([law.to_dict() for law in fits])
    else:
        show(fits.summary())


@commands.command()
def report(
    tables: Annotated[list[str], typer.Argument(help=_TABLE_HELP)],
    out: Annotated[Path, typer.Option(help="The folder for the page and its files.")],
    metric: MetricName = None,
    cost: Cost = None,
    maximize: Maximize = None,
    where: Where = None,
    role: Roles = None,
    column: Columns = None,
    decimal: Decimal = None,
) -> None:
    """Draw the paper's figures for some results, as one HTML page and as PNG, PDF and CSV files."""
    page = scaling.write_report(
        tables,
        out,
        metric=metric,
        cost=cost,
        where=where,
        maximize=maximize,
        roles=_parse_assignments("--role", role),
        columns=_parse_assignments("--column", column),
        decimal=decimal,  # type: ignore[arg-type]
    )
    show(str(page))

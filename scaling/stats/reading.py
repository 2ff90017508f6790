"""Saying in one line how a table was read."""

from collections.abc import Sequence

from scaling.stats.candidates import Candidates
from scaling.tables.columns import AMOUNTS, varying
from scaling.tables.table import Table

# At most this many columns are named for each role, so that a wide table's reading still fits a line or two.
_MAX_NAMES = 6


def how_it_was_read(table: Table, candidates: Candidates, axes: Sequence[str], by: str = "family") -> str:
    """Name the columns that were taken for each role, as the table itself spells them."""
    metric = candidates.metric
    grouping = candidates.grouping
    spelling = {column: original for original, column in table.renamed.items()}
    if by != "family":
        spelling["family"] = by

    def named(columns: Sequence[str]) -> str:
        sources = [table.sources.get(column, column) for column in columns]
        names = ", ".join(spelling.get(source, source) for source in sources[:_MAX_NAMES])
        if len(sources) > _MAX_NAMES:
            names += f" and {len(sources) - _MAX_NAMES} more"
        return names

    seeds = [column for column in grouping.seeds if column != "trunk_id"] or grouping.seeds
    repeated = candidates.points["seeds"].max() > 1
    amounts = [
        column
        for column in varying(table.rows, AMOUNTS)
        if column not in axes and table.sources.get(column) not in axes
    ]
    parts = {
        "score": f"{named([metric.name])} ({'higher' if metric.sign > 0 else 'lower'} is better)",
        "chosen on": "" if metric.chosen_on == metric.name else named([metric.chosen_on]),
        "against": named(axes),
        "on the largest": "" if table.studies else named(amounts),
        "settings": named(grouping.settings),
        "seeds": named(seeds) or ("rows that agree in the settings" if repeated else "none"),
        "ignored": named(grouping.unknown),
    }
    return "; ".join(f"{role} {columns}" for role, columns in parts.items() if columns)

"""Saying in one line how a table was read."""

from collections.abc import Sequence

from scaling.stats.candidates import Candidates
from scaling.tables.columns import AMOUNTS, varying
from scaling.tables.table import Table

_MOST_NAMES = 6


def how_it_was_read(table: Table, candidates: Candidates, axes: Sequence[str], by: str = "family") -> str:
    """Name the columns that were taken for each role, as the table itself spells them."""
    metric, grouping = candidates.metric, candidates.grouping
    spelling = {ours: theirs for theirs, ours in table.renamed.items()} | ({} if by == "family" else {"family": by})

    def named(columns: Sequence[str]) -> str:
        own = [spelling.get(source, source) for source in (table.sources.get(column, column) for column in columns)]
        return ", ".join(own[:_MOST_NAMES]) + f" and {len(own) - _MOST_NAMES} more" * (len(own) > _MOST_NAMES)

    seeds = [column for column in grouping.seeds if column != "trunk_id"] or grouping.seeds
    repeated = candidates.points["seeds"].max() > 1
    amounts = [c for c in varying(table.rows, AMOUNTS) if c not in axes and table.sources.get(c) not in axes]
    parts = {
        "score": f"{named([metric.name])} ({'higher' if metric.sign > 0 else 'lower'} is better)",
        "chosen on": named([metric.chosen_on]) * (metric.chosen_on != metric.name),
        "against": named(axes),
        "on the largest": "" if table.studies else named(amounts),
        "settings": named(grouping.settings),
        "seeds": named(seeds) or ("rows that agree in the settings" if repeated else "none"),
        "ignored": named(grouping.unknown),
    }
    return "; ".join(f"{role} {columns}" for role, columns in parts.items() if columns)

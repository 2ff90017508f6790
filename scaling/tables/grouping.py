"""Which rows of a table are seeds of one candidate: one choice of settings, at one length and one amount of data.

Rows that agree in every setting, in their length of training and in their seed *collide*. A column whose name does
not give its role is a setting if it is what tells such rows apart, or if seeds share its values.

Columns are handled as *codes*: an integer for each row, counted from 0, that is equal where the cells are equal.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scaling.errors import InputError, listed, shown
from scaling.tables.budgets import SAME_BUDGET, budget_indices
from scaling.tables.columns import AMOUNTS, COSTS
from scaling.tables.model_names import family_of, without_seed
from scaling.tables.roles import Role, guessed_to_be_no_setting, named_roles
from scaling.tables.table import Table

Codes = np.ndarray
_EXACT = (0,)
# The columns that can measure a run's length. The first without empty cells is used. Each has the relative differences
# within which two of its values count as one length, from loose to tight.
_LENGTH_TOLERANCES: dict[str, tuple[float, ...]] = {
    "steps": _EXACT,
    "train_flops": (SAME_BUDGET, 0.01),
    "images_seen": (SAME_BUDGET, 0.01),
    "step": _EXACT,
    "epoch": _EXACT,
    "epochs": _EXACT,
    "budget": _EXACT,
    "train_seconds": (0.9, 0.2),
}
# Few studies have more seeds than this, so more rows of one candidate may hide a setting.
_MOST_LIKELY_SEEDS = 10
_BOOLEAN_WORDS = ("true", "false", "yes", "no", "on", "off", "nan")


@dataclass(frozen=True)
class Grouping:
    """Integer codes for each row. `config` is the same for all lengths and subsets of one choice of settings.

    `replicate` is the same for all branches of a trunk, and all runs of a seed. `unknown` columns were ignored.
    `stems` are the runs' names without their seeds, if some setting shows only in the names.
    """

    config: Codes
    length: Codes
    candidate: Codes
    replicate: Codes
    settings: list[str]
    seeds: list[str]
    unknown: list[str]
    stems: pd.Series | None


def codes_of(cells: pd.Series | np.ndarray) -> Codes:
    """Number distinct values in their order, with the empty cells last."""
    mixed = cells.dtype == object and pd.api.types.infer_dtype(cells).startswith(("mixed", "unknown"))
    return pd.factorize(cells.astype(str) if mixed else cells, sort=True, use_na_sentinel=False)[0]


def joined(first: Codes, *others: Codes) -> Codes:
    """Number the distinct combinations of several columns' codes."""
    for other in others:
        first = np.unique(first * (other.max() + 1) + other, return_inverse=True)[1]
    return first


def codes_of_columns(rows: pd.DataFrame, columns: Iterable[str]) -> Codes:
    """Number the distinct combinations of some columns' values. With no columns, every row gets 0."""
    return joined(np.zeros(len(rows), int), *(codes_of(rows[column]) for column in columns))


def _values_repeat(column: Codes) -> bool:
    """Tell whether a column has about half as many values as rows, or fewer. A measurement has one for each row."""
    return bool(column.max() < len(column) / 2)


def _separates(column: Codes, *keys: Codes) -> bool:
    """Tell whether a column tells apart any rows that agree in the `keys`."""
    return bool(joined(*keys, column).max() > joined(*keys).max())


def _rank_within(values: Codes, group: Codes) -> Codes:
    """Number the distinct values of each group from 0."""
    pairs = joined(group, values)
    first_pair = np.full(group.max() + 1, len(pairs))
    np.minimum.at(first_pair, group, pairs)
    return pairs - first_pair[group]


def _largest(values: Codes, group: Codes) -> Codes:
    """Return, for each row, the largest value in its group."""
    maxima = np.zeros(group.max() + 1, int)
    np.maximum.at(maxima, group, values)
    return maxima[group]


def _whole_run_lengths(rows: pd.DataFrame, config: Codes, seed_and_position: Codes, *, has_seeds: bool) -> Codes:
    """Number each run's length of training within its configuration."""
    columns = [column for column in _LENGTH_TOLERANCES if column in rows]
    column = next((column for column in columns if rows[column].notna().all()), None)
    if column is None:
        return codes_of_columns(rows, (name for name in columns if name != "train_seconds"))
    exact = codes_of(rows[column])
    tolerances = _LENGTH_TOLERANCES[column]
    if tolerances == _EXACT or not pd.api.types.is_numeric_dtype(rows[column]):
        return _rank_within(exact, config)
    if not has_seeds:
        # Without seeds, nothing would show that the loose tolerance had joined two lengths.
        tolerances = tolerances[1:]
    values = rows[column].to_numpy(float)
    length = np.zeros(len(rows), int)
    rows_by_config = np.split(np.argsort(config, kind="stable"), np.cumsum(np.bincount(config))[:-1])
    for tolerance in tolerances:
        for members in rows_by_config:
            if len(members) > 1:
                length[members] = budget_indices(values[members], tolerance)
        # Two runs of one seed are never one length, however close. If any were joined, the next tolerance is tried.
        if not _separates(exact, config, seed_and_position, length):
            break
    return length


def _lengths(rows: pd.DataFrame, config: Codes, position: Codes, seed: Codes, *, has_seeds: bool) -> Codes:
    """Number how far each row had trained. The rows of a learning curve may all carry the whole run's cost."""
    length = _whole_run_lengths(rows, config, joined(seed, position), has_seeds=has_seeds)
    for progress in (codes_of(rows[column]) for column in ("step", "epoch") if column in rows):
        if _separates(progress, config, position, length, seed):
            length = joined(length, progress)
    return length


def _replicates(seed: Codes | None, config: Codes, candidate: Codes) -> Codes:
    """Number the repeats of each candidate from 0, so that a seed keeps its number at every length if it can."""
    if seed is None:
        return _rank_within(np.arange(len(config)), candidate)
    in_config = _rank_within(seed, config)
    in_candidate = _rank_within(seed, candidate)
    # Numbering by configuration survives a missing run. It fails where every length has its own seeds or trunks.
    some_candidate_has_every_seed = _largest(in_config, config) == _largest(in_candidate, config)
    return np.where(some_candidate_has_every_seed, in_config, in_candidate)


def _refuse_possible_test_set(rows: pd.DataFrame, column: str, codes: Codes) -> None:
    """Ask about a column of a few labels that the families share, since those could name test sets as well."""
    cells = rows[column]
    if pd.api.types.is_numeric_dtype(cells) or cells.astype(str).str.lower().isin(_BOOLEAN_WORDS).all():
        return
    family = codes_of(rows["family"]) if "family" in rows else np.zeros(len(rows), int)
    spans_families = _separates(family, codes) or not family.any()
    if _values_repeat(codes) and spans_families:
        values = cells.dropna().unique()
        raise InputError(
            f"{column} ({listed(map(shown, values[:4]), 'and')}) could be a setting, whose best value is chosen, or a "
            f"test set. Pass --role {column}=setting, or choose one, as in --where {shown(f'{column}={values[0]}')}."
        )


def _refuse_possible_setting(rows: pd.DataFrame, column: str, codes: Codes, keys: Codes) -> None:
    """Ask about a column of floats that differs in each of very many seeds, as a randomly searched setting would."""
    most_runs = np.bincount(keys).max(initial=0)
    if most_runs <= _MOST_LIKELY_SEEDS or not pd.api.types.is_float_dtype(rows[column]):
        return
    if not _has_collisions(joined(keys, codes)):
        raise InputError(
            f"{most_runs} runs differ only in their seeds and in {column}, which could be a setting or a "
            f"measurement. Pass --role {column}=setting, or --role {column}=metric."
        )


def _seeds_share_values(column: Codes, keys: Codes) -> bool:
    """Tell whether a column splits the groups of equal `keys` into parts that mostly have two rows or more."""
    is_in_split_group = _largest(_rank_within(column, keys), keys) > 0
    part_sizes = np.bincount(joined(keys, column)[is_in_split_group])
    return bool(np.median(part_sizes[part_sizes > 0]) >= 2)


def _settings_by_values(rows: pd.DataFrame, unknown: dict[str, Codes], keys: Codes, seed: Codes) -> dict[str, Codes]:
    """Return the settings among the columns of `unknown` role, given `keys` that are sure to tell candidates apart."""
    settings = {}
    # The fewest values first: a measurement, which differs in every row, must not be what tells rows apart.
    for column, codes in sorted(unknown.items(), key=lambda item: item[1].max()):
        if not _separates(codes, keys):
            continue
        ends_a_collision = _separates(codes, keys, seed)
        if ends_a_collision:
            _refuse_possible_test_set(rows, column, codes)
        if ends_a_collision or _seeds_share_values(codes, keys):
            settings[column] = codes
            keys = joined(keys, codes)
    for column, codes in unknown.items():
        if column not in settings:
            _refuse_possible_setting(rows, column, codes, keys)
    return settings


def _misnamed_settings(table: Table, excluded: set[str], keys: Codes) -> dict[str, Codes]:
    """Return the columns that end collisions, though their names do not suggest a setting: max_grad_norm, group."""
    settings = {}
    for column in guessed_to_be_no_setting(table):
        if column in excluded:
            continue
        codes = codes_of(table.rows[column])
        if _values_repeat(codes) and _separates(codes, keys):
            settings[column] = codes
            keys = joined(keys, codes)
    return settings


def _has_collisions(keys: Codes) -> bool:
    return bool(keys.max() + 1 < len(keys))


def _positions(rows: pd.DataFrame, axes: Sequence[str], *, has_seeds: bool) -> Codes:
    """Number each row's place on the `axes` and in the amounts of data. Costs are left to `_lengths`."""
    measured = list(COSTS.values())
    if has_seeds:
        # Each seed may have its own timing.
        measured.append("latency_seconds")
    columns = [column for column in dict.fromkeys([*AMOUNTS, *axes]) if column in rows and column not in measured]
    return codes_of_columns(rows, columns)


def group_runs(table: Table, used: Sequence[str] = (), axes: Sequence[str] = ()) -> Grouping:
    """Group a table's rows. The columns `used` are scores, and the `axes` tell candidates apart but are no settings."""
    rows = table.rows
    roles = named_roles(table)
    excluded = {*used, *axes}

    def varying_with_role(*wanted: Role | None) -> dict[str, Codes]:
        columns = [column for column, role in roles.items() if role in wanted and column not in excluded]
        return {column: codes for column in columns if (codes := codes_of(rows[column])).any()}

    # First group by the columns whose names give their roles.
    settings = varying_with_role("setting", "test-set")
    seeds = [column for column, role in roles.items() if role == "seed" and rows[column].notna().any()]
    has_seeds = bool(seeds)
    seed = codes_of_columns(rows, varying_with_role("seed"))
    config = codes_of_columns(rows, settings)
    position = _positions(rows, axes, has_seeds=has_seeds)
    length = _lengths(rows, config, position, seed, has_seeds=has_seeds)

    # Then look for more settings: in the columns of unknown role, and while rows still collide, in less likely places.
    unknown = varying_with_role(None)
    inferred = _settings_by_values(rows, unknown, joined(config, position, length), seed)
    keys = joined(config, position, length, seed, *inferred.values())
    if has_seeds and _has_collisions(keys):
        misnamed = _misnamed_settings(table, excluded, keys)
        inferred |= misnamed
        keys = joined(keys, *misnamed.values())
    stems = None
    name_column = "name" if "name" in rows else "run_id"
    if name_column in rows and roles.get("config_id") != "setting" and _has_collisions(keys):
        # A name such as vit_small_lr3 may be all that holds a setting. One such as dainty-sun-12 holds none.
        names = without_seed(rows[name_column], rows.get("seed"))
        if _separates(codes_of(names), keys) and all(map(family_of, names.unique())):
            inferred[name_column] = codes_of(names)
            stems = names
    if inferred:
        config = joined(config, *inferred.values())
        length = _lengths(rows, config, position, seed, has_seeds=has_seeds)

    candidate = joined(config, length, position)
    replicate = _replicates(seed if has_seeds else None, config, candidate)
    ignored = [column for column in unknown if column not in inferred and _separates(unknown[column], candidate)]
    return Grouping(config, length, candidate, replicate, [*settings, *inferred], seeds, ignored, stems)

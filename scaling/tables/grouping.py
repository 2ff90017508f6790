"""Which rows of a table are seeds of one candidate.

Rows that agree in every setting, in their length of training and in their seed *collide*. A column whose name does
not give its role is a setting if it is what tells such rows apart, or if seeds share its values.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scaling.errors import InputError, listed, shown
from scaling.tables.budgets import SAME_BUDGET, budget_indices
from scaling.tables.columns import AMOUNTS, COSTS
from scaling.tables.model_names import family_of, without_seed
from scaling.tables.roles import guessed_to_be_no_setting, named_roles
from scaling.tables.table import Table

Codes = np.ndarray
# The columns that can measure a run's length, with tolerances from loose to tight. The first without gaps is used.
_LENGTHS = {
    "steps": (0,),
    "train_flops": (SAME_BUDGET, 0.01),
    "images_seen": (SAME_BUDGET, 0.01),
    "step": (0,),
    "epoch": (0,),
    "epochs": (0,),
    "budget": (0,),
    "train_seconds": (0.9, 0.2),
}
# Few studies have more seeds than this, so more rows of one candidate may hide a setting.
_MOST_LIKELY_SEEDS = 10
_SWITCHES = ("true", "false", "yes", "no", "on", "off", "nan")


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


def _separates(column: Codes, *keys: Codes) -> bool:
    """Tell whether a column tells apart any rows that agree in the `keys`."""
    return bool(joined(*keys, column).max() > joined(*keys).max())


def _rank_within(values: Codes, group: Codes) -> Codes:
    """Number the distinct values of each group from 0."""
    pairs = joined(group, values)
    first = np.full(group.max() + 1, len(pairs))
    np.minimum.at(first, group, pairs)
    return pairs - first[group]


def _largest(values: Codes, group: Codes) -> Codes:
    """Return, for each row, the largest value in its group."""
    most = np.zeros(group.max() + 1, int)
    np.maximum.at(most, group, values)
    return most[group]


def _lengths(rows: pd.DataFrame, config: Codes, seed_and_subset: Codes, has_seeds: bool) -> Codes:
    """Number each run's length of training within its configuration."""
    present = [column for column in _LENGTHS if column in rows]
    column = next((column for column in present if rows[column].notna().all()), None)
    if column is None:
        return joined(np.zeros(len(rows), int), *(codes_of(rows[name]) for name in present if name != "train_seconds"))
    exact = codes_of(rows[column])
    if not _LENGTHS[column][0] or not pd.api.types.is_numeric_dtype(rows[column]):
        return _rank_within(exact, config)
    values = rows[column].to_numpy(float)
    length = np.zeros(len(rows), int)
    rows_by_config = np.split(np.argsort(config, kind="stable"), np.cumsum(np.bincount(config))[:-1])
    # Without seeds, nothing would show that the loose tolerance had joined two lengths.
    tolerances = _LENGTHS[column] if has_seeds else _LENGTHS[column][1:]
    for tolerance in tolerances:
        for members in rows_by_config:
            if len(members) > 1:
                length[members] = budget_indices(values[members], tolerance)
        # Two runs of one seed are never one length, however close.
        if not _separates(exact, config, seed_and_subset, length):
            break
    return length


def _replicates(seed: Codes | None, config: Codes, candidate: Codes) -> Codes:
    if seed is None:
        return _rank_within(np.arange(len(config)), candidate)
    in_config = _rank_within(seed, config)
    in_candidate = _rank_within(seed, candidate)
    # Numbering by configuration survives a missing run. It fails where every length has its own seeds or trunks.
    return np.where(_largest(in_config, config) == _largest(in_candidate, config), in_config, in_candidate)


def _ask_setting_or_test_set(column: str, cells: pd.Series) -> InputError:
    values = cells.dropna().unique()
    return InputError(
        f"{column} ({listed(map(shown, values[:4]), 'and')}) could be a setting, whose best value is chosen, or a test "
        f"set. Pass --role {column}=setting, or choose one, as in --where {shown(f'{column}={values[0]}')}."
    )


def _unnamed_settings(rows: pd.DataFrame, unknown: dict[str, Codes], keys: Codes, seed: Codes) -> dict[str, Codes]:
    """Return those of some columns that are settings, given the `keys` that are sure to tell candidates apart."""
    settings = {}
    family = codes_of(rows["family"]) if "family" in rows else np.zeros(len(rows), int)
    # The fewest values first: a measurement, which differs in every row, must not be what tells rows apart.
    for column, codes in sorted(unknown.items(), key=lambda item: item[1].max()):
        if not _separates(codes, keys):
            continue
        cells = rows[column]
        ends_a_collision = _separates(codes, keys, seed)
        is_text = not pd.api.types.is_numeric_dtype(cells) and not cells.astype(str).str.lower().isin(_SWITCHES).all()
        spans_families = _separates(family, codes) or not family.any()
        if ends_a_collision and is_text and codes.max() < len(rows) / 2 and spans_families:
            raise _ask_setting_or_test_set(column, cells)
        finer_keys = joined(keys, codes)
        is_divided = _largest(_rank_within(codes, keys), keys) > 0
        part_sizes = np.bincount(finer_keys[is_divided])
        seeds_share_values = np.median(part_sizes[part_sizes > 0]) >= 2
        if ends_a_collision or seeds_share_values:
            settings[column] = codes
            keys = finer_keys
    most_runs = np.bincount(keys).max(initial=0)
    for column, codes in unknown.items():
        if column in settings or most_runs <= _MOST_LIKELY_SEEDS or not pd.api.types.is_float_dtype(rows[column]):
            continue
        if np.bincount(joined(keys, codes)).max() == 1:
            raise InputError(
                f"{most_runs} runs differ only in their seeds and in {column}, which could be a setting or a "
                f"measurement. Pass --role {column}=setting, or --role {column}=metric."
            )
    return settings


def _has_collisions(keys: Codes) -> bool:
    return bool(keys.max() + 1 < len(keys))


def group_runs(table: Table, used: Sequence[str] = (), axes: Sequence[str] = ()) -> Grouping:
    """Group a table's rows. The columns `used` are scores, and the `axes` tell candidates apart but are no settings."""
    rows = table.rows
    roles = named_roles(table)
    all_alike = np.zeros(len(rows), int)
    excluded = {*used, *axes}
    columns = [column for column, role in roles.items() if role in ("setting", "seed", "test-set", None)]
    codes = {column: codes_of(rows[column]) for column in columns if column not in excluded}
    codes = {column: values for column, values in codes.items() if values.any()}
    settings = [column for column in codes if roles[column] in ("setting", "test-set")]
    unknown = {column: values for column, values in codes.items() if roles[column] is None}
    seeds = [column for column, role in roles.items() if role == "seed" and rows[column].notna().any()]
    seed = joined(all_alike, *(codes[column] for column in seeds if column in codes))
    measured = list(COSTS.values())
    if seeds:
        # Each seed may have its own timing.
        measured.append("latency_seconds")
    axis_columns = [column for column in dict.fromkeys([*AMOUNTS, *axes]) if column in rows and column not in measured]
    position = joined(all_alike, *(codes_of(rows[column]) for column in axis_columns))

    def lengths(config: Codes) -> Codes:
        length = _lengths(rows, config, joined(seed, position), bool(seeds))
        # The rows of a learning curve may all carry the whole run's cost.
        for progress in (codes_of(rows[column]) for column in ("step", "epoch") if column in rows):
            if _separates(progress, config, position, length, seed):
                length = joined(length, progress)
        return length

    config = joined(all_alike, *(codes[column] for column in settings))
    length = lengths(config)
    inferred = _unnamed_settings(rows, unknown, joined(config, position, length), seed)
    keys = joined(config, position, length, seed, *inferred.values())
    if seeds and _has_collisions(keys):
        # Runs of one seed collide, so a column such as max_grad_norm or group is a setting after all.
        for column in guessed_to_be_no_setting(table):
            if column in excluded:
                continue
            values = codes_of(rows[column])
            if values.max() < len(rows) / 2 and _separates(values, keys):
                inferred[column] = values
                keys = joined(keys, values)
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
        length = lengths(config)
    candidate = joined(config, length, position)
    replicate = _replicates(seed if seeds else None, config, candidate)
    ignored = [column for column in unknown if column not in inferred and _separates(unknown[column], candidate)]
    return Grouping(config, length, candidate, replicate, [*settings, *inferred], seeds, ignored, stems)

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
# Each with the tolerances to try, from loose to tight. The first that the table has in full measures a run's length.
_LENGTHS = {
    "steps": (0,),
    "train_flops": (SAME_BUDGET, 0.01),
    "images_seen": (SAME_BUDGET, 0.01),
    **dict.fromkeys(["step", "epoch", "epochs", "budget"], (0,)),
    "train_seconds": (0.9, 0.2),
}
_MOST_LIKELY_SEEDS = 10
_SWITCHES = ("true", "false", "yes", "no", "on", "off", "nan")


@dataclass(frozen=True)
class Grouping:
    """Numbers for each row. `config` is the same for all lengths and subsets of one choice of settings.

    `replicate` is the same for all branches of a trunk, and all runs of a seed. `unknown` columns were ignored.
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
    for other in others:
        first = np.unique(first * (other.max() + 1) + other, return_inverse=True)[1]
    return first


def _separates(column: Codes, *keys: Codes) -> bool:
    return bool(joined(*keys, column).max() > joined(*keys).max())


def _rank_within(values: Codes, group: Codes) -> Codes:
    """Number the distinct values of each group from 0."""
    pairs = joined(group, values)
    first = np.full(group.max() + 1, len(pairs))
    np.minimum.at(first, group, pairs)
    return pairs - first[group]


def _largest(values: Codes, group: Codes) -> Codes:
    most = np.zeros(group.max() + 1, int)
    np.maximum.at(most, group, values)
    return most[group]


def _lengths(rows: pd.DataFrame, config: Codes, others: Codes, has_seeds: bool) -> Codes:
    """Number each run's length of training within its configuration. `others` numbers its seed and subset."""
    present = [column for column in _LENGTHS if column in rows]
    column = next((column for column in present if rows[column].notna().all()), None)
    if column is None:
        return joined(np.zeros(len(rows), int), *(codes_of(rows[each]) for each in present if each != "train_seconds"))
    exact = codes_of(rows[column])
    if not _LENGTHS[column][0] or not pd.api.types.is_numeric_dtype(rows[column]):
        return _rank_within(exact, config)
    values, length = rows[column].to_numpy(float), np.zeros(len(rows), int)
    members = np.split(np.argsort(config, kind="stable"), np.cumsum(np.bincount(config))[:-1])
    for tolerance in _LENGTHS[column][not has_seeds :]:
        for own in (own for own in members if len(own) > 1):
            length[own] = budget_indices(values[own], tolerance)
        # Two runs of one seed are never one length, however close.
        if not _separates(exact, config, others, length):
            break
    return length


def _replicates(seed: Codes | None, config: Codes, candidate: Codes) -> Codes:
    if seed is None:
        return _rank_within(np.arange(len(config)), candidate)
    in_config, in_candidate = _rank_within(seed, config), _rank_within(seed, candidate)
    # Numbering by configuration survives a missing run. It fails where every length has its own seeds or trunks.
    return np.where(_largest(in_config, config) == _largest(in_candidate, config), in_config, in_candidate)


def _ask_setting_or_test_set(column: str, cells: pd.Series) -> InputError:
    values = cells.dropna().unique()
    return InputError(
        f"{column} ({listed(map(shown, values[:4]), 'and')}) could be a setting, whose best value is chosen, or a test "
        f"set. Pass --role {column}=setting, or choose one, as in --where {shown(f'{column}={values[0]}')}."
    )


def _unnamed_settings(rows: pd.DataFrame, unknown: dict[str, Codes], keys: Codes, seed: Codes | None) -> list[str]:
    """Return those of some columns that are settings, given the `keys` that are sure to tell candidates apart."""
    found, seeds = [], np.zeros(len(rows), int) if seed is None else seed
    family = codes_of(rows["family"]) if "family" in rows else np.zeros(len(rows), int)
    # The fewest values first: a measurement, which differs in every row, must not be what tells rows apart.
    for column, codes in sorted(unknown.items(), key=lambda item: item[1].max()):
        if not _separates(codes, keys):
            continue
        cells, split = rows[column], joined(keys, codes)
        parts = np.bincount(split[_largest(_rank_within(codes, keys), keys) > 0])
        collide = _separates(codes, keys, seeds)
        is_text = not pd.api.types.is_numeric_dtype(cells) and not cells.astype(str).str.lower().isin(_SWITCHES).all()
        if collide and is_text and codes.max() < len(rows) / 2 and (_separates(family, codes) or not family.any()):
            raise _ask_setting_or_test_set(column, cells)
        if collide or np.median(parts[parts > 0]) >= 2:
            found.append(column)
            keys = split
    for column in (column for column in unknown if column not in found and pd.api.types.is_float_dtype(rows[column])):
        if (most := np.bincount(keys).max()) > _MOST_LIKELY_SEEDS and np.bincount(
            joined(keys, unknown[column])
        ).max() == 1:
            raise InputError(
                f"{most} runs differ only in their seeds and in {column}, which could be a setting or a measurement. "
                f"Pass --role {column}=setting, or --role {column}=metric."
            )
    return found


def group_runs(table: Table, used: Sequence[str] = (), axes: Sequence[str] = ()) -> Grouping:
    """Group a table's rows. The columns `used` are scores, and the `axes` tell candidates apart but are no settings."""
    rows, roles, nothing = table.rows, named_roles(table), np.zeros(len(table.rows), int)
    wanted = (column for column, role in roles.items() if role in ("setting", "seed", "test-set", None))
    codes = {column: codes_of(rows[column]) for column in wanted if column not in (*used, *axes)}
    codes = {column: own for column, own in codes.items() if own.any()}
    settings = [column for column in codes if roles[column] in ("setting", "test-set")]
    seeds = [column for column, role in roles.items() if role == "seed" and rows[column].notna().any()]
    seed = joined(nothing, *(codes[column] for column in seeds if column in codes)) if seeds else None
    seen = nothing if seed is None else seed
    # Each seed may have its own timing.
    measured = (*COSTS.values(), *["latency_seconds"] * bool(seeds))
    places = [column for column in dict.fromkeys([*AMOUNTS, *axes]) if column in rows and column not in measured]
    place = joined(nothing, *(codes_of(rows[column]) for column in places))

    def lengths(config: Codes) -> Codes:
        length = _lengths(rows, config, joined(seen, place), seed is not None)
        # The rows of a learning curve may all carry the whole run's cost.
        for progress in (codes_of(rows[column]) for column in ("step", "epoch") if column in rows):
            length = joined(length, progress) if _separates(progress, config, place, length, seen) else length
        return length

    config = joined(nothing, *(codes[column] for column in settings))
    length, stems = lengths(config), None
    unknown = {column: own for column, own in codes.items() if roles[column] is None}
    extra = {
        column: unknown[column] for column in _unnamed_settings(rows, unknown, joined(config, place, length), seed)
    }
    keys, named = joined(config, place, length, seen, *extra.values()), "name" if "name" in rows else "run_id"
    if seeds and keys.max() + 1 < len(rows):
        # Runs of one seed collide, so a column such as max_grad_norm or group is a setting after all.
        for column in (column for column in guessed_to_be_no_setting(table) if column not in (*used, *axes)):
            if (own := codes_of(rows[column])).max() < len(rows) / 2 and _separates(own, keys):
                extra[column], keys = own, joined(keys, own)
    if named in rows and roles.get("config_id") != "setting" and keys.max() + 1 < len(rows):
        # A name such as vit_small_lr3 may be all that holds a setting. One such as dainty-sun-12 holds none.
        names = without_seed(rows[named], rows.get("seed"))
        if _separates(codes_of(names), keys) and all(map(family_of, names.unique())):
            extra[named], stems = codes_of(names), names
    if extra:
        config = joined(config, *extra.values())
        length = lengths(config)
    candidate = joined(config, length, place)
    ignored = [column for column in unknown if column not in extra and _separates(unknown[column], candidate)]
    return Grouping(
        config, length, candidate, _replicates(seed, config, candidate), [*settings, *extra], seeds, ignored, stems
    )

"""A table with a row for every run of a study. Each row is cached until its run's files change."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import compress, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from scaling.study.damage import CONFIG, HISTORY, RESULT, WEIGHTS, config_damage, damage_note, read_run
from scaling.study.files import cache_dir, replacing
from scaling.study.folder import Study
from scaling.study.run import Run

# The status columns. A run in any state may have `damage`. `bases` is that of `Study.result`, as JSON.
ABOUT = ("state", "step", "cause", "damage", "has_result", "bases")
# Columns that only the cache has: the state of a run's files, and the names of the columns that its row has.
_SIGNATURE = "(signature)"
_COLUMNS = "(columns)"
# As dicts, rows take ten times the memory that they do in Arrow.
_ROWS_AT_ONCE = 2000
# The signature of a row that is always read again, since a training run may be killed without a file changing.
_NEVER_TRUSTED = 0


def _about(
    state: str, step: int = 0, cause: str = "", damage: str = "", result: dict[str, Any] | None = None
) -> dict[str, Any]:
    bases = result["bases"] if result else None
    return dict(zip(ABOUT, (state, step, cause, damage, bool(result), json.dumps(bases)), strict=True))


def row_of(study: Study, run: Run) -> dict[str, Any]:
    """Return what is known of a run. Its `train_flops` are text, since the paper's budgets pass 2**63."""
    status, result, damage = study.examine(run)
    row = run.row() | {"train_flops": str(run.train_flops)}
    if result:
        row["code_version"] = str(result["provenance"].get("code"))
        row["hardware"] = str(result["provenance"].get("hardware"))
        row |= result["metrics"]
    return row | _about(status.state, status.step, status.cause, damage, result)


def _row_in(study: Study, name: str) -> dict[str, Any] | None:
    run_dir = study.path / "runs" / name
    try:
        run = read_run(run_dir)
        damage = config_damage(run_dir, run)
    except OSError:
        return None
    if damage:
        return {"run_id": name.encode(errors="replace").decode()} | _about("damaged", cause=damage, damage=damage)
    return row_of(study, run) if run else None


def _signature(run_dir: str) -> int:
    """Return a hash that changes with a run's files. The folder's own times show any added or deleted file."""
    names = ["", CONFIG, RESULT, WEIGHTS, HISTORY]
    numbers: list[int] = []
    if os.access(f"{run_dir}/scores", os.F_OK):
        names += ["scores", *(f"scores/{name}" for name in os.listdir(f"{run_dir}/scores"))]  # noqa: PTH208
    for name in names:
        try:
            state = os.stat(f"{run_dir}/{name}")  # noqa: PTH116
            numbers += state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns
        except OSError:
            numbers.append(0)
    return hash(tuple(numbers))


def as_arrow(rows: Iterable[dict[str, Any]]) -> Iterator[pa.Table]:
    """Yield rows as tables, a few at a time."""
    rows = iter(rows)
    while chunk := list(islice(rows, _ROWS_AT_ONCE)):
        names = dict.fromkeys(name for row in chunk for name in row)
        columns = {name: [row.get(name) for row in chunk] for name in names}
        layouts = pa.array([json.dumps(list(row)) for row in chunk]).dictionary_encode()
        yield pa.table(columns | {_COLUMNS: layouts})


def joined(parts: Iterable[pa.Table]) -> pa.Table:
    # A table of no rows goes first, so that even an empty study has these columns, with their types.
    empty = next(as_arrow([{"run_id": ""} | _about("")])).slice(0, 0)
    return pa.concat_tables([empty, *parts], promote_options="permissive").unify_dictionaries()


def in_order(rows: pa.Table) -> pa.Table:
    """Return only the columns that these rows have, dropping any that are left over from earlier cached rows."""
    layouts = rows[_COLUMNS].unique().dictionary_decode().to_pylist()
    names = dict.fromkeys(name for layout in layouts for name in json.loads(layout) if name not in (*ABOUT, _SIGNATURE))
    columns = {}
    for name in (*(names or ["run_id"]), *ABOUT):
        column = rows[name]
        # A column that is null throughout would still have the type of rows that are gone.
        is_all_null = len(column) > 0 and column.null_count == len(column)
        columns[name] = pa.nulls(len(column)) if is_all_null else column
    return pa.table(columns)


@cache
def _version() -> bytes:
    """Return a hash of this package's source, so that rows cached by another version are not used."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))).digest()


def _read_cache(path: Path) -> pa.Table | None:
    # The first 64 bytes are two SHA-256 digests: of the rows, and of the code.
    with suppress(OSError, pa.ArrowException):
        content = memoryview(path.read_bytes())
        if hashlib.sha256(content[64:]).digest() + _version() == content[:64]:
            return pa.ipc.open_file(pa.py_buffer(content[64:])).read_all()
    return None


def _write_cache(path: Path, rows: pa.Table) -> None:
    written = pa.BufferOutputStream()
    with pa.ipc.new_file(written, rows.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(rows)
    content = written.getvalue()
    with suppress(OSError), replacing(path) as partial:
        partial.write_bytes(hashlib.sha256(content).digest() + _version() + content)


def read_ledger(study: Study) -> pa.Table:
    """Return the rows of all runs, in the order of their ids. One whose settings are lost has only its id."""
    folder = str(study.path.resolve() / "runs")
    path = cache_dir() / "studies" / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    # Taken before reading, so that a change in between shows next time.
    signatures = {name: _signature(f"{folder}/{name}") for name in study.run_ids()}
    parts = []
    cached = _read_cache(path)
    if cached and _SIGNATURE in cached.column_names:
        names = cached["run_id"].to_pylist()
        pairs = zip(names, cached[_SIGNATURE].to_pylist(), strict=True)
        is_fresh = [signatures.get(name) == signature for name, signature in pairs]
        for name in compress(names, is_fresh):
            del signatures[name]
        if all(is_fresh) and not signatures:
            return in_order(cached)
        parts.append(cached.filter(is_fresh))
    read = (
        row | {_SIGNATURE: _NEVER_TRUSTED if row["state"] in ("running", "interrupted") else signature}
        for name, signature in signatures.items()
        if (row := _row_in(study, name))
    )
    rows = joined([*parts, *as_arrow(read)]).sort_by("run_id")
    _write_cache(path, rows)
    return in_order(rows)


def damage_notes(study: object, rows: pa.Table) -> list[str]:
    damaged = rows.select(["run_id", "damage", "has_result"]).filter(pc.not_equal(rows["damage"], "")).to_pylist()
    causes = {row["run_id"]: row["damage"] for row in damaged}
    left_out = sum(not row["has_result"] for row in damaged)
    return [damage_note(study, causes, left_out)] if damaged else []

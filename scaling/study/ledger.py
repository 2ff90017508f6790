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

# The status columns. A run in any state may have `damage`. `bases` is JSON, and `Study.result` describes it.
ABOUT = ("state", "step", "cause", "damage", "has_result", "bases")
# Columns that only the cache has: the state of a run's files, and the names of the columns that its row has.
_SIGNATURE = "(signature)"
_COLUMNS = "(columns)"
# As dicts, rows take ten times the memory that they do in Arrow.
_ROWS_AT_ONCE = 2000
# The signature of a row that is always read again, since a training run may be killed without a file changing.
_NEVER_TRUSTED = 0
# A cache file starts with two SHA-256 digests: of its rows, and of the code that wrote them.
_HEADER_BYTES = 64


def _status_columns(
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
    return row | _status_columns(status.state, status.step, status.cause, damage, result)


def _row_of_folder(study: Study, name: str) -> dict[str, Any] | None:
    run_dir = study.path / "runs" / name
    try:
        run = read_run(run_dir)
        damage = config_damage(run_dir, run)
    except OSError:
        return None
    if damage:
        valid_name = name.encode(errors="replace").decode()
        return {"run_id": valid_name} | _status_columns("damaged", cause=damage, damage=damage)
    return row_of(study, run) if run else None


def _signature(run_dir: str) -> int:
    """Return a hash that changes with a run's files. The folder's own times show any added or deleted file."""
    # The empty name stands for the folder itself.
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
    """Stack tables whose columns may differ."""
    # A table of no rows goes first, so that even an empty study has these columns, with their types.
    empty = next(as_arrow([{"run_id": ""} | _status_columns("")])).slice(0, 0)
    return pa.concat_tables([empty, *parts], promote_options="permissive").unify_dictionaries()


def in_order(rows: pa.Table) -> pa.Table:
    """Return the columns that these rows have, status columns last, without any left over from older rows."""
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
def _code_digest() -> bytes:
    """Return a hash of this package's source, so that rows cached by another version are not used."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))).digest()


def _read_cache(path: Path) -> pa.Table | None:
    with suppress(OSError, pa.ArrowException):
        content = memoryview(path.read_bytes())
        body = content[_HEADER_BYTES:]
        if hashlib.sha256(body).digest() + _code_digest() == content[:_HEADER_BYTES]:
            return pa.ipc.open_file(pa.py_buffer(body)).read_all()
    return None


def _write_cache(path: Path, rows: pa.Table) -> None:
    written = pa.BufferOutputStream()
    with pa.ipc.new_file(written, rows.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(rows)
    content = written.getvalue()
    with suppress(OSError), replacing(path) as partial:
        partial.write_bytes(hashlib.sha256(content).digest() + _code_digest() + content)


def _read_rows(study: Study, signatures: dict[str, int]) -> Iterator[dict[str, Any]]:
    """Yield the row of each of these runs from its files, with the signature to cache it under."""
    for name, signature in signatures.items():
        if row := _row_of_folder(study, name):
            may_be_training = row["state"] in ("running", "interrupted")
            yield row | {_SIGNATURE: _NEVER_TRUSTED if may_be_training else signature}


def read_ledger(study: Study) -> pa.Table:
    """Return the rows of all runs, in the order of their ids. One whose settings are lost has only its id."""
    folder = str(study.path.resolve() / "runs")
    path = cache_dir() / "studies" / hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]
    # The signatures are taken before the files are read, so that a change in between shows next time.
    to_read = {name: _signature(f"{folder}/{name}") for name in study.run_ids()}
    parts = []
    cached = _read_cache(path)
    if cached and _SIGNATURE in cached.column_names:
        names = cached["run_id"].to_pylist()
        signatures = cached[_SIGNATURE].to_pylist()
        is_current = [to_read.get(name) == signature for name, signature in zip(names, signatures, strict=True)]
        for name in compress(names, is_current):
            del to_read[name]
        if all(is_current) and not to_read:
            return in_order(cached)
        parts.append(cached.filter(is_current))
    parts += as_arrow(_read_rows(study, to_read))
    rows = joined(parts).sort_by("run_id")
    _write_cache(path, rows)
    return in_order(rows)


def damage_notes(study: object, rows: pa.Table) -> list[str]:
    damaged = rows.select(["run_id", "damage", "has_result"]).filter(pc.not_equal(rows["damage"], "")).to_pylist()
    causes = {row["run_id"]: row["damage"] for row in damaged}
    left_out = sum(not row["has_result"] for row in damaged)
    return [damage_note(study, causes, left_out)] if damaged else []

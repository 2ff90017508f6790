"""Which stored code may run: code that was planned on this machine, and other code only with --trust-code.

A study's own files cannot vouch for it, so the record is in the cache. Its key is a full SHA-256 of everything that
would run, since the short ids of runs and of code could be forged.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from scaling.study.files import cache_dir

_trusts_all = ContextVar("trusts_all", default=False)
_vouched_for: ContextVar[frozenset[str]] = ContextVar("vouched_for", default=frozenset())
_accepted: set[str] = set()


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _record_path(digest: str) -> Path:
    return cache_dir() / "planned" / digest


def record_as_planned(digest: str) -> None:
    """Record that the user named this code themselves, so that it may run on this machine from now on."""
    _accepted.add(digest)
    if not _record_path(digest).exists():
        _record_path(digest).parent.mkdir(parents=True, exist_ok=True)
        _record_path(digest).touch()


def may_run(digest: str) -> bool:
    is_allowed = _trusts_all.get() or digest in _vouched_for.get() or _record_path(digest).exists()
    if is_allowed:
        _accepted.add(digest)
    return is_allowed


def accepted_so_far() -> frozenset[str]:
    """Return the digests that this process has planned or let run, for its workers, whose cache may differ."""
    return frozenset(_accepted)


@contextmanager
def vouching_for(digests: Iterable[str]) -> Iterator[None]:
    """Let code with these digests run for the length of the block, having checked it elsewhere."""
    token = _vouched_for.set(_vouched_for.get() | set(digests))
    try:
        yield
    finally:
        _vouched_for.reset(token)


@contextmanager
def trusting(trust_code: bool) -> Iterator[None]:
    """With `trust_code`, let any stored code run for the length of the block. Nothing is recorded."""
    token = _trusts_all.set(trust_code or _trusts_all.get())
    try:
        yield
    finally:
        _trusts_all.reset(token)


def trusts_all() -> bool:
    return _trusts_all.get()

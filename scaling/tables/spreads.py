"""Tables whose scores are already means over seeds: `93.2 ± 0.2`, or a column of standard deviations."""

import re

from scaling.tables.columns import words
from scaling.tables.metric import SPREAD_WORDS, metric_kind

_NUMBER = r"[+\-\u2212]?\d[\d.,]{0,30}(?:e[+-]?\d+)?\s?%?"
_SIGN = r"(?:±|\+/?[-\u2212]|\$?\\pm\$?)"
_WITH_SIGN = re.compile(rf"\$?({_NUMBER})\s*\(?\s*{_SIGN}\s*{_NUMBER}\)?\$?", re.I)
_IN_BRACKETS = re.compile(rf"({_NUMBER})\s*[(\[]\s*{_NUMBER}(?:\s*(?:[,;\u2013-]|to)\s*{_NUMBER})?[)\]]", re.I)


def mean_in(cell: str, is_score: bool) -> str:
    """Return a cell without its spread. Brackets count as one only in a score: "224 (256)" may be a setting."""
    match = _WITH_SIGN.fullmatch(cell) or (is_score and _IN_BRACKETS.fullmatch(cell))
    return match[1].strip() if match else cell


def is_spread(column: str) -> bool:
    """Tell a column such as `test_acc_std` or `SD`, but not `init_std`."""
    rest = [word for word in words(column) if word not in SPREAD_WORDS]
    if len(rest) == len(words(column)):
        return False
    return not rest or "score" in rest or bool(metric_kind(" ".join(rest)))


def note_on_spread(column: str) -> str:
    way_out = "For an interval and a winner, give a row for each seed."
    return f"The spread in {column} is not used, so each row counts as one run. {way_out}"

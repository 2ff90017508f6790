"""The score that runs are compared on: which column it is, which way is better, and what runs are chosen on."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import pandas as pd

from scaling.errors import InputError, listed, shown
from scaling.study.tasks import CLASS_ACCURACY, CLASS_IMAGES, OF_ONE_CLASS, SCORE_PREFIXES, VAL_CLASS_ACCURACY
from scaling.tables.columns import PAPER_METRICS, simplified, words
from scaling.tables.table import Table

# Higher is better for an accuracy (a fraction) and a score (any other amount). Lower is better for an error or a loss.
Kind = Literal["accuracy", "score", "error", "loss"]

_SPLITS = {
    **dict.fromkeys(["test", "tst", "holdout"], "test"),
    **dict.fromkeys(["val", "valid", "validation", "eval", "dev"], "val"),
    **dict.fromkeys(["train", "training", "trn", "tr"], "train"),
}
_KINDS: dict[Kind, str] = {
    "loss": "loss|logloss|nll|ce|xent|cross ?entropy|perplexity|ppl|bp[dbc]|r?mse|map?e|fid|ece|brier",
    "error": "err|error|errors|wer|cer|eer|mce|misclassification",
    "accuracy": "acc|accuracy|accuracies|top ?[15]|prec ?[15]",
    "score": "auc|auroc|auprc|f 1|m?ap|m?iou|dice|precision|recall|psnr|ssim|bleu|r 2|kappa|mcc|reward",
}
_PATTERNS = {kind: re.compile(rf"\b({pattern})\b") for kind, pattern in _KINDS.items()}
_JOINED_SPLIT = re.compile(r"^(test|validation|valid|val|eval|train)(?=acc|loss|err|top)")
SPREAD_WORDS = {"std", "stdev", "stddev", "sd", "sem", "se", "stderr", "ci"}
# With one of these, `loss_weight`, `grad_acc`, `acc_std` or `neg_log_loss` is not what its other word says.
_NOT_SCORES = {"weight", "scale", "coef", "grad", "steps", "fn", "type", "var", *SPREAD_WORDS}
_REVERSED = {"neg", "negative", "minus", "gap", "drop", "delta", "diff"}
# A long table has all its scores in a column `value`, and their metrics' names in one of these columns.
_METRIC_NAME_COLUMNS = ("metric", "metricname", "measure", "tag", "key", "variable")


def _sign(kind: Kind | None) -> int:
    return 1 if kind in ("accuracy", "score") else -1


def _words(name: str) -> list[str]:
    return " ".join(_JOINED_SPLIT.sub(r"\1 ", word) for word in words(name)).split()


def split_of(name: str) -> str | None:
    """Tell whether a column's name says `train`, `val` or `test`."""
    # A class may well be called "train" or "test".
    name = name.partition("/")[0] if name.startswith(OF_ONE_CLASS) else name
    splits = {_SPLITS[word] for word in _words(name) if word in _SPLITS}
    return next((split for split in ("test", "val", "train") if split in splits), None)


@lru_cache(maxsize=16384)
def metric_kind(name: str) -> Kind | None:
    """Tell from its name what kind of metric a column is, or return None where the name does not say."""
    if name.startswith(OF_ONE_CLASS):
        return None if name.startswith(CLASS_IMAGES) else "accuracy"
    if name.startswith(SCORE_PREFIXES):
        if name.endswith(("/flops", "/lr")):
            return None
        return "score" if name.startswith("attention/") else "accuracy"
    if simplified(name) in map(simplified, PAPER_METRICS):
        return "accuracy"
    parts = _words(name)
    if (_NOT_SCORES | _REVERSED).intersection(parts):
        return None
    return next((kind for kind, pattern in _PATTERNS.items() if pattern.search(" ".join(parts))), None)


def _scores(table: Table) -> list[str]:
    """Return the columns that are named like scores and are not empty."""

    def is_score(column: str) -> bool:
        if pd.api.types.is_numeric_dtype(table.rows[column]):
            return bool(metric_kind(column)) or simplified(column) == "value"
        # `val/loss` with a bad cell is text, and still a score. Our settings `loss` and `precision` are not.
        return bool(metric_kind(column) and split_of(column))

    return [column for column in table.rows if is_score(column) and table.rows[column].notna().any()]


def _default(table: Table) -> str:
    """Prefer an accuracy to other scores, and test data to validation data. Never take a training score."""
    scores = [column for column in _scores(table) if split_of(column) != "train"]
    for column in ("test/accuracy", "imagenet"):
        if column in scores:
            return column

    def rank(column: str) -> tuple[object, ...]:
        """Each entry counts only where those before it tie, and False comes first."""
        kind = metric_kind(column)
        return (
            column.startswith(SCORE_PREFIXES),
            {"accuracy": 0, "error": 0, "score": 1, "loss": 2, None: 3}[kind],
            ("test", "val", None).index(split_of(column)),
            "5" in words(column),  # Top-1 before top-5.
            kind != "accuracy",
            len(words(column)) > 3 or "balanced" in words(column),  # A plain score before a variant of it.
            column != "val/accuracy",
        )

    if not scores:
        numeric = [column for column in table.rows if pd.api.types.is_numeric_dtype(table.rows[column])]
        raise InputError(f"no column is named like a held-out score. Pass --metric with {listed(numeric[:30])}.")
    best_rank = min(map(rank, scores))
    best = [column for column in scores if rank(column) == best_rank]
    if len(best) > 1:
        raise InputError(f"the score could be {listed(best[:12])}. Choose one, as in --metric {shown(best[0])}.")
    return best[0]


def _kind_in_long_table(table: Table) -> Kind | None:
    """Return the kind of the one metric that a column such as `metric` names in every row, if there is one."""
    for column in table.rows:
        if simplified(column) not in _METRIC_NAME_COLUMNS:
            continue
        names = table.rows[column].dropna().unique()
        if len(names) == 1 and (kind := metric_kind(str(names[0]))):
            # Such values may be percentages. `_kind` calls them accuracies again if they are fractions.
            return "score" if kind == "accuracy" else kind
    return None


def _holds_fractions(table: Table, name: str) -> bool:
    return bool(table.numbers(name).dropna().between(0, 1).all())


def _kind(table: Table, name: str, maximize: bool | None) -> Kind | None:
    """Return a column's kind. The user's `maximize` overrules its name."""
    kind = metric_kind(name) or _kind_in_long_table(table)
    if maximize is not None and (kind is None or maximize != (_sign(kind) > 0)):
        kind = "score" if maximize else "loss"
    if kind == "score" and not name.startswith(SCORE_PREFIXES) and _holds_fractions(table, name):
        return "accuracy"
    return kind


def _validation_columns(table: Table, name: str, kind: Kind) -> list[str]:
    """Return the columns that could stand for a test metric on validation data, from the closest match down."""

    def without_split(column: str) -> list[str]:
        return [word.replace("accuracy", "acc") for word in _words(column) if word not in _SPLITS]

    if name.startswith(CLASS_ACCURACY):
        of_the_class = VAL_CLASS_ACCURACY + name.removeprefix(CLASS_ACCURACY)
        same_metric = [of_the_class] if of_the_class in table else []
    else:
        validation = [column for column in table.rows if split_of(column) == "val"]
        same_metric = [column for column in validation if without_split(column) == without_split(name)]
    standard = "val/loss" if kind == "loss" else "val/accuracy"
    validation_scores = [column for column in _scores(table) if split_of(column) == "val"]
    same_kind = [column for column in validation_scores if metric_kind(column) == metric_kind(standard)]
    return [*same_metric, standard] if standard in same_kind else same_metric + same_kind[:1]


def _counterpart(table: Table, name: str, kind: Kind) -> str:
    """Return the column that holds a metric on validation data for every family, or else the metric's own."""
    if split_of(name) != "test" and not name.startswith(SCORE_PREFIXES):
        return name
    scored_rows = table.rows[table.numbers(name).notna()]
    families = scored_rows["family"].fillna("") if "family" in scored_rows else [0] * len(scored_rows)
    for column in _validation_columns(table, name, kind):
        family_has_it = scored_rows[column].notna().groupby(families).any()
        if family_has_it.all():
            return column
    return name


@dataclass(frozen=True)
class Metric:
    """`name` is the column to report. Runs are chosen on `chosen_on`, whose `choice_sign` is +1 if higher is better.

    `in_points` says that the metric is a fraction: it is written in percent, and its differences in points.
    """

    name: str
    kind: Kind
    chosen_on: str
    choice_sign: int
    in_points: bool

    @classmethod
    def of(cls, table: Table, name: "str | Metric | None" = None, maximize: bool | None = None) -> "Metric":
        """Find a metric, by default the test accuracy. `maximize` says which way is better where its name does not."""
        if isinstance(name, Metric):
            return name
        name = cls.column_in(table, name)
        kind = _kind(table, name, maximize)
        if kind is None:
            raise InputError(f"{name} could be better when higher or when lower. Pass --maximize or --minimize.")
        chosen_on = _counterpart(table, name, kind)
        sign = _sign(kind if metric_kind(chosen_on) == metric_kind(name) else metric_kind(chosen_on))
        in_points = kind == "accuracy" or (kind == "error" and _holds_fractions(table, name))
        return cls(name, kind, chosen_on, sign, in_points)

    @staticmethod
    def column_in(table: Table, name: str | None) -> str:
        if table.rows.empty:
            raise InputError("the table has no finished runs. Run the sweep first, or export it again.")
        return table.column(name) if name else _default(table)

    @staticmethod
    def has_direction(table: Table, name: str) -> bool:
        return _kind(table, name, maximize=None) is not None

    @property
    def sign(self) -> int:
        """+1 where more is better, and -1 where less is."""
        return _sign(self.kind)

    def write(self, value: float) -> str:
        return f"{value:.1%}" if self.in_points else f"{value:.4g}"

"""Exhibits from a stored answer of `scaling ask`: each family's pick, its tuning, and the settings' effects.

An answer has a finding for each budget and subset. A family's pick is the settings that the search chose for it there.
The classes here read only the parts of answer.json that a report needs.
"""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from pydantic import BaseModel

from scaling.families import family_name
from scaling.report import evidence_figures as figures
from scaling.report.exhibit import Exhibit
from scaling.report.style import metric_name, setting_name
from scaling.tables.columns import ALL_COSTS, with_unit
from scaling.tables.metric import metric_kind

# The tuning figure has at most two rows of three panels.
_MOST_PANELS = 6


class _Neighbour(BaseModel):
    key: str
    side: str = ""
    value: Any
    validation: float | None

    @property
    def heading(self) -> str:
        if self.key == "lr":
            return "Lower rate" if self.side == "lower" else "Higher rate"
        return "Smaller" if self.side == "lower" else "Larger"


class _Pick(BaseModel):
    family: str
    value: float
    low: float | None
    high: float | None
    seeds: int
    settings: dict[str, Any]
    tuned: bool
    why_not_tuned: str
    validation: float | None
    recipe_validation: float | None
    neighbours: list[_Neighbour]
    search_scores: list[float | None]


class _Finding(BaseModel):
    metric: str
    chosen_on: str
    cost: str
    budget: float
    subset: int
    in_points: bool
    scope: dict[str, Any]
    ranking: list[_Pick]

    @property
    def budget_words(self) -> str:
        return with_unit(self.budget, ALL_COSTS[self.cost])

    def write(self, score: float | None) -> str:
        if score is None:
            return ""
        return f"{score:.1%}" if self.in_points else f"{score:.4g}"


class Evidence(BaseModel):
    """An answer, as its JSON has it."""

    answers: list[_Finding]
    methods: str
    spaces: dict[str, dict[str, str]]
    effects: list[dict[str, Any]]

    def picks(self) -> Iterator[tuple[_Finding, _Pick, dict[str, str]]]:
        """Yield each finding and pick, with the table cells that identify it: budget, subset and family."""
        has_subsets = len({finding.subset for finding in self.answers}) > 1
        for finding in self.answers:
            for pick in finding.ranking:
                cells = {"Budget": finding.budget_words}
                if has_subsets:
                    cells["Images"] = f"{finding.subset:,}"
                cells["Family"] = family_name(pick.family)
                yield finding, pick, cells


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3g}"
    return "" if value is None else str(value)


def scores_exhibit(evidence: Evidence) -> Exhibit:
    rows = []
    for finding, pick, cells in evidence.picks():
        interval = "" if pick.low is None else f"{finding.write(pick.low)} to {finding.write(pick.high)}"
        score = {metric_name(finding.metric): finding.write(pick.value), "90% interval": interval}
        rows.append(cells | score | {"Seeds": pick.seeds, "Tuned": "yes" if pick.tuned else "no"})
    caption = "Each family's pick. Intervals are over seeds and held-out images."
    return Exhibit("scores", "Scores", caption, pd.DataFrame(rows))


def _settings_exhibit(evidence: Evidence) -> Exhibit:
    # A row for each family, setting and subset, with a column for each budget.
    rows: dict[tuple[str, str, int], dict[str, Any]] = {}
    for finding, pick, cells in evidence.picks():
        for key, allowed in evidence.spaces.get(pick.family, {}).items():
            new_row = {"Family": cells["Family"], "Setting": setting_name(key), "Allowed": allowed}
            if "Images" in cells:
                new_row["Images"] = cells["Images"]
            row = rows.setdefault((pick.family, key, finding.subset), new_row)
            row[cells["Budget"]] = _cell(pick.settings.get(key))
    table = pd.DataFrame(rows.values())
    if rows:
        table = table.sort_values("Family", kind="stable")
    caption = "Every setting that the search could vary, and its value in each pick. The others are in answer.yaml."
    return Exhibit("settings", "The picks' settings", caption, table)


def _neighbours_exhibit(evidence: Evidence) -> Exhibit:
    rows = []
    for finding, pick, cells in evidence.picks():
        row = cells | {"Recipe": finding.write(pick.recipe_validation), "Pick": finding.write(pick.validation)}
        row |= dict.fromkeys(["Smaller", "Larger", "Lower rate", "Higher rate"], "not run")
        for neighbour in pick.neighbours:
            row[neighbour.heading] = finding.write(neighbour.validation) or "diverged"
        rows.append(row | {"Tuned": "yes" if pick.tuned else f"no: {pick.why_not_tuned}"})
    caption = (
        "Validation scores of one seed each, at the pick's own budget and subset. A neighbour differs from the pick "
        "only in its size, or only in its learning rate."
    )
    return Exhibit("neighbours", "Each pick against its neighbours", caption, pd.DataFrame(rows))


def _tuning_exhibit(evidence: Evidence) -> Exhibit:
    last = evidence.answers[-1]
    is_loss = metric_kind(last.chosen_on) in ("loss", "error")
    findings = [finding for finding in evidence.answers if finding.subset == last.subset]
    parts = [pd.DataFrame()]
    for finding in findings[-_MOST_PANELS:]:
        for pick in finding.ranking:
            if len(pick.search_scores) < 2:
                continue
            scores = pd.Series(pick.search_scores, dtype=float)
            best = (scores.cummin() if is_loss else scores.cummax()).ffill()
            runs = scores.index + 1
            line = {
                "origin": finding.scope.get("origin", "measured"),
                "family": pick.family,
                "tuned": pick.tuned,
                "budget": finding.budget_words,
                "runs": runs,
                "spent": runs * finding.budget,
                "metric": last.chosen_on,
                "score": scores,
                "value": best,
                "lowest": best,
                "highest": best,
            }
            parts.append(pd.DataFrame(line))
    caption = (
        "The best validation score so far against the number of tuning runs at the panel's budget. Each search begins "
        "with the recipe. A line that ends in a filled mark is tuned. The best of many noisy scores is partly luck."
    )
    return Exhibit("tuning", "Was each side tuned enough?", caption, pd.concat(parts), figures.tuning_figure)


def _effects_exhibit(evidence: Evidence) -> Exhibit:
    last = evidence.answers[-1]
    rows = pd.DataFrame(evidence.effects)
    if len(rows):
        rows["label"] = [
            f"{setting_name(effect.setting)} {effect.direction or f'= {_cell(effect.end)}'}"
            for effect in rows.itertuples()
        ]
        rows["run_ids"] = rows["run_ids"].str.join("; ")
        rows = rows.assign(metric=last.chosen_on, origin=last.scope.get("origin", "measured"))
    caption = (
        "What moving one setting away from the recipe did to the validation score. Each faint mark is a pair of runs "
        "with the same budget and subset that differ in that alone, and the full mark is their mean. Noise alone "
        "would leave nine pairs in ten within the grey band. Pairs come from every budget of the search. The CSV "
        "has each pair's budget."
    )
    return Exhibit("effects", "Which settings mattered", caption, rows, figures.effects_figure)


def evidence_exhibits(evidence: Evidence) -> list[Exhibit]:
    makers = (_tuning_exhibit, _effects_exhibit, scores_exhibit, _neighbours_exhibit, _settings_exhibit)
    return [make(evidence) for make in makers]

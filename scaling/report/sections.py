"""What a report says about a study, and about the paper."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from scaling.families import family_name
from scaling.report import ablations, figures, points
from scaling.report.evidence import Evidence, evidence_exhibits
from scaling.report.exhibit import SPREAD, Exhibit, Section
from scaling.report.runs import RunIndex
from scaling.report.study_exhibits import (
    class_exhibits,
    explorer_of,
    exponent_exhibits,
    law_exhibit,
    setting_exhibits,
    size_exhibits,
    spend_exhibit,
    winner_exhibit,
)
from scaling.report.style import label_in_words, metric_name
from scaling.report.views import Views, ranking_of, views_of
from scaling.stats.answered import is_searched, verdicts_of_ask
from scaling.stats.candidates import find_candidates
from scaling.stats.compare import compare_families
from scaling.stats.comparison import Comparison
from scaling.stats.question import NO_COST, cost_named, default_cost
from scaling.stats.summaries import comparison_sections, score_format, verdict
from scaling.study.answers import ANSWER, read_answer
from scaling.study.tasks import OF_ONE_CLASS
from scaling.tables.columns import ALL_COSTS, COSTS, INFERENCE_COSTS, varying, with_unit
from scaling.tables.magnitudes import is_in_doubt
from scaling.tables.metric import Metric, metric_kind
from scaling.tables.paper import CITATION, DATA_NAMES, paper_results, published
from scaling.tables.table import Table

_MOST_LINES = 12


def _has(table: Table, column: str) -> bool:
    return column in table and bool((table.rows[column] > 0).any())


def _has_sizes(table: Table) -> bool:
    varies = bool(varying(table.rows, ["model", "width", "depth", "model_args"]))
    return varies and _has(table, "params") and not is_in_doubt(table, "params")


def _winners(comparisons: list[Comparison]) -> pd.DataFrame:
    rows = []
    for comparison in comparisons:
        write, row = score_format(comparison), {"Budget": with_unit(comparison.budget, ALL_COSTS[comparison.cost])}
        for standing in sorted(comparison.ranking, key=lambda standing: standing.family):
            interval = (
                ""
                if standing.low is None or standing.high is None
                else f" ({write(standing.low)} to {write(standing.high)})"
            )
            row[family_name(standing.family)] = write(standing.value) + interval
        rows.append(row | {"Verdict": verdict(comparison)})
    return pd.DataFrame(rows)


def _best_models(table: Table, metric: Metric) -> pd.DataFrame:
    """Return the counterpart of the paper's Table 2: every score of each family's best model."""
    scores = [column for column in table.rows if metric_kind(column) == "accuracy" and not column.startswith("val/")]
    scores = [column for column in scores if not column.startswith(OF_ONE_CLASS)]
    scores = [column for column in scores if not column.endswith("shot") or column.endswith("/10shot")]
    # Other people's ids need not be unique, so here rows go by their numbers.
    table, columns = table.with_rows(table.rows.assign(run_id=range(len(table.rows)))), {}
    for best in find_candidates(table, metric).best("family").itertuples():
        runs = table.rows[table.rows["run_id"].astype(str).isin(best.run_ids.split("; "))]
        cells = {"Model": label_in_words(best.label), "Seeds": str(best.seeds)}
        for score in dict.fromkeys([metric.name, *scores]):
            scale = 100 if metric_kind(score) == "accuracy" else 1
            values = pd.to_numeric(runs[score], errors="coerce").dropna() * scale
            spread = f" ± {values.std():.2f}" if len(values) > 1 else ""
            cells[metric_name(score) + " (%)" * (scale > 1)] = f"{values.mean():.2f}{spread}" if len(values) else ""
        cells |= {
            f"Cost in {unit}": with_unit(runs[c].mean(), c)
            for unit, c in COSTS.items()
            if _has(table.with_rows(runs), c)
        }
        columns[family_name(best.family)] = cells
    return pd.DataFrame(columns).rename_axis("Measure").reset_index()


def _best_lines(by_model: pd.DataFrame) -> pd.DataFrame:
    """Keep as many of each family's models as a legend can name: those on the most subsets, and the best of those."""
    models = by_model.groupby(["family", "label"])["value"].agg(["size", "max"]).sort_values(["size", "max"])
    if len(models) <= _MOST_LINES:
        return by_model
    kept = models.groupby("family").tail(max(1, _MOST_LINES // by_model["family"].nunique()))
    return by_model[by_model.set_index(["family", "label"]).index.isin(kept.index)]


def _data_exhibits(table: Table, metric: Metric) -> list[Exhibit]:
    by_data = points.data_points(table, metric)
    fewshot = [column for column in table.rows if column.startswith("fewshot/") and column.endswith("/5shot")]
    early = next(
        (column for column in (*fewshot, "val/best_accuracy") if column in table and table.rows[column].notna().all()),
        None,
    )
    costs = by_data["train_flops"].dropna() if "train_flops" in by_data else ()
    spent = f" Runs of up to {with_unit(max(costs), 'train_flops')}." if len(costs) else ""
    caption = f"Each family's best model on each subset, as in the paper's Figure 3.{spent} {SPREAD}"
    each = f"{metric_name(early or metric.name)} of each model on each subset, as in the paper's Figure 4."
    each += f" Of more than {_MOST_LINES} models, it has each family's best."
    return [
        Exhibit("data", "Against the amount of data", caption, by_data, figures.data_figure),
        Exhibit(
            "subsets",
            "Against data, model by model",
            each,
            _best_lines(points.data_points(table, early or metric)),
            figures.subset_figure,
        ),
    ]


def _compute_exhibits(table: Table, metric: Metric, cost: str) -> list[Exhibit]:
    by_cost = points.compute_points(table, metric, cost)
    caption = (
        f"As in the paper's Figure 5. Lines join each family's frontier, chosen on {metric.chosen_on}; faint points "
        f"are its other models. {SPREAD}"
    )
    title = "Against the cost in use" if cost in INFERENCE_COSTS.values() else "Against compute"
    found = [Exhibit("compute", title, caption, by_cost, lambda rows: figures.compute_figure(rows, cost))]
    if cost != "train_flops":
        return found
    if _has(table, "patch_size"):
        caption = f"Each model at the largest budget that all its patch sizes reach, if they share one. {SPREAD}"
        by_patch = points.patch_points(table, metric)
        found.append(Exhibit("patch-size", "By patch size", caption, by_patch, figures.patch_figure))
    if _has_sizes(table) and not is_searched(table):
        by_size = points.isoflop_points(table, metric)
        caption = "Each model at its best patch size and settings. A line holds one budget, and darker is dearer."
        found.append(Exhibit("isoflop", "IsoFLOP curves", caption, by_size, figures.isoflop_figure))
    if table.studies:
        caption = "The frontier's runs during training. A marker ends a run, and bands span the seeds."
        curves = points.curve_points(by_cost, points.frontier_histories(by_cost, table.studies))
        # Runs that were scored only at their ends have no curves.
        if curves["run_ids"].duplicated().any():
            found.append(Exhibit("learning-curves", "Learning curves", caption, curves, figures.curves_figure))
    return found


def _design_exhibits(table: Table, metric: Metric) -> list[Exhibit]:
    caption = f"ViTs that saw equally many images, and differ from one shape in one way. {SPREAD}"
    by_shape = ablations.shape_points(table, metric)
    found = [Exhibit("shape", "Depth, width or patch size", caption, by_shape, figures.shape_figure)]
    for key in varying(table.rows, list(ablations.CHOICES)):
        name, rows = ablations.CHOICES[key], ablations.choice_points(table, key, metric)
        caption = f"Each value at its best settings, on {metric.chosen_on}. {SPREAD}"
        found.append(Exhibit(key, name, caption, rows, partial(figures.choice_figure, label=name)))
    return found


def _transfer_exhibits(table: Table) -> list[Exhibit]:
    found = []
    for kind, columns in ablations.transfer_groups(table.rows).items():
        rows, draw = ablations.transfer_points(table, kind), figures.tasks_figure
        if kind == "vtab":
            rows = pd.concat([rows, points.paper_vtab_points()]) if len(rows) else rows
        else:
            starred = any(name.endswith("*") for name in columns.values())
            draw = partial(draw, label="Task (* is synthetic)" if starred else "Task (by name)")
        shots = next(iter(columns)).split("/")[-1].replace("shot", "-shot probe")
        title = {"vtab": "VTAB-1k", "fewshot": shots, "finetune": "fine-tuning"}.get(
            kind, "fine-tuning on 1,000 images"
        )
        caption = "Each family's best model in pre-training. Lines run from the lowest seed to the highest."
        found.append(Exhibit(kind, f"Transfer: {title}", caption, rows, draw))
    return found


def _overlays(exhibits: list[Exhibit]) -> list[Exhibit]:
    caption = (
        "Filled points were measured here, and hollow ones are published. They differ in data and in task: compare "
        "their shapes, not their heights."
    )
    theirs = {"compute": points.compute_points(paper_results()), "data": points.paper_data_points()}
    return [
        Exhibit(
            f"overlay-{ours.name}", f"{ours.title}, with the paper", caption, pd.concat([ours.rows, paper]), ours.draw
        )
        for ours in exhibits
        if (paper := theirs.get(ours.name)) is not None and (ours.name == "data" or "train_flops" in ours.rows)
    ]


def _answered(section: Section, table: Table, metric: Metric, unit: str, share: float) -> tuple[Comparison, Views]:
    """Give a section its answer and its explorer."""
    comparison = compare_families(table, metric.name, cost=unit, maximize=metric.sign > 0)
    runs = RunIndex(table)
    views = views_of(table, metric, comparison, runs, share)
    (heading, _), *rest = comparison_sections(replace(comparison, growth=None)).items()
    section.opening = {heading: ranking_of(comparison, runs)}
    section.answers = {heading: lines for heading, lines in rest if heading != "Warnings"}
    section.answers.get("Crossings", []).extend(
        str(caution) for caution in comparison.cautions if caution.kind == "shorter crossings"
    )
    section.explorer = explorer_of(table, views, runs, metric)
    return comparison, views


def _of_a_search(section: Section, table: Table) -> list[Exhibit]:
    """Return what `ask` spent on these runs and the evidence that it kept, and give the section its methods."""
    exhibits = []
    for study in map(Path, table.studies):
        answer = read_answer(study)
        ranking = answer.answers[-1].ranking if answer else []
        if answer and answer.families and ranking and set(ranking[0].run_ids) <= set(table.rows["run_id"]):
            exhibits = [spend_exhibit([family.model_dump() for family in answer.families])]
            # An older answer has none.
            with suppress(ValueError):
                evidence = Evidence.model_validate_json((study / ANSWER).read_bytes())
                exhibits += evidence_exhibits(evidence)
                section.methods = evidence.methods
    return exhibits


def study_section(
    title: str,
    table: Table,
    wanted_metric: str | None,
    overlay: bool,
    maximize: bool | None = None,
    cost: str | None = None,
    share: float = 1.0,
) -> Section:
    """Describe runs that share their data, stage and resolution. The explorer gets a `share` of a page's work."""
    wanted_metric = wanted_metric or next((verdict.metric for verdict in verdicts_of_ask(table)), None)
    metric, unit = (
        Metric.of(table, wanted_metric, maximize),
        cost_named(cost) if cost else default_cost(table) or NO_COST,
    )
    section = Section(title, f"{len(table.rows):,} run{'s' * (len(table.rows) > 1)}.")
    (comparison, views), exhibits = _answered(section, table, metric, unit, share), section.exhibits
    by_subset = {key[2]: own for key, own in views.comparisons.items() if key[:2] == (metric.name, unit)}
    # Which figures the runs allow goes by those that have this score. A search's have none on test data.
    scored = table.keeping(table.numbers(metric.name).notna())
    if unit != NO_COST:
        everywhere: dict[Any, list[Comparison]] = {
            subset: own for subset, own in by_subset.items() if subset
        } or by_subset
        exhibits.append(winner_exhibit(everywhere, families=len(comparison.ranking) + len(comparison.unscored)))
        exhibits += _compute_exhibits(scored, metric, ALL_COSTS[unit])
    if _has(scored, "subset_size") and varying(scored.rows, ["subset_size"]):
        exhibits[2:2] = _data_exhibits(scored, metric)
    exhibits += [law_exhibit(table, metric, COSTS[unit])] if unit in COSTS else []
    exhibits += exponent_exhibits(comparison)
    evidence = _of_a_search(section, table)
    if unit == "flops" and _has_sizes(table):
        exhibits += size_exhibits(table if is_searched(table) else scored, metric)
    # A search's own pairs of runs say more of a setting than the best score at each of its values does.
    exhibits += [] if section.methods else setting_exhibits(table, metric)
    exhibits += [*evidence, *class_exhibits(table, comparison.ranking)]
    exhibits += _transfer_exhibits(table)
    exhibits += [] if is_searched(table) else _design_exhibits(scored, metric)
    if overlay and metric.kind == "accuracy":
        exhibits += _overlays(exhibits)
    if unit != NO_COST:
        caption = f"{metric.name} of each family's best run within each budget, with 90% intervals."
        exhibits.append(Exhibit("winners", "Who wins at each budget", caption, _winners(by_subset[None])))
    caption = f"Each family's best model, chosen on {metric.chosen_on}: mean and standard deviation over seeds."
    exhibits.append(Exhibit("best-models", "Best models", caption, _best_models(table, metric)))
    section.exhibits = [exhibit for exhibit in exhibits if len(exhibit.rows)]
    return section


def paper_table2() -> pd.DataFrame:
    """Return the paper's Table 2, a model to a column."""
    rows = published("table2_sota")
    model = rows["model"] + ", " + rows["pretrain_dataset"].map(DATA_NAMES).fillna("ImageNet and unlabelled JFT-300M")
    spread = rows["std"].map(" ± {:.2f}".format, na_action="ignore").fillna("")
    cells = pd.DataFrame({"model": model, "Task": rows["eval_dataset"].map(metric_name)})
    cells["cell"] = rows["accuracy"].map("{:.2f}".format) + spread
    table = cells.pivot_table("cell", "Task", "model", aggfunc="first", sort=False)
    table.loc["TPUv3 core-days"] = rows.groupby(model)["tpuv3_core_days"].first().map("{:,}".format)
    return table.rename_axis(columns=None).reset_index()


def paper_section(share: float = 1.0) -> Section:
    table = paper_results()
    figure5 = "Published (Table 6). Transfer accuracy after pre-training on JFT-300M. Lines join each frontier."
    figure3 = "Published (Table 5). The figure in the paper also has a band of BiT models, which it does not tabulate."
    figure2 = "Published (Table 9). VTAB-1k by task group, for the three models that the paper tabulates."
    exhibits = [
        Exhibit("paper-figure2", "Figure 2: VTAB", figure2, points.paper_vtab_points(), figures.tasks_figure),
        Exhibit("paper-figure3", "Figure 3: data", figure3, points.paper_data_points(), figures.subset_figure),
        *(
            Exhibit(
                f"paper-figure5-{metric}", f"Figure 5: {metric_name(metric)}", figure5, rows, figures.compute_figure
            )
            for metric in ("imagenet", "average5")
            for rows in [points.compute_points(table, metric)]
        ),
        Exhibit("paper-table2", "Table 2", f"Published in {CITATION}. Accuracy (%).", paper_table2()),
    ]
    section = Section("The ViT paper", f"Redrawn from the numbers published in {CITATION}.", exhibits=exhibits)
    _answered(section, Table(table), Metric.of(Table(table), "imagenet"), "flops", share)
    return section

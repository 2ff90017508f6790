"""What a report says about a study, and about the paper."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from scaling.errors import counted
from scaling.families import family_name
from scaling.report import ablations, figures, points
from scaling.report.chart import interval_words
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
from scaling.report.views import Views, is_extra_fewshot, ranking_of, views_of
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

# The most models in the figure that gives each a line and a legend entry.
_MOST_LINES = 12
_TRANSFER_TITLES = {"vtab": "VTAB-1k", "finetune": "fine-tuning", "transfer-1k": "fine-tuning on 1,000 images"}


def _has_positive(table: Table, column: str) -> bool:
    return column in table and bool((table.rows[column] > 0).any())


def _has_sizes(table: Table) -> bool:
    varies = bool(varying(table.rows, ["model", "width", "depth", "model_args"]))
    return varies and _has_positive(table, "params") and not is_in_doubt(table, "params")


def _winners(comparisons: list[Comparison]) -> pd.DataFrame:
    rows = []
    for comparison in comparisons:
        write = score_format(comparison)
        row = {"Budget": with_unit(comparison.budget, ALL_COSTS[comparison.cost])}
        for standing in sorted(comparison.ranking, key=lambda standing: standing.family):
            cell = write(standing.value)
            if interval := interval_words(standing, write):
                cell += f" ({interval})"
            row[family_name(standing.family)] = cell
        row["Verdict"] = verdict(comparison)
        rows.append(row)
    return pd.DataFrame(rows)


def _mean_and_deviation(values: pd.Series) -> str:
    if values.empty:
        return ""
    if len(values) == 1:
        return f"{values.mean():.2f}"
    return f"{values.mean():.2f} ± {values.std():.2f}"


def _best_models(table: Table, metric: Metric) -> pd.DataFrame:
    """Return the counterpart of the paper's Table 2: every score of each family's best model."""
    scores = [column for column in table.rows if metric_kind(column) == "accuracy" and not column.startswith("val/")]
    scores = [column for column in scores if not column.startswith(OF_ONE_CLASS) and not is_extra_fewshot(column)]
    # Other people's ids need not be unique, so here rows go by their numbers.
    table = table.with_rows(table.rows.assign(run_id=range(len(table.rows))))
    columns = {}
    for best in find_candidates(table, metric).best("family").itertuples():
        runs = table.rows[table.rows["run_id"].astype(str).isin(best.run_ids.split("; "))]
        cells = {"Model": label_in_words(best.label), "Seeds": str(best.seeds)}
        for score in dict.fromkeys([metric.name, *scores]):
            values = pd.to_numeric(runs[score], errors="coerce").dropna()
            if metric_kind(score) == "accuracy":
                cells[f"{metric_name(score)} (%)"] = _mean_and_deviation(100 * values)
            else:
                cells[metric_name(score)] = _mean_and_deviation(values)
        for unit, cost in COSTS.items():
            if _has_positive(table.with_rows(runs), cost):
                cells[f"Cost in {unit}"] = with_unit(runs[cost].mean(), cost)
        columns[family_name(best.family)] = cells
    return pd.DataFrame(columns).rename_axis("Measure").reset_index()


def _best_lines(by_model: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    """Keep as many of each family's models as a legend can name: those on the most subsets, and the best of those."""
    higher_is_better = by_model.assign(value=metric.sign * by_model["value"])
    models = higher_is_better.groupby(["family", "label"])["value"].agg(subsets="size", best="max")
    models = models.sort_values(["subsets", "best"])
    if len(models) <= _MOST_LINES:
        return by_model
    kept = models.groupby("family").tail(max(1, _MOST_LINES // by_model["family"].nunique()))
    return by_model[by_model.set_index(["family", "label"]).index.isin(kept.index)]


def _figure4_metric(table: Table) -> str | None:
    """Return the column nearest to the paper's Figure 4, which has 5-shot accuracies after early stopping."""
    fewshot = [column for column in table.rows if column.startswith("fewshot/") and column.endswith("/5shot")]
    for column in [*fewshot, "val/best_accuracy"]:
        if column in table and table.rows[column].notna().all():
            return column
    return None


def _data_exhibits(table: Table, metric: Metric) -> Iterator[Exhibit]:
    rows = points.data_points(table, metric)
    caption = "Each family's best model on each subset, as in the paper's Figure 3."
    if "train_flops" in rows and rows["train_flops"].notna().any():
        caption += f" Runs of up to {with_unit(rows['train_flops'].max(), 'train_flops')}."
    yield Exhibit("data", "Against the amount of data", f"{caption} {SPREAD}", rows, figures.data_figure)

    column = _figure4_metric(table)
    if column:
        metric = Metric.of(table, column)
    rows = _best_lines(points.data_points(table, metric), metric)
    caption = (
        f"{metric_name(metric.name)} of each model on each subset, as in the paper's Figure 4. "
        f"If there are more than {_MOST_LINES} models, only each family's best are drawn."
    )
    yield Exhibit("subsets", "Against data, model by model", caption, rows, figures.subset_figure)


def _compute_exhibits(table: Table, metric: Metric, cost: str) -> Iterator[Exhibit]:
    by_cost = points.compute_points(table, metric, cost)
    caption = (
        f"As in the paper's Figure 5. Lines join each family's frontier, chosen on {metric.chosen_on}; faint points "
        f"are its other models. {SPREAD}"
    )
    title = "Against the cost of inference" if cost in INFERENCE_COSTS.values() else "Against compute"
    yield Exhibit("compute", title, caption, by_cost, partial(figures.compute_figure, cost=cost))
    if cost != "train_flops":
        return
    if _has_positive(table, "patch_size"):
        caption = f"Each model at the largest budget that all its patch sizes reach, if they share one. {SPREAD}"
        yield Exhibit("patch-size", "By patch size", caption, points.patch_points(table, metric), figures.patch_figure)
    if table.studies:
        caption = "The frontier's runs during training. A marker ends a run, and bands span the seeds."
        curves = points.curve_points(by_cost, points.frontier_histories(by_cost, table.studies))
        # Runs that were scored only at their ends have no curves.
        if curves["run_ids"].duplicated().any():
            yield Exhibit("learning-curves", "Learning curves", caption, curves, figures.curves_figure)


def _design_exhibits(table: Table, metric: Metric) -> Iterator[Exhibit]:
    caption = f"ViTs that saw equally many images, and differ from one shape in one way. {SPREAD}"
    rows = ablations.shape_points(table, metric)
    yield Exhibit("shape", "Depth, width or patch size", caption, rows, figures.shape_figure)
    caption = f"Each value at its best settings, on {metric.chosen_on}. {SPREAD}"
    for key in varying(table.rows, list(ablations.CHOICES)):
        name = ablations.CHOICES[key]
        rows = ablations.choice_points(table, key, metric)
        yield Exhibit(key, name, caption, rows, partial(figures.choice_figure, label=name))


def _transfer_exhibits(table: Table) -> Iterator[Exhibit]:
    caption = "Each family's best model in pre-training. Lines run from the lowest seed to the highest."
    for kind, columns in ablations.transfer_groups(table.rows).items():
        rows = ablations.transfer_points(table, kind)
        draw = figures.tasks_figure
        if kind != "vtab":
            starred = any(name.endswith("*") for name in columns.values())
            draw = partial(draw, label="Task (* is synthetic)" if starred else "Task (by name)")
        elif len(rows):
            rows = pd.concat([rows, points.paper_vtab_points()])
        if kind == "fewshot":
            shots = next(iter(columns)).split("/")[-1].removesuffix("shot")
            title = f"{shots}-shot probe"
        else:
            title = _TRANSFER_TITLES[kind]
        yield Exhibit(kind, f"Transfer: {title}", caption, rows, draw)


def _overlays(exhibits: list[Exhibit]) -> list[Exhibit]:
    caption = (
        "Filled points were measured here, and hollow ones are published. They differ in data and in task: compare "
        "their shapes, not their heights."
    )
    overlays = []
    for exhibit in exhibits:
        if exhibit.name == "data":
            paper_points = points.paper_data_points()
        elif exhibit.name == "compute" and "train_flops" in exhibit.rows:
            paper_points = points.compute_points(paper_results())
        else:
            continue
        rows = pd.concat([exhibit.rows, paper_points])
        title = f"{exhibit.title}, with the paper"
        overlays.append(Exhibit(f"overlay-{exhibit.name}", title, caption, rows, exhibit.draw))
    return overlays


def _add_answer(section: Section, table: Table, metric: Metric, unit: str, share: float) -> tuple[Comparison, Views]:
    """Fill in a section's ranking, its sentences and its interactive chart, and return what they are made from."""
    comparison = compare_families(table, metric.name, cost=unit, maximize=metric.sign > 0)
    runs = RunIndex(table)
    views = views_of(table, metric, comparison, runs, share)
    # The text leaves out the exponents, which get tables, and the verdict and warnings, which the ranking shows.
    parts = comparison_sections(replace(comparison, growth=None))
    first_heading = next(iter(parts))
    section.opening = {first_heading: ranking_of(comparison, runs)}
    section.answers = {heading: lines for heading, lines in parts.items() if heading not in (first_heading, "Warnings")}
    if "Crossings" in section.answers:
        section.answers["Crossings"].extend(
            str(caution) for caution in comparison.cautions if caution.kind == "shorter crossings"
        )
    section.explorer = explorer_of(table, views, runs, metric)
    return comparison, views


def _search_exhibits(section: Section, table: Table) -> list[Exhibit]:
    """Return what `ask` spent on these runs and the evidence that it kept, and give the section its methods."""
    exhibits = []
    for study in map(Path, table.studies):
        answer = read_answer(study)
        if not answer or not answer.families:
            continue
        ranking = answer.answers[-1].ranking
        is_about_these_runs = ranking and set(ranking[0].run_ids) <= set(table.rows["run_id"])
        if is_about_these_runs:
            exhibits = [spend_exhibit([family.model_dump() for family in answer.families])]
            # Answers stored by earlier releases have no evidence.
            with suppress(ValueError):
                evidence = Evidence.model_validate_json((study / ANSWER).read_bytes())
                exhibits += evidence_exhibits(evidence)
                section.methods = evidence.methods
    return exhibits


def study_section(
    title: str,
    table: Table,
    wanted_metric: str | None,
    *,
    overlay: bool,
    maximize: bool | None = None,
    cost: str | None = None,
    share: float = 1.0,
) -> Section:
    """Describe runs with the same data, stage and resolution.

    `overlay` adds figures that have the paper's points too. `share` is as in `views_of`.
    """
    if not wanted_metric:
        wanted_metric = next((comparison.metric for comparison in verdicts_of_ask(table)), None)
    metric = Metric.of(table, wanted_metric, maximize)
    unit = cost_named(cost) if cost else default_cost(table) or NO_COST
    section = Section(title, f"{counted(len(table.rows), 'run')}.")
    comparison, views = _add_answer(section, table, metric, unit, share)
    # The subset None stands for the most data.
    by_subset = {
        subset: rankings
        for (view_metric, view_unit, subset), rankings in views.comparisons.items()
        if (view_metric, view_unit) == (metric.name, unit)
    }
    # Only runs with this score decide which figures can be drawn. A search's tuning runs have no test score.
    scored = table.keeping(table.numbers(metric.name).notna())

    exhibits: list[Exhibit] = []
    if unit != NO_COST:
        # The winner map has a row for each subset, or failing those, one for the most data.
        on_subsets: dict[int | None, list[Comparison]] = {
            subset: rankings for subset, rankings in by_subset.items() if subset
        }
        families = len(comparison.ranking) + len(comparison.unscored)
        exhibits.append(winner_exhibit(on_subsets or by_subset, families))
        exhibits += _compute_exhibits(scored, metric, ALL_COSTS[unit])
    if _has_positive(scored, "subset_size") and varying(scored.rows, ["subset_size"]):
        # They go right after the winner map and the figure against compute.
        exhibits[2:2] = _data_exhibits(scored, metric)
    if unit in COSTS:
        exhibits.append(law_exhibit(table, metric, COSTS[unit]))
    exhibits += exponent_exhibits(comparison)
    evidence = _search_exhibits(section, table)
    if unit == "flops" and _has_sizes(table):
        exhibits += size_exhibits(table if is_searched(table) else scored, metric)
    # Only a search that kept its evidence has methods. Its paired runs show a setting's effect better than these would.
    has_paired_runs = bool(section.methods)
    if not has_paired_runs:
        exhibits += setting_exhibits(table, metric)
    exhibits += evidence
    exhibits += class_exhibits(table, comparison.ranking)
    exhibits += _transfer_exhibits(table)
    if not is_searched(table):
        exhibits += _design_exhibits(scored, metric)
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
    ]
    for metric in ("imagenet", "average5"):
        title = f"Figure 5: {metric_name(metric)}"
        rows = points.compute_points(table, metric)
        exhibits.append(Exhibit(f"paper-figure5-{metric}", title, figure5, rows, figures.compute_figure))
    exhibits.append(Exhibit("paper-table2", "Table 2", f"Published in {CITATION}. Accuracy (%).", paper_table2()))
    section = Section("The ViT paper", f"Redrawn from the numbers published in {CITATION}.", exhibits=exhibits)
    _add_answer(section, Table(table), Metric.of(Table(table), "imagenet"), "flops", share)
    return section

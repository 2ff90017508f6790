import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from simulated import FAMILIES, accuracy, grid, study

import scaling
from scaling.report.sections import paper_section, study_section
from scaling.report.study_points import EXTRAPOLATED_BY
from scaling.tables.read import as_table

HOSTILE = r"_<script>$\frac$ 50% & |x|"


@pytest.fixture(scope="module")
def table():
    base = study(np.random.default_rng(0), {"vit": {}, "resnet": {"cost_factor": 2}}, budgets=[1e15, 4e15, 2e16])
    parts = []
    for size, name in enumerate(["s", HOSTILE, "l"]):
        for subset in (10**7, 3 * 10**7, 10**8):
            for patch in (8, 16):
                part = base.assign(params=10**6 * 4**size, subset_size=subset, model=name + base["family"], data="toy")
                part[["val/accuracy", "test/accuracy"]] -= 0.02 * (size - 1) ** 2 + 3e5 / subset + patch / 2000
                part["patch_size"] = np.where(part["family"] == "vit", patch, np.nan)
                part["run_id"] += f"-{size}-{subset}-{patch}"
                # A ResNet has no patch size, so its runs go in once.
                parts.append(part if patch == 8 else part[part["family"] == "vit"])
    return pd.concat(parts, ignore_index=True)


@pytest.fixture(scope="module")
def report(table, tmp_path_factory):
    return scaling.write_report([table, "paper"], tmp_path_factory.mktemp("report")).parent


def test_every_figure_comes_as_png_pdf_and_csv_and_the_page_needs_no_other_file(report):
    names = {path.stem for path in report.glob("figures/*")}
    assert names == {
        *("compute", "data", "subsets", "patch-size", "overlay-compute", "overlay-data"),
        *("winner-map", "isoflop-panels", "best-size", "laws", "setting-patch-size"),
        *("paper-figure2", "paper-figure3", "paper-figure5-imagenet", "paper-figure5-average5"),
    }
    assert len(list(report.glob("figures/*"))) == 3 * len(names)
    pdf = (report / "figures/compute.pdf").read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 234 ", pdf)
    assert b"/Subtype /Image" not in pdf
    assert all(f"figures/{name}**" in (report / "captions.md").read_text() for name in names)
    page = re.sub(r"<script.*?</script>", "", (report / "index.html").read_text(), flags=re.S)
    assert [source[:22] for source in re.findall(r'src="([^"]*)', page)] == ["data:image/png;base64,"] * len(names)
    assert all((report / link).exists() for link in re.findall(r'<a href="([^"]*)', page))


def test_each_point_is_the_mean_of_the_runs_that_it_names(report, table):
    scores = table.set_index("run_id")["test/accuracy"]
    for name in ("compute", "data", "patch-size", "isoflop-panels"):
        points = pd.read_csv(report / f"figures/{name}.csv")
        if name == "isoflop-panels":
            points = points[points["kind"] == "measured"]
        assert len(points)
        for point in points.itertuples():
            runs = scores[point.run_ids.split("; ")]
            assert (point.value, point.lowest, point.seeds) == pytest.approx((runs.mean(), runs.min(), 3))


def test_names_stay_text_everywhere(report):
    assert "_<script>" not in (report / "index.html").read_text()
    assert (
        r"\_\textless{}script\textgreater{}\$\textbackslash{}frac\$ 50\% \&"
        in (report / "tables/best-models.tex").read_text()
    )
    assert r"\_\<script\>\$\\frac\$ 50% \& \|x\|" in (report / "tables/best-models.md").read_text()


def assert_legible(figure, name):
    figure.draw_without_rendering()
    texts = [*figure.legends[0].texts, *figure.texts]
    for axes in figure.axes:
        texts += [axes.title, axes._left_title, axes.xaxis.label, axes.yaxis.label, *axes.texts]
        for side, labels, limits in (
            (0, axes.get_xticklabels(), axes.get_xlim()),
            (1, axes.get_yticklabels(), axes.get_ylim()),
        ):
            texts += [label for label in labels if min(limits) <= label.get_position()[side] <= max(limits)]
        assert any(label.get_text() for label in axes.get_xticklabels() if label in texts), name
    texts = [text for text in texts if text.get_text() and text.get_visible()]
    boxes = [text.get_window_extent() for text in texts]
    assert (figure.get_figwidth() in (3.25, 6.75), min(text.get_fontsize() for text in texts)) == (True, 7), name
    for place, box in enumerate(boxes):
        assert all(figure.bbox.contains(*corner) for corner in box.corners()), (name, texts[place])
        assert not box.count_overlaps(boxes[:place]), (name, texts[place])


def test_no_text_is_clipped_or_overlaps_and_axes_carry_units(table):
    exhibits = [*study_section("", as_table(table), None, overlay=True, share=0).exhibits, *paper_section(0).exhibits]
    for exhibit in (exhibit for exhibit in exhibits if exhibit.draw):
        figure = exhibit.draw(exhibit.rows)
        assert_legible(figure, exhibit.name)
        assert figure.axes[-1].get_xlabel().endswith(")")
        assert (figure.get_supylabel() or figure.axes[0].get_ylabel()).endswith(")")
        marked = any("ublished" in text.get_text() for text in figure.findobj(Text))
        assert marked == exhibit.name.startswith(("paper", "overlay"))


@pytest.mark.parametrize("count", [1, 5, 8])
def test_the_panels_are_legible_from_one_family_to_eight(count):
    runs = grid(FAMILIES[-count:], subsets=(3000, 300_000))
    sizes = scaling.best_size_points(runs)
    figures = {
        "rates": scaling.setting_figure(scaling.setting_points(runs)),
        "laws": scaling.law_figure(scaling.law_points(runs)),
        "panels": scaling.isoflop_panels_figure(sizes),
        "sizes": scaling.best_size_figure(sizes),
    }
    if count > 1:
        figures["map"] = scaling.winner_figure(scaling.winner_points(runs))
    for name, figure in figures.items():
        assert_legible(figure, name)


def test_the_studys_points_recover_what_was_simulated():
    runs = grid(FAMILIES[:3], seeds=3)
    best = scaling.setting_points(runs).query("best").groupby("family")[["setting_value", "at_edge"]].first()
    assert best.to_dict("split")["data"] == [[1e-2, True], [3e-3, False], [1e-3, False]]
    assert not scaling.setting_points(runs, "weight_decay").query("setting_value == 0")["at_edge"].any()
    optima = scaling.best_size_points(runs).query("status == 'inside'")
    assert np.log10(optima["budget_flops"] / 3e14).tolist() == pytest.approx(
        np.log(optima["params"] / 1e6) / np.log(3), abs=0.2
    )
    cells = scaling.winner_points(runs)
    assert (len(cells), cells["winner"].nunique() > 1, cells["winner"].isna().any()) == (15, True, True)
    for cell in cells[::2].itertuples():
        comparison = scaling.compare_families(runs, budget=cell.budget, where={"subset_size": cell.subset_size})
        assert (cell.verdict, cell.leader, cell.lead) == (
            comparison.verdict,
            comparison.ranking[0].family,
            comparison.margin.value,
        )
    law = scaling.law_points(study(np.random.default_rng(0), {"vit": {}})).query("kind == 'extrapolated'")
    assert law["train_flops"].max() / law["train_flops"].min() == pytest.approx(EXTRAPOLATED_BY)
    assert accuracy(law["train_flops"]).between(law["lowest"], law["highest"]).all()


def test_a_rate_search_without_costs_or_families_gets_its_figure(tmp_path):
    scaling.write_report(pd.DataFrame({"lr": [1e-4, 1e-3, 1e-2], "val_acc": [0.5, 0.7, 0.8]}), tmp_path)
    assert pd.read_csv(tmp_path / "figures/rates.csv")["at_edge"].tolist() == [False, False, True]


def test_published_points_are_hollow_and_a_family_keeps_its_colour(table):
    both = pd.concat([scaling.compute_points(table), scaling.compute_points(scaling.read_table("paper"))])
    legend = scaling.compute_figure(both).legends[0]
    lines = {text.get_text(): line for text, line in zip(legend.texts, legend.legend_handles, strict=True)}
    ours, theirs = lines["ViT, measured: Test accuracy"], lines["ViT, published: ImageNet"]
    assert ours.get_color() == theirs.get_color() == ours.get_markerfacecolor() != theirs.get_markerfacecolor()


def test_the_papers_numbers_come_out_as_printed(report):
    vtab = scaling.paper_vtab_points().set_index(["label", "group"])["value"]
    assert vtab["ViT-H/14 (JFT-300M)", "All\n(19)"] == pytest.approx(0.7763, abs=5e-5)
    assert "| ImageNet | 88.55 ± 0.04 | 87.76 ± 0.03 |" in (report / "tables/paper-table2.md").read_text()


def test_data_sets_get_sections_of_their_own_and_a_repeated_table_counts_once(table, tmp_path):
    small = table[(table["subset_size"] == 10**8) & (table["params"] == 10**6)].assign(trunk_id="t")
    other = small.assign(data="../other", run_id=small["run_id"] + "b")
    scaling.write_report([small, small, other], tmp_path)
    assert {path.name for path in tmp_path.glob("figures/*compute.png")} == {"1-other-compute.png", "2-toy-compute.png"}
    assert len(pd.read_csv(tmp_path / "results.csv")) == 2 * len(small)
    with pytest.raises(scaling.InputError, match="overwrite its own input"):
        scaling.write_report(tmp_path / "results.csv", tmp_path)


def test_a_figure_with_nothing_to_show_says_so():
    with pytest.raises(scaling.InputError, match="nothing to draw"):
        scaling.isoflop_panels_figure(scaling.best_size_points(scaling.read_table("paper").query("family == 'vit'")))


def test_figures_that_only_unscored_runs_would_allow_are_left_out(table):
    searched = table.assign(**{"test/accuracy": table["test/accuracy"].where(table["family"] == "resnet")})
    names = {exhibit.name for exhibit in study_section("", as_table(searched), None, overlay=False).exhibits}
    assert "compute" in names
    assert "patch-size" not in names


@pytest.mark.parametrize(("metric", "best"), [("val/accuracy", range(2, 14)), ("val/loss", range(12))])
def test_of_too_many_models_the_best_are_drawn_against_data(metric, best):
    runs = pd.DataFrame(
        {"family": "vit", "model": f"m{number}", "subset_size": size, "train_flops": 1e12, metric: 0.5 + number / 100}
        for number in range(14)
        for size in (100, 1000)
    )
    exhibits = study_section("", as_table(runs), metric, overlay=False, share=0).exhibits
    (subsets,) = (exhibit for exhibit in exhibits if exhibit.name == "subsets")
    assert set(subsets.rows["label"]) == {f"m{number}" for number in best}

"""The page in headless Chromium, with no network."""

import base64
import html
import io
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, TINY, train_here
from pictures import encoded, picture, pixels_of, put
from simulated import FAMILIES, grid

import scaling
from scaling.sweep.settings import parse_overrides
from scaling.tables.cells import unguarded
from scaling.tables.read import as_table
from scaling.tables.where import select

HOSTILE = '=</script><img src=x onerror="alert(1)"><b>&amp;'
pytestmark = [pytest.mark.extras, pytest.mark.xdist_group("page")]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("there is no Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def opened(browser):
    """Open pages, and fail if one asks for anything, opens a dialog, or has an error."""
    problems = []

    def open_page(path, **options):
        page = browser.new_context(offline=True, **options).new_page()
        page.set_default_timeout(20_000)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.message))
        page.on("request", lambda asked: asked.url.partition("#")[0] != path.as_uri() and problems.append(asked.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    assert problems == []


@pytest.fixture(scope="module")
def runs():
    table = grid([*FAMILIES[:2], HOSTILE], subsets=(3000, 300_000)).query("weight_decay == 0 and lr < 0.01")
    return table.assign(budget=table["train_flops"].map("{:g} flops".format))


@pytest.fixture(scope="module")
def report(runs, tmp_path_factory):
    """The page alone, as it would be mailed."""
    page = scaling.write_report(runs, tmp_path_factory.mktemp("report"))
    return page.rename(tmp_path_factory.mktemp("mailed") / page.name)


def cells(page, table):
    return page.eval_on_selector_all(f"{table} tbody tr", "rows => rows.map(r => [...r.cells].map(c => c.textContent))")


def assert_ranked_as(page, selector, comparison):
    expected = [
        [f"{standing.value:.1%}", f"{standing.low:.1%} to {standing.high:.1%}", str(standing.seeds)]
        for standing in comparison.ranking
    ]
    assert [row[1:4] for row in cells(page, selector)] == expected
    assert comparison.summary().splitlines()[1].strip() in page.inner_text(f"{selector} .verdict")


def test_each_ranking_is_that_of_compare(opened, report, runs):
    page = opened(report)
    assert_ranked_as(page, ".opening", scaling.compare_families(runs))
    assert "edge of its grid" in next(row[4] for row in cells(page, ".opening") if row[0] == HOSTILE)
    page.select_option("[name=budget]", label="4e15 FLOPs")
    assert_ranked_as(page, ".at-budget", scaling.compare_families(runs, budget=4e15))
    page.select_option("[name=subset]", label="3k")
    assert_ranked_as(page, ".at-budget", scaling.compare_families(runs, budget=4e15, where="subset_size=3000"))
    page.select_option("[name=metric]", "val/accuracy")
    page.select_option("[name=cost]", "params")
    page.select_option("[name=budget]", label="3M parameters")
    assert_ranked_as(
        page, ".at-budget", scaling.compare_families(runs, "val/accuracy", "3M params", where="subset_size=3000")
    )
    assert "Model size" in page.text_content(".chart .xtitle")


def test_pointing_at_a_mark_names_it_and_a_family_can_be_hidden(opened, report, runs):
    page = opened(report)
    standing = next(row for row in scaling.compare_families(runs, budget=4e15).ranking if row.family == HOSTILE)
    mark = page.locator(".chart .trace").last.locator(".point").nth(1)
    mark.scroll_into_view_if_needed()
    mark.hover(force=True)
    shown = page.text_content(".hovertext")
    assert shown.startswith(f"{standing.model} at 4e15 FLOPs{standing.value:.1%}, 2 seeds")
    assert f"lr={standing.lr:g}" in shown
    assert f"{standing.low:.1%} to {standing.high:.1%}" in shown
    mark.click(force=True)
    page.wait_for_selector(".chosen h3")
    assert page.evaluate("document.querySelector('.chosen h3').getBoundingClientRect().top < innerHeight")
    assert page.evaluate("document.querySelector('.chart').data.at(-1).name") == "chosen"
    assert ", ".join(standing.run_ids) in page.inner_text(".chosen")
    page.get_by_label("ViT", exact=True).uncheck()
    assert page.locator(".chart .legendtext").all_text_contents() == ["ResNet", HOSTILE]
    assert "vit" not in {row[1] for row in cells(page, ".runs")}


# For each choice of the menus: the ranking's families and scores, and each line's height at the ranking's budget.
WALK = """() => {
  const control = (name) => document.querySelector(`[name=${name}]`);
  const values = (name) => [...control(name).options].map((option) => option.value);
  const choose = (name, value) => Object.assign(control(name), { value }).dispatchEvent(new Event("change"));
  const views = [];
  for (const metric of values("metric")) for (const cost of values("cost")) for (const subset of values("subset")) {
    Object.entries({ metric, cost, subset }).forEach(([name, value]) => choose(name, value));
    for (const budget of values("budget")) {
      choose("budget", budget);
      const lines = document.querySelector(".chart").data.filter((trace) => trace.mode === "lines+markers");
      const rows = [...document.querySelectorAll(".at-budget tbody tr")];
      views.push({
        title: document.querySelector(".at-budget h3").textContent,
        ranked: rows.map((row) => [0, 1].map((at) => row.cells[at].textContent)),
        drawn: lines.filter(({ x }) => x.includes(+budget)).map(({ name, x, y }) => [name, y[x.indexOf(+budget)]]),
      });
    }
  }
  return views;
}"""


def assert_the_chart_agrees_with_every_ranking(page):
    views = page.evaluate(WALK)
    for view in views:
        drawn = {html.unescape(name): height for name, height in view["drawn"]}
        heights = [drawn[name] for name, _ in view["ranked"]]
        assert len(heights) == len(drawn) > 0, view
        shown = [float(score.strip("%")) for _, score in view["ranked"]]
        assert heights == pytest.approx(shown, abs=0.0501), view
        is_accuracy = "%" in view["ranked"][0][1]
        assert heights == sorted(heights, reverse=is_accuracy), view
    return views


def test_in_every_view_the_chart_has_the_rankings_order_and_scores(opened, report):
    views = assert_the_chart_agrees_with_every_ranking(opened(report))
    assert len(views) > 30
    assert all("training images" in view["title"] for view in views)


@pytest.mark.long
def test_so_it_has_on_the_page_of_the_reference_study(opened, tmp_path):
    runs = ROOT / "analysis/reference/runs.csv"
    page = opened(scaling.write_report(runs, tmp_path, where="study=cifar10-study,again-study"))
    assert len(assert_the_chart_agrees_with_every_ranking(page)) > 100


def test_a_family_that_is_switched_off_does_not_win(opened, report):
    page = opened(report)
    first, second, _ = (row[0] for row in cells(page, ".at-budget"))
    page.get_by_label(first, exact=True).uncheck()
    assert first not in page.inner_text(".at-budget .verdict")
    assert f"Of those shown, {second}" in page.inner_text(".at-budget .verdict")


def test_the_view_survives_back_and_can_be_shared(opened, report):
    page = opened(report)
    default = cells(page, ".at-budget")
    page.select_option("[name=subset]", label="3k")
    page.select_option("[name=budget]", label="4e15 FLOPs")
    page.get_by_label("ViT", exact=True).uncheck()
    chosen = cells(page, ".at-budget")
    address = page.url
    assert chosen != default
    page.goto("about:blank")
    page.go_back()
    assert cells(page, ".at-budget") == chosen
    assert page.locator("[name=budget] option:checked").text_content() == "4e15 FLOPs"
    elsewhere = opened(report)
    elsewhere.goto(address)
    elsewhere.reload()
    assert cells(elsewhere, ".at-budget") == chosen


def test_another_metric_keeps_the_budget_and_another_subset_drops_the_chosen_mark(opened, report):
    page = opened(report)
    page.select_option("[name=budget]", label="4e15 FLOPs")
    page.select_option("[name=metric]", "val/accuracy")
    assert "4e15 FLOPs" in page.inner_text(".at-budget h3")
    page.select_option("[name=mark]", index=1)
    assert page.is_visible(".chosen")
    page.select_option("[name=subset]", label="3k")
    assert not page.is_visible(".chosen")


def test_a_filter_means_what_where_means(opened, report, runs):
    page = opened(report)
    table = as_table(runs)
    for condition in (
        *("budget=4e15", "budget>=5e15", "subset_size=3k", "test/accuracy>80%", "family=vit,resnet"),
        *("family!=ViT", "lr<=1e-3", "params>3M", "Seed=1"),
    ):
        page.fill("[name=filter]", condition)
        count = len(select(table, condition).rows)
        assert 0 < count < len(runs)
        assert page.inner_text(".count") == f"{count} of {len(runs)} runs", condition
    page.fill("[name=filter]", "colour=red")
    assert "no column colour" in page.inner_text(".problem")
    page.fill("[name=filter]", "seed=0 lr=0.001 params=1M")
    page.get_by_role("button", name="budget", exact=True).click()
    column = page.locator(".runs th").all_text_contents().index("budget")
    budgets = [float(row[column].split()[0]) for row in cells(page, ".runs")]
    assert budgets == sorted(budgets, reverse=True) != sorted(budgets)


def test_sent_alone_every_link_holds_its_file(opened, report, runs):
    page = opened(report)
    links = dict(page.eval_on_selector_all("a", "links => links.map(a => [a.download, a.getAttribute('href')])"))
    assert len(links) > 10
    assert all(address.startswith("data:") for address in links.values())
    assert len(pd.read_csv(io.BytesIO(base64.b64decode(links["results.csv"].partition(",")[2])))) == len(runs)


def test_the_page_follows_a_dark_scheme(opened, report):
    page = opened(report, color_scheme="dark")
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, re.findall(r"\d+", paper)[:3])) < 60
    assert page.evaluate("document.querySelector('.chart .main-svg').style.backgroundColor") == paper


def test_the_table_filters_sorts_and_downloads_by_keyboard(opened, report, runs):
    page = opened(report, viewport={"width": 360, "height": 700})
    page.locator("[name=filter]").focus()
    page.keyboard.type("script lr > 0.0005 seed=1")
    page.get_by_role("button", name="test/accuracy").press("Enter")
    wanted = runs.query("family == @HOSTILE and lr > 0.0005 and seed == 1").sort_values(
        "test/accuracy", ascending=False
    )
    assert [row[0] for row in cells(page, ".runs")] == wanted["run_id"].tolist()
    with page.expect_download() as download:
        page.locator("[name=download]").press("Enter")
    saved = pd.read_csv(io.StringIO(download.value.path().read_text()))
    assert set(saved["family"]) == {f"'{HOSTILE}"} != set(saved["family"].map(unguarded))
    assert saved["test/accuracy"].tolist() == pytest.approx(wanted["test/accuracy"].tolist(), rel=1e-12)
    page.locator("[name=mark]").press("ArrowDown")
    assert page.inner_text(".chosen h3").startswith("vit-")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_without_scripts_and_in_print_the_figures_stand_in(opened, report, runs):
    printed = opened(report)
    printed.emulate_media(media="print")
    for page in (printed, opened(report, java_script_enabled=False)):
        assert not page.is_visible(".explorer")
        assert page.is_visible("img[alt='Who wins where']")
        assert f"{scaling.compare_families(runs).ranking[0].value:.1%}" in page.inner_text(".opening")


def test_a_studys_mark_has_its_curves_its_confusions_and_a_command_that_repeats_it(opened, tmp_path):
    for at in range(60):
        # The first two classes look alike.
        put(tmp_path / f"my data/{'abc'[at % 3]}/{at}.png", encoded(picture(0 if at % 3 == 1 else at % 3, at)))
    settings = TINY | {"data": str(tmp_path / "my data"), "budget": "30 steps", "model": "BiT-nano", "stem_stride": 4}
    run = scaling.plan_run(settings | {"optimizer_args": {"eps": 1e-6}})
    train_here(tmp_path / "study", run)
    page = opened(scaling.write_report(tmp_path / "study", tmp_path / "report"))
    page.get_by_role("button", name=run.id).click()
    assignments = shlex.split(page.inner_text(".chosen pre"))[5::2]
    assert scaling.plan_run(parse_overrides(assignments)).id == run.id
    history = scaling.study_histories(tmp_path / "study")
    drawn = page.evaluate("document.querySelector('.curve').data[0]")
    assert (drawn["x"], drawn["y"]) == (history["step"].tolist(), pytest.approx(history["train/loss"], rel=1e-3))

    trained = scaling.load_trained(tmp_path / "study" / run.id)
    test = scaling.open_source(settings["data"]).test
    predictions = trained.network()(pixels_of(test) / 127.5 - 1).argmax(dim=1).numpy()
    wrong = [
        ("abc"[label], "abc"[predicted])
        for label, predicted in zip(test.labels(np.arange(6))[:, 0], predictions, strict=True)
        if label != predicted
    ]
    mistakes = pd.read_csv(tmp_path / "report/tables/confusions.csv").set_index(["True class", "Taken for"])
    assert mistakes["Images"].to_dict() == {pair: wrong.count(pair) for pair in wrong}

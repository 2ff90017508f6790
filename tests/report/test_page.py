"""The page in headless Chromium, with no network."""

import io
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, train_here
from pictures import encoded, picture, pixels_of, put
from simulated import FAMILIES, grid

import scaling
from scaling.sweep.file import parse_overrides
from scaling.tables.cells import unguarded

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
        page.on("request", lambda asked: asked.url != path.as_uri() and problems.append(asked.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    assert problems == []


@pytest.fixture(scope="module")
def runs():
    return grid([*FAMILIES[:2], HOSTILE], subsets=(3000, 300_000)).query("weight_decay == 0 and lr < 0.01")


@pytest.fixture(scope="module")
def report(runs, tmp_path_factory):
    """The page alone, as it would be mailed."""
    page = scaling.write_report(runs, tmp_path_factory.mktemp("report"))
    return page.rename(tmp_path_factory.mktemp("mailed") / page.name)


def cells(page, table):
    return page.eval_on_selector_all(f"{table} tbody tr", "rows => rows.map(r => [...r.cells].map(c => c.textContent))")


def assert_ranked_as(page, place, found):
    expected = [[f"{each.value:.1%}", f"{each.low:.1%} to {each.high:.1%}", str(each.seeds)] for each in found.ranking]
    assert [row[1:4] for row in cells(page, place)] == expected
    assert found.summary().splitlines()[1].strip() in page.inner_text(f"{place} .verdict")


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
    standing = next(each for each in scaling.compare_families(runs, budget=4e15).ranking if each.family == HOSTILE)
    mark = page.locator(".chart .trace").last.locator(".point").nth(1)
    mark.scroll_into_view_if_needed()
    mark.hover(force=True)
    shown = page.text_content(".hovertext")
    assert shown.startswith(f"{standing.model} at 4e15 FLOPs{standing.model_value:.1%}, 2 seeds")
    assert f"lr={standing.lr:g}" in shown
    assert f"{standing.low:.1%} to {standing.high:.1%}" in shown
    mark.click(force=True)
    page.wait_for_selector(".chosen h3")
    assert ", ".join(standing.run_ids) in page.inner_text(".chosen")
    page.get_by_label("ViT", exact=True).uncheck()
    assert page.locator(".chart .legendtext").all_text_contents() == ["ResNet", HOSTILE]
    assert "vit" not in {row[1] for row in cells(page, ".runs")}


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
    train_here(tmp_path / "study", run := scaling.plan_run(settings | {"optimizer_args": {"eps": 1e-6}}))
    page = opened(scaling.write_report(tmp_path / "study", tmp_path / "report"))
    page.get_by_role("button", name=run.id).click()
    assignments = shlex.split(page.inner_text(".chosen pre"))[5::2]
    assert scaling.plan_run(parse_overrides(assignments)).id == run.id
    history = scaling.study_histories(tmp_path / "study")
    drawn = page.evaluate("document.querySelector('.curve').data[0]")
    assert (drawn["x"], drawn["y"]) == (history["step"].tolist(), pytest.approx(history["train/loss"], rel=1e-3))

    trained, test = scaling.load_trained(tmp_path / "study" / run.id), scaling.open_source(settings["data"]).test
    given = trained.network()(pixels_of(test) / 127.5 - 1).argmax(dim=1).numpy()
    wrong = [
        ("abc"[true], "abc"[own])
        for true, own in zip(test.labels(np.arange(6))[:, 0], given, strict=True)
        if true != own
    ]
    mistakes = pd.read_csv(tmp_path / "report/tables/confusions.csv").set_index(["True class", "Taken for"])
    assert mistakes["Images"].to_dict() == {pair: wrong.count(pair) for pair in wrong}

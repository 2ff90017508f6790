"""Each script of `make benchmarks`, and any other that the manual names, still runs. No time is judged here."""

import re

import pytest
from helpers import BIN, ROOT, start
from manual import PAGES
from targets import is_clear_miss

SMALL = {
    "careful_user": "digits --minutes 0.7 --out studies/careful-user-test",
    "data": "--rows 1000",
    "exponents": "--studies 2",
    "grouping": "10000",
    "intervals": "lead --studies 40",
    "large_study": "--runs 75",
    "loading": "--rounds 1",
    "objectives": "--share 0.01",
    "overhead": "--largest 8e9 --rounds 1",
    "pool": "--runs 20",
    "recipes": "digits ablation --families vit --budgets 1e8 --seeds 1 --out studies/recipes-test",
    "search": "--questions 3 --spends 6",
    "soak": "--kills 1 --kind trunks",
    "step": "ViT-nano --rounds 1 --steps 4",
    "tuning": "digits ask tpe --families vit --budget 1e8 --spend 2 --seeds 1 --out studies/tuning-test",
    "study": "--json --smallest 4e8 --seeds 1",
}
NEED_DOWNLOADS = {"chooser", "pretrained"}


def test_every_script_that_is_named_has_a_small_size():
    texts = (path.read_text() for path in (*PAGES, ROOT / "Makefile"))
    assert {
        name for text in texts for name in re.findall(r"python benchmarks/(\w+)\.py", text)
    } - NEED_DOWNLOADS == SMALL.keys()


@pytest.mark.parametrize(
    ("count", "trials", "target", "cases", "is_clear"),
    [
        (54, 1000, (0, 0.05), 1, False),
        (66, 1000, (0, 0.05), 1, True),
        (66, 1000, (0, 0.05), 25, False),
        (72, 1000, (0, 0.05), 25, True),
        (0, 1000, (0, 0.05), 1, False),
        (2, 3, (0, 0.05), 4, True),
        (33, 40, (0.86, 0.97), 3, False),
        (25, 40, (0.86, 0.97), 3, True),
        (1000, 1000, (0.86, 0.97), 25, True),
    ],
)
def test_a_miss_is_clear_only_beyond_the_simulations_noise(count, trials, target, cases, is_clear):
    assert is_clear_miss(count, trials, target, cases) == is_clear


@pytest.mark.long
@pytest.mark.parametrize("name", SMALL)
def test_a_benchmark_runs_at_a_small_size(name):
    process = start(f"benchmarks/{name}.py", *SMALL[name].split(), program=BIN / "python", cwd=ROOT)
    printed, errors = process.communicate(timeout=900)
    assert "Traceback" not in errors, errors
    assert process.returncode == 0, printed + errors
    assert re.search(r"\d", printed)

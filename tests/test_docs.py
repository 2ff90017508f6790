"""Every command in the README and the manual is run, or is marked as needing hardware."""

import os
import re
import shutil

import pytest
import typer
from helpers import BIN, ROOT, TINY, command, finish, start
from manual import PAGES, blocks, examples, files, pattern_of, smaller, without_comment, words_of
from pictures import write_folders, write_imagenet

import scaling
from scaling.cli import app

EXAMPLES = [example for page in PAGES for example in examples(page)]
REPEATABLE = [example for example in EXAMPLES if example.is_repeatable]
TRAINING = [each for each in EXAMPLES if each.line.startswith("scaling") and not each.is_repeatable]
# These download a model, or take minutes.
LONG_PAGES = {"README", "ask", "using-a-model", "transfer", "inspection", "python", "paper"}
# What runs each target of make, where it is not the tests themselves.
TARGETS = {
    "demo": "tests/workflows/test_fresh_install.py",
    "test": "tests/workflows/test_fresh_install.py",
    "lint": ".ci/run",
    "figures": "tests/test_reference.py",
    "benchmarks": "tests/test_benchmarks.py",
}


@pytest.fixture
def workspace(tmp_path):
    """A folder with what the pages take their reader to have."""
    for name in ("photos", "new", "insects", "cifar10-jpeg"):
        write_folders(tmp_path / name)
    # One wrong label, so that even a perfect model makes a mistake.
    right, wrong, *_ = sorted(tmp_path.glob("photos/test/*"))
    min(right.iterdir()).rename(wrong / "misfiled.png")
    write_imagenet(tmp_path / "ilsvrc")
    (tmp_path / "analysis").symlink_to(ROOT / "analysis")
    return tmp_path


@pytest.fixture(scope="module")
def small_study(tmp_path_factory):
    sweep = TINY | {"model": ["ViT-nano", "BiT-nano"], "seed": [0, 1], "max_test_images": 100, "max_val_images": 100}
    scaling.run_sweeps(sweep, folder := tmp_path_factory.mktemp("small") / "study", quiet=True)
    return folder


def run(line, folder):
    program, *words = words_of(line)
    cluster = {"SLURM_CONF": os.environ.get("SCALING_TEST_SLURM")} if "--slurm" in words else {}
    downloads = {"HF_HUB_DISABLE_PROGRESS_BARS": "1"} if re.search("timm:|hf:|--pretrained", line) else {}
    return command(*words, program=program, cwd=folder, env=cluster | downloads).stdout


def without_numbers(line):
    return re.sub(r"\d[\d.,e]*[kM]?", "0", line).split()


@pytest.mark.parametrize("example", REPEATABLE, ids=lambda example: " ".join(example.line.split()[1:3]))
def test_a_command_that_trains_nothing_prints_what_is_shown(workspace, example):
    for name, text in files(example.page).items():
        (workspace / name).write_text(text)
    if "plan imagenet" in example.line:
        (workspace / "ilsvrc").rename(workspace / "imagenet")
    printed = run(example.line, workspace)
    assert printed
    assert re.fullmatch(pattern_of(example.shown), printed), printed


@pytest.mark.xdist_group("docs")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=pytest.mark.long if page.stem in LONG_PAGES else pytest.mark.slow)
        for page in dict.fromkeys(example.page for example in TRAINING)
    ],
)
def test_a_pages_other_commands_run_in_turn_at_a_small_size(workspace, small_study, page):
    for name in ("demo", "cluster"):
        shutil.copytree(small_study, workspace / "studies" / name)
    for name, text in files(page).items():
        (workspace / name).write_text(smaller(text))
    for example in (example for example in TRAINING if example.page == page):
        typed, ids = without_comment(example.line), (path.name for path in small_study.glob("runs/*"))
        if example.needs_hardware and smaller(typed) == typed:
            continue
        if "--slurm" in typed and "--dry-run" not in typed and "SCALING_TEST_SLURM" not in os.environ:
            pytest.skip("SCALING_TEST_SLURM is not set")
        printed = run(re.sub(r"(?<=[ /])[0-9a-f]{6}\b", lambda _, ids=ids: next(ids), smaller(typed)), workspace)
        # The scores are another study's, so only the form of its first words can be the same.
        for first in example.shown[:1]:
            assert without_numbers(printed.splitlines()[0])[:4] == without_numbers(first)[:4], printed


@pytest.mark.long
def test_the_python_examples_run_in_turn(workspace):
    (workspace / "script.py").write_text(
        smaller("".join(text for _, text in blocks(ROOT / "docs/python.md", "python")))
    )
    printed = finish(start("script.py", program=BIN / "python", cwd=workspace)).stdout
    ((_, shown),) = blocks(ROOT / "docs/python.md", "text")
    assert without_numbers(printed.splitlines()[0]) == without_numbers(shown.splitlines()[0])
    assert len(scaling.read_table(workspace / "studies/mine")) == 18
    assert (workspace / "figures/compute.pdf").exists()


def test_no_command_is_left_out():
    for example in (each for each in EXAMPLES if each not in (*REPEATABLE, *TRAINING)):
        assert example.needs_hardware or re.match(r"make |python benchmarks/", example.line), example.line
    named = {target for page in PAGES for target in re.findall(r"(?:^|`|\$ )make ([\w-]+)", page.read_text(), re.M)}
    assert named - TARGETS.keys() == {"gpu-check", "test-floors", "test-slow"}
    for target in named:
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
    for target, runner in TARGETS.items():
        assert re.search(rf'make(", "| ){target}\b', (ROOT / runner).read_text()), target


def test_every_command_has_an_example_with_arguments_that_exist():
    used, main = set(), typer.main.get_command(app)
    for _, *arguments in (words_of(each.line) for each in EXAMPLES if each.line.startswith("scaling")):
        parser = main
        used.add(arguments[0])
        while hasattr(parser, "commands"):
            parser = parser.commands[arguments.pop(0)]
        parser.make_context("scaling", arguments)
    assert main.commands.keys() - used == {"demo"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_to_files_and_headings_that_exist(page):
    for target in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', page.read_text()):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target


def test_every_option_of_a_worker_is_documented():
    page = (ROOT / "docs/clusters.md").read_text()
    missing = [name for name in scaling.Resources.model_fields if f"`--{name.replace('_', '-')}`" not in page]
    assert missing == ["nodes"]

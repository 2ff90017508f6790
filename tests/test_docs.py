"""The commands in the README and the manual are real, and the quick ones print what the pages show."""

import re
import shlex

import pytest
import typer
from helpers import ROOT, command

from scaling import Resources
from scaling.cli import app

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples():
    """Yield the words of each command in a shell block, with the output that is shown under it."""
    for page in PAGES:
        for kind, block in re.findall(r"^```(sh|console)\n(.*?)^```", page.read_text(), re.M | re.S):
            block = block.replace("\\\n", "")
            for example in re.split(r"^\$ ", block, flags=re.M)[1:] if kind == "console" else block.splitlines():
                line, *output = example.splitlines()
                yield shlex.split(line, comments=True), output


def is_quick(words):
    needs_files = any(word.startswith(("studies/", "photos", "theirs")) for word in words)
    return words[1] in ("plan", "compare", "fit", "report", "analysis/backtest.py") and not needs_files


QUICK = [pytest.param(words, output, id=" ".join(words[1:3])) for words, output in examples() if is_quick(words)]


def test_every_command_has_arguments_that_exist():
    found = [words for words, _ in examples()]
    assert len(found) > 20
    for program, *arguments in found:
        if program == "make":
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
        elif program == "python":
            assert (ROOT / arguments[0]).is_file()
        else:
            assert program == "scaling"
            parser = typer.main.get_command(app)
            while hasattr(parser, "commands"):
                parser = parser.commands[arguments.pop(0)]
            parser.make_context(program, arguments)


@pytest.mark.parametrize(("words", "shown"), QUICK)
def test_a_quick_command_prints_what_is_shown(tmp_path, words, shown):
    (tmp_path / "analysis").symlink_to(ROOT / "analysis")
    printed = command(*words[1:], program=words[0], cwd=tmp_path).stdout
    # A line of dots stands for any lines.
    pattern = "".join(r"(.*\n)*?" if line.strip() == "..." else re.escape(line) + "\n" for line in shown or ["..."])
    assert printed
    assert re.fullmatch(pattern, printed), printed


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
    assert [name for name in Resources.model_fields if f"`--{name.replace('_', '-')}`" not in page] == ["nodes"]

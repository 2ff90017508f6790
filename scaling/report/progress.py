"""The progress page of a running search. It has no figures, so it is cheap to write after each round."""

import time
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import jinja2

from scaling.study.files import replacing

Rows = Sequence[Mapping[str, str]]


def write_progress(out: Path, title: str, standing: str, tables: Mapping[str, Rows]) -> None:
    folder = files("scaling.report")
    template = jinja2.Template((folder / "progress.html").read_text(encoding="utf-8"), autoescape=True)
    style = (folder / "page.css").read_text(encoding="utf-8")
    page = template.render(
        title=title, standing=standing, tables=tables, style=style, now=time.strftime("%Y-%m-%d %H:%M:%S")
    )
    with replacing(out / "index.html") as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")

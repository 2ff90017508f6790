"""Writing a report: one self-contained page, and every figure and table as files of their own."""

import base64
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from scaling.errors import InputError
from scaling.report.canvas import COLUMN_INCHES, save_figure
from scaling.report.exhibit import Exhibit, Section
from scaling.report.sections import paper_section, study_section
from scaling.report.style import file_name
from scaling.study.files import read_json, replacing
from scaling.study.gallery import read_gallery
from scaling.tables.cells import Mark
from scaling.tables.export import latex_text, markdown_text, to_csv, to_latex, to_markdown
from scaling.tables.paper import paper_results
from scaling.tables.read import TableSource, as_table
from scaling.tables.roles import varying_conditions
from scaling.tables.standardise import one_name_for_each_data
from scaling.tables.table import Table
from scaling.tables.where import Where, select

MAX_SECTIONS = 12
_SCRIPTS = ("elements.js", "filter.js", "runs.js", "page.js")
_ROWS_ON_PAGE = 200
_MOST_EMBEDDED_BYTES = 2_000_000


def _joined(tables: list[Table]) -> Table:
    """Put tables together. A run that is in several of them, with the same id and trunk, counts once."""
    joined = pd.concat([table.rows for table in tables], keys=range(len(tables)))
    if "trunk_id" in joined:
        place = pd.Series(joined.index.get_level_values(0), index=joined.index)
        first = place.groupby([joined["run_id"], joined["trunk_id"]]).transform("min")
        joined = joined[~(place > first)]
    return replace(
        tables[0],
        rows=joined.reset_index(drop=True),
        notes=tuple(note for table in tables for note in table.notes),
        unfinished=pd.concat([table.unfinished for table in tables], ignore_index=True),
        studies=tuple(study for table in tables for study in table.studies),
    )


def _study_sections(
    table: Table, metric: str | None, maximize: bool | None, overlay: bool, cost: str | None
) -> dict[str, Section]:
    """Return a section for each data set, stage and resolution, under the prefix of its files' names."""
    if table.rows.empty:
        raise InputError(f"there are no finished runs to report on. {' '.join(table.notes)}".strip())
    if "family" not in table:
        table = table.with_rows(table.rows.assign(family=table.rows.get("model", "all runs")))
    table = table.with_rows(table.rows.assign(family=table.rows["family"].map(str, na_action="ignore")))
    conditions = varying_conditions(table)
    groups = [rows for _, rows in table.rows.groupby(conditions, dropna=False)] if conditions else [table.rows]
    if metric:
        groups = [rows for rows in groups if rows[table.column(metric)].notna().any()] or groups
    if len(groups) > MAX_SECTIONS:
        raise InputError(
            f"the runs fall into {len(groups)} groups by {', '.join(conditions)}, and a report holds {MAX_SECTIONS}. "
            "Choose some with --where."
        )
    sections = {}
    for number, rows in enumerate(groups, 1):
        named = list(dict.fromkeys(["data"] * ("data" in rows) + conditions))
        parts = [(column, rows[column].iloc[0]) for column in named]
        title = (
            ", ".join(str(value) if column == "data" else f"{column} {value}" for column, value in parts) or "Results"
        )
        title += " (synthetic)" * ("origin" not in named and "synthetic" in set(rows.get("origin", ())))
        prefix = f"{number}-{file_name(title)}-" if conditions else ""
        sections[prefix] = study_section(
            title, table.with_rows(rows), metric, overlay, maximize, cost, 1 / (len(groups) + overlay)
        )
    return sections


def _cell(value: Any) -> str:
    return "" if pd.isna(value) else f"{value:.4g}" if isinstance(value, float) else str(value)


def _write_exhibit(exhibit: Exhibit, name: str, out: Path) -> dict[str, Any]:
    """Write an exhibit's files, and return what the page shows of it."""
    stem = f"{'figures' if exhibit.draw else 'tables'}/{name}"
    texts, image, wide = {"csv": to_csv(exhibit.rows)}, None, False
    if exhibit.draw:
        save_figure(figure := exhibit.draw(exhibit.rows), out / stem)
        wide = figure.get_figwidth() > COLUMN_INCHES
        image = base64.b64encode((out / f"{stem}.png").read_bytes()).decode()
    else:
        texts |= {"md": to_markdown(exhibit.rows, exhibit.caption), "tex": to_latex(exhibit.rows, exhibit.caption)}
    (out / stem).parent.mkdir(exist_ok=True)
    for suffix, text in texts.items():
        (out / f"{stem}.{suffix}").write_text(text, encoding="utf-8")
    return _on_page(exhibit, out, stem, image, [*(["pdf"] if image else []), *texts]) | {"wide": wide}


def _download(out: Path, name: str) -> dict[str, str]:
    """Return a file as a link that holds it, since the page may be sent alone. A large one is only named."""
    path = out / name
    is_small = path.stat().st_size <= _MOST_EMBEDDED_BYTES
    address = f"data:application/octet-stream;base64,{base64.b64encode(path.read_bytes()).decode()}" if is_small else ""
    return {"path": name, "name": path.name, "kind": path.suffix[1:].upper(), "address": address}


def _on_page(exhibit: Exhibit, out: Path, stem: str, image: str | None, suffixes: list[str]) -> dict[str, Any]:
    return {
        **{"title": exhibit.title, "caption": exhibit.caption, "image": image, "stem": stem},
        "downloads": [_download(out, f"{stem}.{suffix}") for suffix in suffixes],
        "columns": list(exhibit.rows.columns),
        "rows": [list(map(_cell, row)) for row in exhibit.rows.head(_ROWS_ON_PAGE).itertuples(index=False)],
        "row_count": len(exhibit.rows),
        "wide": False,
    }


def _inside(studies: tuple[str, ...], out: Path) -> list[dict[str, Any]]:
    """Copy in the figures that `scaling inspect` and `scaling speed` left in the studies, since those need torch."""
    exhibits = []
    for number, study in enumerate(studies, 1):
        for listing in (Path(study) / "inspection/figures.json", Path(study) / "inference/figures.json"):
            for item in read_json(listing) or ():
                name = Path(item["name"]).name
                stem = f"figures/inside{number if len(studies) > 1 else ''}-{name}"
                for suffix in ("png", "pdf", "csv"):
                    shutil.copyfile(listing.with_name(f"{name}.{suffix}"), out / f"{stem}.{suffix}")
                exhibit = Exhibit(name, item["title"], item["caption"], pd.read_csv(out / f"{stem}.csv"))
                image = base64.b64encode((out / f"{stem}.png").read_bytes()).decode()
                exhibits.append(_on_page(exhibit, out, stem, image, ["pdf", "csv"]))
    return exhibits


def write_report(
    tables: TableSource | pd.DataFrame | Iterable[TableSource | pd.DataFrame],
    out: str | os.PathLike[str],
    *,
    metric: str | None = None,
    where: Where = None,
    columns: Mapping[str, str] | None = None,
    decimal: Mark | None = None,
    maximize: bool | None = None,
    roles: Mapping[str, str] | None = None,
    cost: str | None = None,
) -> Path:
    """Draw the figures of some results tables into the folder `out`, and return the path of its page.

    With `paper` among the tables, the report has the paper's figures, and the others' are overlaid on them. `cost` is
    as in `compare_families`.
    """
    given = [tables] if isinstance(tables, str | os.PathLike | pd.DataFrame) else list(tables)
    own = [table for table in given if not (isinstance(table, str) and table == "paper")]
    with_paper, results = len(own) < len(given), Table(paper_results())
    sections: list[tuple[str, Section]] = []
    if own:
        results = select(
            one_name_for_each_data(_joined([as_table(table, columns, decimal, roles) for table in own])), where
        )
        sections += _study_sections(results, metric, maximize, with_paper, cost).items()
    if with_paper:
        sections.append(("", paper_section(1 / (1 + len(sections)))))

    out = Path(out)
    if any(
        not isinstance(table, pd.DataFrame) and Path(table).resolve() == (out / "results.csv").resolve()
        for table in own
    ):
        raise InputError(f"the report would overwrite its own input, {out / 'results.csv'}. Choose another --out.")
    return write_page(sections, results, out, paper_last=with_paper)


def _write_methods(paragraph: str, stem: str, out: Path) -> list[dict[str, str]]:
    texts = {f"{stem}.md": markdown_text(paragraph), f"{stem}.tex": latex_text(paragraph)} if paragraph else {}
    for name, text in texts.items():
        (out / name).write_text(text + "\n", encoding="utf-8")
    return [_download(out, name) for name in texts]


def _text_of(package: str, name: str) -> str:
    return (files(package) / name).read_text(encoding="utf-8")


def _as_json(content: object) -> str:
    """Without a "<", no name can end the element that holds it."""
    return json.dumps(content, separators=(",", ":"), allow_nan=False, default=str).replace("<", "\\u003c")


def write_page(sections: list[tuple[str, Section]], results: Table, out: Path, paper_last: bool = False) -> Path:
    """Write some sections, each with the prefix of its files' names, and the table that they come from."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out} cannot hold a report: {error.strerror}. Choose another --out.") from None
    (out / "results.csv").write_text(to_csv(results), encoding="utf-8")
    shown: list[dict[str, Any]] = [
        vars(section)
        | {"explorer": section.explorer and _as_json(section.explorer)}
        | {"method_files": _write_methods(section.methods, f"{prefix}methods", out)}
        | {"exhibits": [_write_exhibit(item, prefix + item.name, out) for item in section.exhibits]}
        for prefix, section in sections
    ]
    if inside := _inside(results.studies, out):
        shown.insert(len(shown) - paper_last, vars(Section("Inside the models", "")) | {"exhibits": inside})
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(_text_of("scaling.report", "page.html"))
    scripts = [
        _text_of("plotly", "package_data/plotly.min.js"),
        "\n".join(_text_of("scaling.report", name) for name in _SCRIPTS),
    ]
    # Only these two may run, whatever else finds its way into the page.
    hashes = " ".join(f"'sha256-{base64.b64encode(hashlib.sha256(own.encode()).digest()).decode()}'" for own in scripts)
    style = _text_of("scaling.report", "page.css")
    galleries = list(filter(None, (read_gallery(Path(study)) for study in results.studies)))
    page = template.render(
        sections=shown,
        galleries=galleries,
        results=_download(out, "results.csv"),
        style=style,
        scripts=scripts,
        script_hashes=hashes,
    )
    # A browser may be watching it.
    with replacing(out / "index.html") as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
    figures = (exhibit for section in shown for exhibit in section["exhibits"] if exhibit["image"])
    captions = (
        f"**{each['stem']}**: {markdown_text(each['title'])}. {markdown_text(each['caption'])}\n" for each in figures
    )
    (out / "captions.md").write_text("\n".join(captions), encoding="utf-8")
    return out / "index.html"

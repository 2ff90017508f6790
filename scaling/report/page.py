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
from scaling.report.exhibit import Exhibit, Section, file_name
from scaling.report.sections import paper_section, study_section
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

# Each section has figures of its own to draw and embed.
_MOST_SECTIONS = 12
_SCRIPTS = ("elements.js", "filter.js", "runs.js", "page.js")
# These two keep the page small enough to send. The report's folder has every file whole.
_ROWS_ON_PAGE = 200
_MOST_EMBEDDED_BYTES = 2_000_000


def _joined(tables: list[Table]) -> Table:
    """Put tables together. A run that is in several of them, with the same id and trunk, counts once."""
    joined = pd.concat([table.rows for table in tables], keys=range(len(tables)))
    if "trunk_id" in joined:
        table_number = pd.Series(joined.index.get_level_values(0), index=joined.index)
        first_table = table_number.groupby([joined["run_id"], joined["trunk_id"]]).transform("min")
        # A row without ids has NaN there, and so is never a repeat.
        is_repeat = table_number > first_table
        joined = joined[~is_repeat]
    return replace(
        tables[0],
        rows=joined.reset_index(drop=True),
        notes=tuple(note for table in tables for note in table.notes),
        unfinished=pd.concat([table.unfinished for table in tables], ignore_index=True),
        studies=tuple(study for table in tables for study in table.studies),
    )


def _section_title(rows: pd.DataFrame, conditions: list[str]) -> str:
    parts = []
    if "data" in rows:
        parts.append(str(rows["data"].iloc[0]))
    parts += [f"{column} {rows[column].iloc[0]}" for column in conditions if column != "data"]
    title = ", ".join(parts) or "Results"
    if "origin" not in conditions and "synthetic" in set(rows.get("origin", ())):
        title += " (synthetic)"
    return title


def _study_sections(
    table: Table, metric: str | None, *, maximize: bool | None, overlay: bool, cost: str | None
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
    if len(groups) > _MOST_SECTIONS:
        raise InputError(
            f"the runs fall into {len(groups)} groups by {', '.join(conditions)}, "
            f"and a report holds {_MOST_SECTIONS}. Choose some with --where."
        )
    # With an overlay, the paper gets a section too.
    section_count = len(groups) + 1 if overlay else len(groups)
    sections = {}
    for number, rows in enumerate(groups, 1):
        title = _section_title(rows, conditions)
        prefix = f"{number}-{file_name(title)}-" if conditions else ""
        sections[prefix] = study_section(
            title, table.with_rows(rows), metric, overlay=overlay, maximize=maximize, cost=cost, share=1 / section_count
        )
    return sections


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _write_exhibit(exhibit: Exhibit, name: str, out: Path) -> dict[str, Any]:
    """Write an exhibit's files, and return what the page shows of it."""
    stem = f"figures/{name}" if exhibit.draw else f"tables/{name}"
    (out / stem).parent.mkdir(exist_ok=True)
    (out / f"{stem}.csv").write_text(to_csv(exhibit.rows), encoding="utf-8")
    if exhibit.draw:
        figure = exhibit.draw(exhibit.rows)
        save_figure(figure, out / stem)
        return _on_page(exhibit, out, stem, is_figure=True, wide=figure.get_figwidth() > COLUMN_INCHES)
    (out / f"{stem}.md").write_text(to_markdown(exhibit.rows, exhibit.caption), encoding="utf-8")
    (out / f"{stem}.tex").write_text(to_latex(exhibit.rows, exhibit.caption), encoding="utf-8")
    return _on_page(exhibit, out, stem, is_figure=False)


def _download(out: Path, name: str) -> dict[str, str]:
    """Return a download link that embeds a file, since the page may be sent alone. A large file is only named."""
    path = out / name
    is_small = path.stat().st_size <= _MOST_EMBEDDED_BYTES
    address = f"data:application/octet-stream;base64,{_base64(path.read_bytes())}" if is_small else ""
    return {"path": name, "name": path.name, "kind": path.suffix[1:].upper(), "address": address}


def _on_page(exhibit: Exhibit, out: Path, stem: str, *, is_figure: bool, wide: bool = False) -> dict[str, Any]:
    """Return what the template needs of an exhibit whose files are written."""
    suffixes = ["pdf", "csv"] if is_figure else ["csv", "md", "tex"]
    return {
        "title": exhibit.title,
        "caption": exhibit.caption,
        "stem": stem,
        "image": _base64((out / f"{stem}.png").read_bytes()) if is_figure else None,
        "downloads": [_download(out, f"{stem}.{suffix}") for suffix in suffixes],
        "columns": list(exhibit.rows.columns),
        "rows": [list(map(_cell, row)) for row in exhibit.rows.head(_ROWS_ON_PAGE).itertuples(index=False)],
        "row_count": len(exhibit.rows),
        "wide": wide,
    }


def _copy_inspection_figures(studies: tuple[str, ...], out: Path) -> list[dict[str, Any]]:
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
                exhibits.append(_on_page(exhibit, out, stem, is_figure=True))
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
    sources = [tables] if isinstance(tables, str | os.PathLike | pd.DataFrame) else list(tables)
    user_sources = [source for source in sources if not (isinstance(source, str) and source == "paper")]
    with_paper = len(user_sources) < len(sources)
    sections: list[tuple[str, Section]] = []
    if user_sources:
        joined = _joined([as_table(source, columns, decimal, roles) for source in user_sources])
        results = select(one_name_for_each_data(joined), where)
        sections += _study_sections(results, metric, maximize=maximize, overlay=with_paper, cost=cost).items()
    else:
        results = Table(paper_results())
    if with_paper:
        sections.append(("", paper_section(share=1 / (1 + len(sections)))))

    out = Path(out)
    input_paths = [Path(source).resolve() for source in user_sources if not isinstance(source, pd.DataFrame)]
    if (out / "results.csv").resolve() in input_paths:
        raise InputError(f"the report would overwrite its own input, {out / 'results.csv'}. Choose another --out.")
    return write_page(sections, results, out, paper_last=with_paper)


def _write_methods(paragraph: str, stem: str, out: Path) -> list[dict[str, str]]:
    if not paragraph:
        return []
    texts = {f"{stem}.md": markdown_text(paragraph), f"{stem}.tex": latex_text(paragraph)}
    for name, text in texts.items():
        (out / name).write_text(text + "\n", encoding="utf-8")
    return [_download(out, name) for name in texts]


def _text_of(package: str, name: str) -> str:
    return (files(package) / name).read_text(encoding="utf-8")


def _as_json(content: object) -> str:
    """Return JSON with every "<" escaped, so that no name in it can close the script element that holds it."""
    return json.dumps(content, separators=(",", ":"), allow_nan=False, default=str).replace("<", "\\u003c")


def _write_section(section: Section, prefix: str, out: Path) -> dict[str, Any]:
    """Write a section's files, and return what the page shows of it."""
    return vars(section) | {
        "explorer": _as_json(section.explorer) if section.explorer else None,
        "method_files": _write_methods(section.methods, f"{prefix}methods", out),
        "exhibits": [_write_exhibit(exhibit, prefix + exhibit.name, out) for exhibit in section.exhibits],
    }


def _render(sections: list[dict[str, Any]], studies: tuple[str, ...], out: Path) -> str:
    scripts = [
        _text_of("plotly", "package_data/plotly.min.js"),
        "\n".join(_text_of("scaling.report", name) for name in _SCRIPTS),
    ]
    # The page's content security policy lets only scripts with these two hashes run.
    hashes = [_base64(hashlib.sha256(script.encode()).digest()) for script in scripts]
    galleries = [read_gallery(Path(study)) for study in studies]
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(_text_of("scaling.report", "page.html")).render(
        sections=sections,
        galleries=[gallery for gallery in galleries if gallery],
        results=_download(out, "results.csv"),
        style=_text_of("scaling.report", "page.css"),
        scripts=scripts,
        script_hashes=" ".join(f"'sha256-{digest}'" for digest in hashes),
    )


def _captions(sections: list[dict[str, Any]]) -> str:
    return "\n".join(
        f"**{exhibit['stem']}**: {markdown_text(exhibit['title'])}. {markdown_text(exhibit['caption'])}\n"
        for section in sections
        for exhibit in section["exhibits"]
        if exhibit["image"]
    )


def write_page(sections: list[tuple[str, Section]], results: Table, out: Path, paper_last: bool = False) -> Path:
    """Write some sections, each with the prefix of its files' names, and the table that they come from."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{out} cannot hold a report: {error.strerror}. Choose another --out.") from None
    (out / "results.csv").write_text(to_csv(results), encoding="utf-8")
    page_sections = [_write_section(section, prefix, out) for prefix, section in sections]
    if inspected := _copy_inspection_figures(results.studies, out):
        position = -1 if paper_last else len(page_sections)
        page_sections.insert(position, vars(Section("Inside the models", "")) | {"exhibits": inspected})
    page = _render(page_sections, results.studies, out)
    # A browser may be reloading the page, and must not see half of it.
    with replacing(out / "index.html") as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")
    (out / "captions.md").write_text(_captions(page_sections), encoding="utf-8")
    return out / "index.html"

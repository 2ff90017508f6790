"""`scaling data`: checking and packing sources."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import scaling
from scaling.cli.options import with_data_flags
from scaling.cli.output import AsJson, show, show_json, tell
from scaling.errors import listed
from scaling.study.overlap import LEAKED, SHARED_GROUP, overlap_warnings

commands = typer.Typer(help="Check a data source, or pack it for fast loading.", no_args_is_help=True)

SourceName = Annotated[str, typer.Argument(help="A folder, a file, hf:REPO, or a name such as cifar10 or shapes.")]
_MOST_CLASSES_NAMED = 10


def _counts(splits: dict[str, int]) -> str:
    return listed((f"{count:,} {name}" for name, count in splits.items()), "and")


def _report_lines(report: "scaling.DataReport") -> Iterator[str]:
    yield report.reading
    for doubt in report.doubts:
        yield f"This would stop a run: {doubt}."
    origin = " (synthetic data)" if report.synthetic else ""
    yield f"Fingerprint: {report.fingerprint}{origin}"

    names = ", ".join(report.classes[:_MOST_CLASSES_NAMED])
    if len(report.classes) > _MOST_CLASSES_NAMED:
        names += ", ..."
    multi_label = ", several to an image" if report.multi_label else ""
    yield f"Classes: {len(report.classes):,} ({names}){multi_label}"
    yield f"Images: {_counts(report.splits)}. Runs use {_counts(report.used)}, at {report.image_size} px by default."
    counts = [count for count in report.class_counts if count]
    yield f"Imbalance: {report.imbalance:.3g} ({min(counts):,} to {max(counts):,} a class)"

    test_images = report.used["test"]
    if report.test_groups < test_images:
        yield f"Groups of related images in the test split, which intervals are over: {report.test_groups:,}"
    duplicates = ", ".join(f"{pair} {count:,}" for pair, count in report.duplicates.items()) or "not searched"
    yield f"Exact or near duplicates across splits: {duplicates}"
    overlap = {"test/images": test_images, LEAKED: report.leaked_images, SHARED_GROUP: report.shared_group_images}
    for warning in overlap_warnings(overlap):
        yield f"Leak: {warning}"

    yield f"Unreadable files, which runs leave out: {len(report.bad_files):,}"
    for name, cause in zip(report.bad_files, report.bad_file_causes, strict=True):
        yield f"  {name}: {cause}"
    for note in report.notes:
        yield f"Note: {note}"
    yield f"Contact sheet: {report.contact_sheet}"


@commands.command()
@with_data_flags
def check(
    source: SourceName,
    sheet: Annotated[Path | None, typer.Option(help="Where to save the contact sheet, a PNG.")] = None,
    refresh: Annotated[bool, typer.Option("--refresh", help="Read every file again.")] = False,
    as_json: AsJson = False,
    *,
    options: dict[str, Any],
) -> None:
    """Show a source's classes, counts, unreadable files and duplicates."""
    report = scaling.check_source(source, sheet, refresh, **options)
    if as_json:
        show_json(report.to_dict())
    else:
        show("\n".join(_report_lines(report)))


@commands.command()
@with_data_flags
def pack(
    source: SourceName,
    out: Annotated[Path, typer.Option(help="A new folder for the pack.")],
    image_size: Annotated[int | None, typer.Option(min=4, max=4096, help="The size that runs will train at.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Processes. [default: one for each core]")] = None,
    *,
    options: dict[str, Any],
) -> None:
    """Resize a source into memory-mapped shards. The same command continues after an interruption."""
    packed = scaling.pack_source(source, out, image_size, workers, **options)
    sizes = {name: len(split) for name, split in packed.splits.items()}
    show(f"{out}: {_counts(sizes)} at {packed.image_size} px.")
    tell(f"Train on it with --set data={out}")

"""A small study from start to finish: `scaling demo`."""

from collections.abc import Callable
from pathlib import Path

from scaling.launch.outcome import Outcome
from scaling.study.units import format_flops
from scaling.workflows.run import run_sweeps


def run_demo(out: Path, workers: int | None, tell: Callable[[str], None]) -> tuple[Outcome, str]:
    """Train the demo's sweeps, draw them, and return how training ended and what it found."""
    outcome = run_sweeps(["demo-compute", "demo-data", "demo-transfer"], out, workers=workers)
    if not outcome.complete:
        return outcome, ""

    # Imported after the launch, which can share its own imports with the workers only while torch is not loaded.
    from scaling.inspection.gallery import inspect_models
    from scaling.laws.summaries import verdict
    from scaling.report.page import write_report
    from scaling.report.sections import compare_at_each_budget
    from scaling.tables.read import as_table

    tell("Looking inside the models, and drawing the figures.")
    inspect_models(out, "fashion-mnist-small")
    page = write_report(out, out / "report")

    lines = ["", "Test accuracy at each budget, with 90% intervals over two seeds:"]
    for comparison in compare_at_each_budget(as_table(out)):
        scores = ", ".join(f"{standing.model} {standing.value:.1%}" for standing in comparison.ranking)
        lines += [f"  {format_flops(comparison.budget)} FLOPs: {scores}", f"    {verdict(comparison)}"]
    return outcome, "\n".join([*lines, "", f"Figures and tables: {page}"])

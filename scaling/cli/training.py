"""The commands that plan, train and watch runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import scaling
from scaling.cli.options import (
    CheckpointSeconds,
    Compile,
    Decode,
    Devices,
    LoaderWorkers,
    MicroBatch,
    Overrides,
    Slurm,
    Strategy,
    Threads,
    Workers,
    overrides_of,
    resources_of,
)
from scaling.cli.output import AsJson, show, show_json, show_table, tell
from scaling.errors import listed
from scaling.study.units import format_bytes, format_count, format_flops

if TYPE_CHECKING:
    from scaling.sweep.launch import Outcome

commands = typer.Typer()

Sweeps = Annotated[list[str], typer.Argument(help="Sweep files, or names from `scaling sweeps`.")]
Out = Annotated[Path, typer.Option(help="The study folder.")]


def _conclude(outcome: "Outcome") -> None:
    """Say how a launch ended, and exit non-zero unless every run finished."""
    counts = listed((f"{count} {state}" for state, count in outcome.counts.items()), "and")
    show(f"{outcome.study}: {counts}; {outcome.counts['finished'] - outcome.finished_before} of them trained now.")
    for run, status in outcome.runs:
        if status.state in ("failed", "diverged"):
            tell(f"{run.id} {run.title}: {status.state}: {status.cause}")
    if outcome.counts["failed"]:
        tell("Each failed run's folder has its error.log. Add --retry-failed to try them again.")
    if outcome.counts["interrupted"] or outcome.counts["pending"]:
        tell("Run the same command again to continue.")
    if not outcome.complete:
        raise typer.Exit(1)


@commands.command()
def demo(out: Out = Path("studies/demo"), workers: Workers = None) -> None:
    """Train a small study of all three families on Fashion-MNIST, and draw it."""
    from scaling.report.sections import compare_at_each_budget
    from scaling.report.words import verdict

    _conclude(scaling.run_sweeps(["demo-compute", "demo-data", "demo-transfer"], out, workers=workers))
    tell("Looking inside the models, and drawing the figures.")
    scaling.inspect_models(out, "fashion-mnist-small")
    page = scaling.write_report(out, out / "report")
    show("\nTest accuracy at each budget, with 90% intervals over two seeds:")
    for comparison in compare_at_each_budget(scaling.read_table(out)):
        scores = ", ".join(f"{standing.model} {standing.value:.1%}" for standing in comparison.ranking)
        show(f"  {format_flops(comparison.budget)} FLOPs: {scores}\n    {verdict(comparison)}")
    show(f"\nFigures and tables: {page}")


@commands.command()
def models(
    names: Annotated[list[str] | None, typer.Argument(help="Model names. [default: all that are listed]")] = None,
    image_size: Annotated[int, typer.Option(min=4, max=4096)] = 224,
    classes: Annotated[int, typer.Option(min=1, max=10**7)] = 1000,
    as_json: AsJson = False,
) -> None:
    """List models with their parameters and their FLOPs for one image."""
    rows = scaling.describe_models(names or (), image_size=image_size, classes=classes)
    if as_json:
        show_json(rows)
    else:
        show_table([{key: f"{cell:,}" if isinstance(cell, int) else cell for key, cell in row.items()} for row in rows])


@commands.command()
def sweeps(name: Annotated[str | None, typer.Argument(help="Print this sweep's file.")] = None) -> None:
    """List the ready-made sweeps, or print one to copy and edit."""
    from scaling.sweep.file import find_sweep, shipped_sweeps

    if name:
        print(find_sweep(name).read_text(encoding="utf-8"), end="")
        return
    costs = {name: path.read_text(encoding="utf-8").splitlines()[1] for name, path in shipped_sweeps().items()}
    show_table([{"sweep": name, "cost": cost.removeprefix("# ")} for name, cost in costs.items()])


def _run_columns(row: dict[str, Any], varied: list[str]) -> dict[str, object]:
    return {
        **{"run_id": row["run_id"], "model": row["model"], "patch": row["patch_size"]},
        **{"subset": format_count(row["subset_size"]), "budget": row["budget"]},
        **{key: f"{row[key]:.4g}" if isinstance(row[key], float) else row[key] for key in varied},
    }


def _varied(rows: list[dict[str, Any]]) -> list[str]:
    """Return the other settings that differ between runs of one model."""
    from scaling.study.config import RunConfig

    keys = [key for key in RunConfig.model_fields if key not in ("model", "patch_size", "subset", "budget")]
    count = len({row["model"] for row in rows})
    return [key for key in keys if len({(row["model"], row[key]) for row in rows}) > count]


@commands.command()
def plan(
    sweeps: Sweeps,
    assignments: Overrides = None,
    out: Annotated[Path | None, typer.Option(help="A study whose timings to use for time budgets.")] = None,
    as_json: AsJson = False,
) -> None:
    """List a sweep's runs and what they will cost, without training them."""
    planned = scaling.plan_sweeps(sweeps, overrides_of(assignments), out=out)
    if as_json:
        show_json(planned.to_dict())
        return
    for name in {run.data_name for run in planned.runs if run.synthetic}:
        tell(f"{name} is synthetic data.")
    rows = [run.row() for run in planned.runs]
    varied = _varied(rows)
    show_table(
        [
            _run_columns(row, varied)
            | {"params": format_count(row["params"]), "steps": f"{row['steps']:,}"}
            | {"flops": format_flops(row["train_flops"]), "epochs": f"{row['epochs']:.3g}"}
            for row in rows
        ]
    )
    show(
        f"\n{len(rows):,} runs: {format_flops(planned.flops_scheduled)} FLOPs with shared trunks, "
        f"{planned.flops_scheduled / planned.flops_standalone:.0%} of the "
        f"{format_flops(planned.flops_standalone)} that they would cost alone.\n"
        f"Disk: about {format_bytes(planned.disk_bytes)}, and {format_bytes(planned.disk_bytes_per_worker)} more "
        "for each worker while it trains."
    )


@commands.command()
def run(
    sweeps: Sweeps,
    out: Out,
    assignments: Overrides = None,
    workers: Workers = None,
    devices: Devices = None,
    strategy: Strategy = None,
    micro_batch: MicroBatch = None,
    loader_workers: LoaderWorkers = None,
    threads: Threads = None,
    compile: Compile = None,
    decode: Decode = None,
    checkpoint_seconds: CheckpointSeconds = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Try failed and diverged runs again.")] = False,
    slurm: Slurm = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="With --slurm: print the job script and stop.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="With --slurm: submit and return at once.")] = False,
) -> None:
    """Train the runs that a study lacks. The same command continues after an interruption."""
    options: dict[str, Any] = {"workers": workers, "resources": resources_of(locals())}
    overrides = overrides_of(assignments)
    if (dry_run or detach) and not slurm:
        raise scaling.InputError("--dry-run and --detach go with --slurm FILE. To see the runs, use `scaling plan`.")
    if slurm and dry_run:
        print(scaling.slurm_script(sweeps, out, slurm, overrides, **options))
        return
    outcome = scaling.run_sweeps(
        sweeps, out, overrides, retry_failed=retry_failed, slurm=slurm, detach=detach, **options
    )
    if detach:
        show(f"Follow it with `scaling status {out}`.")
    else:
        _conclude(outcome)


@commands.command()
def train(
    out: Out,
    params: Annotated[Path | None, typer.Option(help="A JSON file of settings, as `wandb agent` writes it.")] = None,
    assignments: Overrides = None,
    devices: Devices = None,
    strategy: Strategy = None,
    micro_batch: MicroBatch = None,
    loader_workers: LoaderWorkers = None,
    threads: Threads = None,
    compile: Compile = None,
    decode: Decode = None,
    checkpoint_seconds: CheckpointSeconds = None,
) -> None:
    """Train one run. W&B agents call this."""
    from scaling.sweep.file import read_settings

    resources = resources_of(locals())
    settings = (read_settings(params) if params else {}) | overrides_of(assignments)
    _conclude(scaling.train_run(settings, out, resources=resources))


@commands.command()
def status(study: Path, as_json: AsJson = False) -> None:
    """Show the state of every run in a study."""
    from collections import Counter

    rows = scaling.study_status(study)
    if as_json:
        show_json(rows)
        return
    varied = _varied(rows)
    show_table(
        [
            _run_columns(row, varied)
            | {"state": row["state"], "step": f"{row['step']}/{row['steps']}", "cause": row["cause"]}
            for row in rows
        ]
    )
    show(listed((f"{count} {state}" for state, count in Counter(row["state"] for row in rows).items()), "and"))


@commands.command()
def sync(study: Path) -> None:
    """Upload to W&B the finished runs that it does not have, such as those trained offline."""
    show(f"Sent {scaling.sync_study(study)} runs to W&B.")

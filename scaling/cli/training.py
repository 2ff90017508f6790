"""The commands that plan, train and watch runs."""

from pathlib import Path
from typing import Annotated, Any

import typer

import scaling
from scaling.cli.options import Overrides, Slurm, TrustCode, Workers, overrides_of, with_hardware_flags
from scaling.cli.output import AsJson, show, show_json, show_result, show_table, tell
from scaling.errors import counted

commands = typer.Typer()

Sweeps = Annotated[list[str], typer.Argument(help="Sweep files, or names from `scaling sweeps`.")]
Hardware = Annotated[str | None, typer.Option(help="Estimate the time on these GPUs, such as 8xH100.")]
Out = Annotated[Path, typer.Option(help="The study folder.")]


def _report_outcome(outcome: "scaling.Outcome", may_diverge: bool = False) -> None:
    """Say how a launch ended, and exit non-zero unless every run finished or, with `may_diverge`, diverged."""
    show(outcome.headline())
    for line in outcome.problems():
        tell(line)
    accepted_states = {"finished", "diverged"} if may_diverge else {"finished"}
    if not outcome.counts.keys() <= accepted_states:
        raise typer.Exit(1)


@commands.command()
@with_hardware_flags
def ask(
    data: Annotated[str, typer.Argument(help="Your images, or a built-in data set.")],
    spend: Annotated[str, typer.Option(help="What the whole search may cost: '20 minutes' or '7e12 flops'.")],
    out: Annotated[Path | None, typer.Option(help="The study folder. Required, except with --dry-run.")] = None,
    budget: Annotated[
        list[str] | None, typer.Option(help="What one final model may cost. [default: from the spend]")
    ] = None,
    subset: Annotated[
        list[str] | None, typer.Option(help="Training images, such as 3000 or 10%. [default: all]")
    ] = None,
    models: Annotated[
        list[str] | None, typer.Option(help="A family, or one model. [default: vit, resnet, hybrid]")
    ] = None,
    pretrained: Annotated[
        bool, typer.Option("--pretrained", help="Compare pretrained CNNs and ViTs. Best for a few photos.")
    ] = False,
    metric: Annotated[
        str | None,
        typer.Option(help="accuracy, balanced_accuracy, f1, auroc, loss or recall:CLASS. [default: from the classes]"),
    ] = None,
    tolerance: Annotated[
        float | None, typer.Option(metavar="POINTS", help="The drop in score that you would accept. [default: 0.5]")
    ] = None,
    max_latency: Annotated[
        str | None, typer.Option(help="The longest that one image may take on this machine, such as '5 ms'.")
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Fix a setting. [a, b] limits it to those.")
    ] = None,
    workers: Workers = None,
    slurm: Slurm = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and train nothing.")] = False,
    hardware: Hardware = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
    *,
    resources: "scaling.Resources",
) -> None:
    """Find which family wins on your data. Repeat the command to resume, or raise --spend to search further."""
    options: dict[str, Any] = {
        "pretrained": pretrained,
        "metric": metric,
        "workers": workers,
        "resources": resources,
        "max_latency": max_latency,
        "overrides": overrides_of(assignments),
        "trust_code": trust_code,
    }
    if dry_run:
        show_result(scaling.plan_ask(data, spend, budget, subset, models, hardware=hardware, **options), as_json)
        return
    if hardware:
        raise scaling.InputError("--hardware prices a plan, and does not choose where to train. Add --dry-run.")
    if not out:
        raise scaling.InputError("--out is missing. Give the folder for the study.")
    answer = scaling.ask(data, out, spend, budget, subset, models, tolerance=tolerance, slurm=slurm, **options)
    show_result(answer, as_json)


@commands.command()
def demo(out: Out = Path("studies/demo"), workers: Workers = None) -> None:
    """Ask which family wins on the embedded Fashion-MNIST, searching each one's size and training."""
    show(scaling.ask("fashion-mnist-small", out, "7e11 flops", "1e10 flops", workers=workers).summary())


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
    # The second line of each file is a comment that says what the sweep costs.
    costs = {name: path.read_text(encoding="utf-8").splitlines()[1] for name, path in shipped_sweeps().items()}
    show_table([{"sweep": name, "cost": cost.removeprefix("# ")} for name, cost in costs.items()])


@commands.command()
def plan(
    sweeps: Sweeps,
    assignments: Overrides = None,
    out: Annotated[Path | None, typer.Option(help="A study whose timings to use for time budgets.")] = None,
    hardware: Hardware = None,
    trust_code: TrustCode = False,
    as_json: AsJson = False,
) -> None:
    """List a sweep's runs and what they will cost, without training them."""
    planned = scaling.plan_sweeps(sweeps, overrides_of(assignments), out=out, hardware=hardware, trust_code=trust_code)
    show_result(planned, as_json)


@commands.command()
@with_hardware_flags
def run(
    sweeps: Sweeps,
    out: Out,
    assignments: Overrides = None,
    workers: Workers = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Try failed and diverged runs again.")] = False,
    slurm: Slurm = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="With --slurm: print the job script and stop.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="With --slurm: submit and return at once.")] = False,
    trust_code: TrustCode = False,
    *,
    resources: "scaling.Resources",
) -> None:
    """Train the runs that a study lacks. The same command continues after an interruption."""
    options: dict[str, Any] = {"workers": workers, "resources": resources, "trust_code": trust_code}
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
        _report_outcome(outcome)


@commands.command()
@with_hardware_flags
def train(
    out: Out,
    params: Annotated[Path | None, typer.Option(help="A JSON file of settings, as `wandb agent` writes it.")] = None,
    assignments: Overrides = None,
    trust_code: TrustCode = False,
    *,
    resources: "scaling.Resources",
) -> None:
    """Train one run. W&B agents call this."""
    from scaling.launch.wandb_sync import under_agent
    from scaling.sweep.settings import flatten, read_settings

    settings = read_settings(params) if params else {}
    settings |= flatten(overrides_of(assignments))
    outcome = scaling.train_run(settings, out, resources=resources, trust_code=trust_code)
    # A diverged run is an answer to the sweep's question, and after three failures an agent would stop.
    _report_outcome(outcome, may_diverge=under_agent())


@commands.command()
def sync(study: Path) -> None:
    """Upload to W&B the finished runs that it does not have, such as those trained offline."""
    show(f"Sent {counted(scaling.sync_study(study), 'run')} to W&B.")

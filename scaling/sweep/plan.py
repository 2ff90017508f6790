"""What a set of runs will cost. Runs that differ only in length share their first steps, the trunk, paid for once."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from scaling.errors import counted
from scaling.printing import Printable, aligned
from scaling.study.listing import run_columns
from scaling.study.run import FAMILY_KEYS, SHAPE_KEYS, Run
from scaling.study.units import format_bytes, format_count, format_flops
from scaling.study.unstated import UNSTATED
from scaling.sweep.wall_time import WallTime

_RECIPE_KEYS = {"image_size", "model_args", *SHAPE_KEYS, *FAMILY_KEYS, *UNSTATED} - {"seed", "subset_seed"}
_FLOAT32_BYTES = 4
# A logged row takes about 70 bytes in history.csv and 1,000 in W&B's file.
_LOGGED_ROW_BYTES = 1100
# An allowance for a run's other files.
_RECORD_BYTES = 20_000


def group_by_trunk(runs: Iterable[Run]) -> list[list[Run]]:
    """Return the runs of each trunk, in the order in which they branch off."""
    trunks = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.trunk_steps, run.steps)):
        trunks[run.trunk_id].append(run)
    return list(trunks.values())


def scheduled_flops(trunk: list[Run]) -> int:
    """Return the cost of one trunk up to its last branch, and of every cooldown."""
    cooldown_steps = sum(run.steps - run.trunk_steps for run in trunk)
    return trunk[0].step_flops * (trunk[-1].trunk_steps + cooldown_steps)


def _checkpoint_bytes(run: Run) -> int:
    """Count float32 copies of the weights, the optimiser's moments and any best or averaged weights."""
    copies = 2 if run.config.optimizer == "sgd" else 3
    if run.config.early_stopping or run.config.weight_average:
        copies += 1
    return _FLOAT32_BYTES * run.params * copies


def _finished_run_bytes(run: Run) -> int:
    logged_rows = run.steps // run.config.log_every
    return _FLOAT32_BYTES * run.params + _LOGGED_ROW_BYTES * logged_rows + _RECORD_BYTES


def _recipe_lines(runs: Iterable[Run]) -> list[str]:
    """Return a line for each family, budget and subset, with the settings that all its runs have."""
    shared_settings: dict[str, dict[str, Any]] = {}
    for run in runs:
        if run.from_recipe:
            heading = f"{run.config.model} at {run.config.budget} on {format_count(run.subset_size)} images"
            settings = {key: value for key, value in run.sweep_keys().items() if key in _RECIPE_KEYS}
            so_far = shared_settings.get(heading, settings)
            shared_settings[heading] = {key: value for key, value in so_far.items() if settings.get(key) == value}
    lines = []
    for heading, settings in shared_settings.items():
        assignments = [f"{key}={_as_typed(value)}" for key, value in settings.items() if _is_notable(key, value)]
        lines.append(f"  {heading}: {' '.join(assignments)}")
    return lines


def _is_notable(key: str, value: Any) -> bool:
    return key in ("augmentation", "batch_size", "optimizer", "lr", "weight_decay") or value != UNSTATED.get(key)


def _as_typed(value: Any) -> str:
    """Write a value as `--set` takes it."""
    return shlex.quote(str(value).lower() if isinstance(value, bool) else str(value))


@dataclass(frozen=True, repr=False)
class Plan(Printable):
    """Distinct `runs`, and what they cost. `requested` has one for each point of the sweeps, duplicates included.

    `data` has a line on how each source was read, and `held_out` its numbers of validation and test images.
    """

    runs: tuple[Run, ...]
    requested: tuple[Run, ...] = ()
    data: tuple[str, ...] = ()
    held_out: Mapping[str, tuple[int, int]] = field(default_factory=dict, compare=False)
    wall_time: WallTime | None = field(default=None, compare=False)

    @property
    def flops_standalone(self) -> int:
        return sum(run.train_flops for run in self.runs)

    @property
    def flops_scheduled(self) -> int:
        return sum(map(scheduled_flops, group_by_trunk(self.runs)))

    @property
    def disk_bytes(self) -> int:
        """The size of the finished study: each run's weights and history, and the end of each shared trunk."""
        last_branches = [trunk[-1] for trunk in group_by_trunk(self.runs)]
        trunk_bytes = sum(_checkpoint_bytes(run) for run in last_branches if run.trunk_steps)
        return sum(map(_finished_run_bytes, self.runs)) + trunk_bytes

    @property
    def disk_bytes_per_worker(self) -> int:
        """The extra space that a worker needs while it trains: two checkpoints, and a third being written."""
        return 3 * max(map(_checkpoint_bytes, self.runs), default=0)

    def summary(self) -> str:
        rows = [run.row() for run in self.runs]
        table = run_columns(rows)
        for row, columns in zip(rows, table, strict=True):
            columns["params"] = format_count(row["params"])
            columns["steps"] = f"{row['steps']:,}"
            columns["flops"] = format_flops(row["train_flops"])
            columns["epochs"] = f"{row['epochs']:.3g}"
        lines = [aligned(table), ""]
        if recipes := _recipe_lines(self.runs):
            lines += ["What the recipes chose, with the sweep's own keys:", *recipes, ""]
        lines += self.data
        lines.append(
            f"{counted(len(rows), 'run')}: {format_flops(self.flops_scheduled)} FLOPs with shared trunks, "
            f"{self.flops_scheduled / self.flops_standalone:.0%} of the "
            f"{format_flops(self.flops_standalone)} that they would cost alone."
        )
        lines.append(
            f"Disk: about {format_bytes(self.disk_bytes)}, and {format_bytes(self.disk_bytes_per_worker)} more "
            "for each worker while it trains."
        )
        if self.wall_time:
            lines.append(self.wall_time.sentence())
        synthetic = sorted({run.data_name for run in self.runs if run.synthetic})
        lines += [f"{name} is synthetic data." for name in synthetic]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        return {
            "runs": [run.row() for run in self.runs],
            "data": list(self.data),
            "flops_standalone": self.flops_standalone,
            "flops_scheduled": self.flops_scheduled,
            "disk_bytes": self.disk_bytes,
            "disk_bytes_per_worker": self.disk_bytes_per_worker,
            "wall_seconds": self.wall_time and self.wall_time.seconds,
        }

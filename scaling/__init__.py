"""CNN or ViT, at your budget and your amount of data? Scaling studies with honest intervals.

The names in `__all__` are the public interface. Each is imported on first use, so that analysis never loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from scaling.data.catalog import open_source
    from scaling.data.check import DataReport, check_source
    from scaling.data.pack import pack_source
    from scaling.errors import InputError, LaunchError, ScalingWarning
    from scaling.laws.compare import Comparison, compare_families
    from scaling.laws.fit import Fit, fit_laws
    from scaling.models.build import build_model
    from scaling.models.cost import describe_models
    from scaling.models.names import resolve_model
    from scaling.report.canvas import save_figure
    from scaling.report.export import to_csv
    from scaling.report.figures import (
        compute_figure,
        curves_figure,
        data_figure,
        isoflop_figure,
        patch_figure,
        subset_figure,
        tasks_figure,
    )
    from scaling.report.page import write_report
    from scaling.report.points import (
        compute_points,
        curve_points,
        data_points,
        isoflop_points,
        paper_data_points,
        paper_vtab_points,
        patch_points,
    )
    from scaling.report.tables import read_table
    from scaling.study.resources import Resources
    from scaling.study.results import study_histories, study_status
    from scaling.sweep.launch import Outcome, plan_sweeps, run_sweeps, slurm_script, train_run
    from scaling.sweep.plan import Plan
    from scaling.train.mirror import sync_study

__version__ = "0.1.0"

__all__ = [
    "Comparison",
    "DataReport",
    "Fit",
    "InputError",
    "LaunchError",
    "Outcome",
    "Plan",
    "Resources",
    "ScalingWarning",
    "build_model",
    "check_source",
    "compare_families",
    "compute_figure",
    "compute_points",
    "curve_points",
    "curves_figure",
    "data_figure",
    "data_points",
    "describe_models",
    "fit_laws",
    "isoflop_figure",
    "isoflop_points",
    "open_source",
    "pack_source",
    "paper_data_points",
    "paper_vtab_points",
    "patch_figure",
    "patch_points",
    "plan_sweeps",
    "read_table",
    "resolve_model",
    "run_sweeps",
    "save_figure",
    "slurm_script",
    "study_histories",
    "study_status",
    "subset_figure",
    "sync_study",
    "tasks_figure",
    "to_csv",
    "train_run",
    "write_report",
]

_HOMES = {
    "data.catalog": ("open_source",),
    "data.check": ("DataReport", "check_source"),
    "data.pack": ("pack_source",),
    "errors": ("InputError", "LaunchError", "ScalingWarning"),
    "laws.compare": ("Comparison", "compare_families"),
    "laws.fit": ("Fit", "fit_laws"),
    "models.build": ("build_model",),
    "models.cost": ("describe_models",),
    "models.names": ("resolve_model",),
    "report.canvas": ("save_figure",),
    "report.export": ("to_csv",),
    "report.figures": (
        "compute_figure",
        "curves_figure",
        "data_figure",
        "isoflop_figure",
        "patch_figure",
        "subset_figure",
        "tasks_figure",
    ),
    "report.page": ("write_report",),
    "report.points": (
        "compute_points",
        "curve_points",
        "data_points",
        "isoflop_points",
        "paper_data_points",
        "paper_vtab_points",
        "patch_points",
    ),
    "report.tables": ("read_table",),
    "study.resources": ("Resources",),
    "study.results": ("study_histories", "study_status"),
    "sweep.launch": ("Outcome", "plan_sweeps", "run_sweeps", "slurm_script", "train_run"),
    "sweep.plan": ("Plan",),
    "train.mirror": ("sync_study",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"scaling.{module}"), name)
    raise AttributeError(f"module 'scaling' has no attribute {name!r}")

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
    from scaling.inspection.gallery import compare_inference, inspect_models
    from scaling.laws.compare import Comparison, compare_families
    from scaling.laws.fit import Fit, fit_laws
    from scaling.models.build import build_model
    from scaling.models.cost import describe_models
    from scaling.models.export import export_model
    from scaling.models.names import resolve_model
    from scaling.models.trained import load_trained
    from scaling.report.ablations import choice_points, shape_points, transfer_points
    from scaling.report.canvas import save_figure
    from scaling.report.export import to_csv
    from scaling.report.figures import (
        choice_figure,
        compute_figure,
        curves_figure,
        data_figure,
        isoflop_figure,
        patch_figure,
        shape_figure,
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
    from scaling.sweep.launch import plan_sweeps, run_sweeps, slurm_script, train_run
    from scaling.sweep.launcher import Outcome
    from scaling.sweep.plan import Plan
    from scaling.sweep.transfer import evaluate_transfer
    from scaling.train.mirror import sync_study
    from scaling.transfer.scores import Score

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
    "Score",
    "build_model",
    "check_source",
    "choice_figure",
    "choice_points",
    "compare_families",
    "compare_inference",
    "compute_figure",
    "compute_points",
    "curve_points",
    "curves_figure",
    "data_figure",
    "data_points",
    "describe_models",
    "evaluate_transfer",
    "export_model",
    "fit_laws",
    "inspect_models",
    "isoflop_figure",
    "isoflop_points",
    "load_trained",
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
    "shape_figure",
    "shape_points",
    "slurm_script",
    "study_histories",
    "study_status",
    "subset_figure",
    "sync_study",
    "tasks_figure",
    "to_csv",
    "train_run",
    "transfer_points",
    "write_report",
]

_HOMES = {
    "data.catalog": ("open_source",),
    "data.check": ("DataReport", "check_source"),
    "data.pack": ("pack_source",),
    "errors": ("InputError", "LaunchError", "ScalingWarning"),
    "inspection.gallery": ("compare_inference", "inspect_models"),
    "laws.compare": ("Comparison", "compare_families"),
    "laws.fit": ("Fit", "fit_laws"),
    "models.build": ("build_model",),
    "models.cost": ("describe_models",),
    "models.export": ("export_model",),
    "models.names": ("resolve_model",),
    "models.trained": ("load_trained",),
    "report.ablations": ("choice_points", "shape_points", "transfer_points"),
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
        "choice_figure",
        "shape_figure",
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
    "sweep.launch": ("plan_sweeps", "run_sweeps", "slurm_script", "train_run"),
    "sweep.launcher": ("Outcome",),
    "sweep.plan": ("Plan",),
    "sweep.transfer": ("evaluate_transfer",),
    "train.mirror": ("sync_study",),
    "transfer.scores": ("Score",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"scaling.{module}"), name)
    raise AttributeError(f"module 'scaling' has no attribute {name!r}")

# The public interface. `__init__.py` reads this list, and so do editors and type checkers.
from .asking.answer import Answer as Answer
from .asking.ask import ask as ask, plan_ask as plan_ask
from .data.catalog import open_source as open_source
from .data.check import DataReport as DataReport, check_source as check_source
from .data.store.pack import pack_source as pack_source
from .deploy.export import export_model as export_model
from .deploy.mistakes import mistakes as mistakes
from .deploy.predict import predict as predict
from .errors import InputError as InputError, LaunchError as LaunchError, ScalingWarning as ScalingWarning
from .families.family import Family as Family
from .families.space import Choice as Choice, Log as Log
from .families.training import flops_per_image as flops_per_image
from .inspection.gallery import compare_inference as compare_inference, inspect_models as inspect_models
from .launch.outcome import Outcome as Outcome
from .launch.wandb_sync import sync_study as sync_study
from .launch.worker_pool import WorkerPool as WorkerPool
from .models.build import build_model as build_model
from .models.cost import describe_models as describe_models
from .models.names import resolve_model as resolve_model
from .models.trained import load_trained as load_trained
from .optimize.next_runs import NextRuns as NextRuns, next_runs as next_runs
from .report.ablations import (
    choice_points as choice_points,
    shape_points as shape_points,
    transfer_points as transfer_points,
)
from .report.canvas import save_figure as save_figure
from .report.figures import (
    choice_figure as choice_figure,
    compute_figure as compute_figure,
    curves_figure as curves_figure,
    data_figure as data_figure,
    patch_figure as patch_figure,
    shape_figure as shape_figure,
    subset_figure as subset_figure,
    tasks_figure as tasks_figure,
)
from .report.page import write_report as write_report
from .report.points import (
    compute_points as compute_points,
    curve_points as curve_points,
    data_points as data_points,
    paper_data_points as paper_data_points,
    paper_vtab_points as paper_vtab_points,
    patch_points as patch_points,
)
from .report.study_figures import (
    best_size_figure as best_size_figure,
    isoflop_panels_figure as isoflop_panels_figure,
    law_figure as law_figure,
    setting_figure as setting_figure,
    winner_figure as winner_figure,
)
from .report.study_points import (
    best_size_points as best_size_points,
    law_points as law_points,
    setting_points as setting_points,
    winner_points as winner_points,
)
from .stats.compare import compare_families as compare_families
from .stats.comparison import Comparison as Comparison
from .stats.fit import fit_laws as fit_laws
from .stats.fit_summary import Fit as Fit
from .study.resources import Resources as Resources
from .study.run import Run as Run
from .study.showing import RunDetails as RunDetails, RunDifferences as RunDifferences, show_run as show_run
from .sweep.plan import Plan as Plan
from .tables.export import to_csv as to_csv
from .tables.leaderboard import Leaderboard as Leaderboard, list_runs as list_runs
from .tables.read import read_table as read_table
from .tables.study_input import study_histories as study_histories, study_status as study_status
from .train.averaging import WeightAverage as WeightAverage
from .train.data_module import RunData as RunData
from .train.module import Classifier as Classifier
from .train.objectives import Objective as Objective
from .train.recorder import StudyRecorder as StudyRecorder
from .transfer.probe_callback import FewShotProbe as FewShotProbe
from .transfer.scores import Score as Score
from .workflows.clean import Cleaning as Cleaning, clean_study as clean_study
from .workflows.merge import Merged as Merged, merge_studies as merge_studies
from .workflows.planning import plan_run as plan_run, plan_sweeps as plan_sweeps
from .workflows.run import run_sweeps as run_sweeps, slurm_script as slurm_script, train_run as train_run
from .workflows.transfer import evaluate_transfer as evaluate_transfer

__version__: str

"""Our Lightning parts under a user's own Trainer."""

import re

import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from helpers import ROOT, TINY, outcome, train_here, weights
from pytorch_lightning.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset

import scaling
from scaling import Classifier, FewShotProbe, InputError, RunData, ScalingWarning, StudyRecorder, WeightAverage
from scaling.study.folder import Study
from scaling.train.schedules import learning_rate

SMALL = TINY | {"subset": 112, "max_val_images": 70, "max_test_images": 70, "dropout": 0.1}
QUIET = {"enable_progress_bar": False, "enable_model_summary": False}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def planned(**settings):
    return scaling.plan_run(SMALL | settings)


def fitted(run, data=None, resources=None, ckpt_path=None, **options):
    model = Classifier(run, resources)
    trainer = pl.Trainer(**QUIET | {"logger": False, "max_epochs": -1} | options)
    trainer.fit(model, data or RunData(run), ckpt_path=ckpt_path)
    return model, trainer


def assert_same_weights(model, run, **tolerance):
    train_here("reference", run)
    torch.testing.assert_close(
        model.network.state_dict(), weights("reference", run), **{"rtol": 0, "atol": 0} | tolerance
    )


def test_the_manuals_example_ends_at_the_score_of_a_sweep():
    (example,) = re.findall(r"```python\n(import pytorch_lightning.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    assert len(example.splitlines()) < 25
    stopping = {}
    whole = {}
    exec(example, stopping)
    logged = pd.read_csv(f"{stopping['trainer'].logger.log_dir}/metrics.csv")
    assert {"train/loss", "val/accuracy", "test/accuracy"} <= set(logged.dropna(axis=1, how="all"))
    assert stopping["trainer"].early_stopping_callback.best_score == logged["val/accuracy"].max()

    without, count = re.subn(r"EarlyStopping\(.*?\)", "", example)
    assert count == 1
    exec(without, whole)
    assert scaling.run_sweeps(whole["settings"], "study", quiet=True).complete
    assert whole["scores"]["test/accuracy"] == scaling.read_table("study")["test/accuracy"].item()


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "BiT-nano", "schedule": "cosine", "weight_average": 0.8},
        {"model": "Hybrid-nano", "early_stopping": True, "eval_every": 3, "lr": 0.3},
        {"precision": "bf16", "augmentation": "deit"},
    ],
)
def test_a_stock_trainer_trains_the_weights_of_a_worker(settings):
    run = planned(**settings)
    assert_same_weights(fitted(run)[0], run)


def test_the_schedule_reaches_a_monitor():
    run = planned()
    logger = CSVLogger(".")
    fitted(run, logger=logger, log_every_n_steps=1, callbacks=[LearningRateMonitor("step")])
    rates = pd.read_csv(f"{logger.log_dir}/metrics.csv").filter(like="lr-").iloc[:, 0].dropna()
    assert rates.tolist() == pytest.approx([learning_rate(run.config, step, 20) for step in range(20)])


def test_accumulation_shares_out_the_batch_and_timms_own_layers_agree():
    run = planned(model="Hybrid-nano", dropout=0, optimizer="sgd", lr=0.01)
    model, _ = fitted(run, resources=scaling.Resources(fast_layers=False), accumulate_grad_batches=3)
    assert all(type(layer).__module__.startswith(("timm", "torch")) for layer in model.network.modules())
    assert_same_weights(model, run, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("step", [7, 10], ids=["between epochs", "within one"])
@pytest.mark.parametrize("settings", [{"weight_average": 0.8}, {"early_stopping": True, "eval_every": 4}])
def test_a_trainers_own_checkpoint_resumes_exactly_and_loads(step, settings):
    run = planned(**settings)
    fitted(run, callbacks=[ModelCheckpoint("saved", "{step}", every_n_train_steps=step, save_top_k=-1)])
    assert Classifier.load_from_checkpoint(f"saved/step={step}.ckpt", weights_only=True).steps_done == step
    assert_same_weights(fitted(run, ckpt_path=f"saved/step={step}.ckpt")[0], run)


def test_a_recorder_keeps_what_a_worker_would_and_continues_after_early_stopping():
    run = planned(weight_average=0.8)
    never_better = EarlyStopping("val/accuracy", mode="max", min_delta=1, patience=1)
    fitted(run, callbacks=[StudyRecorder("study"), never_better])
    assert [(row["state"], row["step"]) for row in scaling.study_status("study")] == [("interrupted", 14)]
    assert fitted(run, callbacks=[StudyRecorder("study")])[1].global_step == 6
    train_here("reference", run)
    assert outcome("study", run) == outcome("reference", run)

    model, trainer = fitted(run, callbacks=[StudyRecorder("study")])
    assert trainer.global_step == 0
    assert_same_weights(model, run)


@pytest.mark.parametrize(
    "options", [{"gradient_clip_val": 0.1}, {"precision": "bf16-mixed"}, {"callbacks": [WeightAverage(0.5)]}]
)
def test_a_study_takes_no_run_that_the_trainer_changes(options):
    with pytest.raises(InputError, match="wrong settings"):
        fitted(planned(), **options | {"callbacks": [StudyRecorder("study"), *options.get("callbacks", ())]})
    assert not list(Study("study").runs())


def test_a_limit_that_cuts_the_schedule_short_is_warned_about():
    with pytest.warns(ScalingWarning, match="at step 7 of 20"):
        fitted(planned(), max_epochs=1)


def test_it_learns_from_a_loader_of_the_users_own():
    labels = torch.arange(64) % 2
    loader = DataLoader(TensorDataset((labels - 0.5)[:, None, None, None].expand(-1, 3, 28, 28), labels), batch_size=16)
    model, trainer = fitted(planned(budget="60 steps"), loader)
    assert trainer.global_step == 60
    assert trainer.validate(model, loader, verbose=False)[0]["val/accuracy"] == 1


def test_the_probe_logs_with_each_validation_and_changes_nothing():
    run = planned(budget="7 steps")
    model, trainer = fitted(run, callbacks=[FewShotProbe("digits")])
    assert_same_weights(model, run)
    (afterwards,) = scaling.evaluate_transfer(Study("reference").run_dir(run), "digits", shots=[10])
    assert trainer.callback_metrics["fewshot/digits/10shot"].item() == pytest.approx(afterwards.accuracy)

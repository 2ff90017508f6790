"""BatchNorm computes another function when a batch is shared out, so such a run has another id."""

import pytest
import pytorch_lightning as pl
from helpers import TINY

import scaling
from scaling.study.folder import Study
from scaling.study.resources import Resources
from scaling.sweep.resolve import Resolver

WITH_BATCH_NORM = TINY | {"model": "timm:test_resnet", "pretrained": False, "budget": "2 steps"}
WITH_BATCH_NORM |= {"max_val_images": 10, "max_test_images": 10}
HARDWARE = [{}, {"micro_batch": 8}, {"micro_batch": 4}, {"devices": 2}]


@pytest.mark.parametrize(("settings", "distinct"), [(WITH_BATCH_NORM, 4), (TINY, 1)])
def test_only_batch_norm_puts_the_hardware_in_the_id(settings, distinct):
    runs = [Resolver(resources=Resources(**flags))(settings) for flags in [*HARDWARE, {"micro_batch": 64}]]
    assert len({run.id for run in runs}) == len({run.config_id for run in runs}) == distinct


def test_a_users_trainer_records_the_run_that_it_trains(tmp_path):
    run = scaling.plan_run(WITH_BATCH_NORM)
    options = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "max_epochs": 1}
    trainer = pl.Trainer(accumulate_grad_batches=2, callbacks=[scaling.StudyRecorder(tmp_path)], **options)
    trainer.fit(scaling.Classifier(run), scaling.RunData(run))
    in_halves = Resolver(resources=Resources(micro_batch=8))(WITH_BATCH_NORM)
    assert Study(tmp_path).run_ids() == [in_halves.id]
    assert Study(tmp_path).status(in_halves).state == "finished"

"""Running out of a card's memory, and of what else a first day on GPUs may lack. The cards are stand-ins."""

from types import SimpleNamespace

import pytest
import torch
from helpers import command, outcome, tiny_run, train_here, write_sweep

import scaling
from scaling.errors import LaunchError, ScalingWarning
from scaling.launch.job import CROWDED_OUT, Job
from scaling.launch.local import Supervisor
from scaling.study.folder import Study
from scaling.train import devices
from scaling.train.compiling import can_compile
from scaling.train.memory import recompute_activations, with_less_memory

SMALL_CARD = """
import torch
from torch import nn

class Card(nn.Identity):
    def forward(self, x):
        if self.training and len(x) > 4:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return x

def net(num_classes, norm):
    return nn.Sequential(nn.Conv2d(3, 4, 7, 7), Card(), getattr(nn, norm)(4), nn.Flatten(), nn.Linear(64, num_classes))
"""


def test_a_run_goes_on_in_smaller_passes_unless_those_would_change_its_result(tmp_path):
    (tmp_path / "net.py").write_text(SMALL_CARD)
    norms = [{"norm": "LayerNorm"}, {"norm": "BatchNorm2d"}]
    sweep = write_sweep(tmp_path, model=f"{tmp_path}/net.py:net", model_args=norms)
    printed = command("run", sweep, "--out", tmp_path / "study", code=1).stderr
    study = Study(tmp_path / "study")
    plain, with_batch_norm = scaling.plan_sweeps(sweep).requested
    assert study.result(plain)["provenance"]["resources"]["micro_batch"] == 4
    assert "goes on in smaller passes" in printed
    assert "lower --micro-batch" in study.status(with_batch_norm).cause


def test_recomputing_keeps_fewer_activations_and_changes_no_bit(tmp_path):
    run = tiny_run(model="resnet", budget="3e9 flops", stochastic_depth=0.2)
    assert with_less_memory(run, scaling.Resources(), has_batch_norm=True) == scaling.Resources(recompute=True)
    train_here(tmp_path / "plain", run)
    train_here(tmp_path / "light", run, recompute=True)
    assert outcome(tmp_path / "light", run) == outcome(tmp_path / "plain", run)

    def kept(network):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()), lambda _: None):
            network(torch.zeros(64, 3, *[run.architecture.image_size] * 2))
        return sum(sizes)

    network = scaling.build_model(run.architecture)
    before = kept(network)
    recompute_activations(network)
    assert kept(network) < before / 2


def test_a_crowded_card_loses_workers_but_never_its_last(tmp_path):
    started = []

    def worker(slot, *_):
        started.append(slot)
        rank = SimpleNamespace(poll=lambda: codes.pop(slot, None))
        return SimpleNamespace(name=f"w{slot}", gpus=[str(slot % 2)], ranks=[rank], give=lambda job: None)

    job = Job(study=Study.create(tmp_path).path, trunks=[], resources=scaling.Resources())
    supervisor = Supervisor(job, SimpleNamespace(worker=worker, discard=lambda slot: None), 3)
    supervisor.start(3)
    codes = {0: CROWDED_OUT, 1: CROWDED_OUT}
    supervisor.poll()
    supervisor.start(3)
    assert started == [0, 1, 2, 1]


def test_a_card_without_kernels_is_named(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch, "ones", refuse)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
    with pytest.raises(LaunchError, match="no kernels for this Tesla V100, which is sm_70"):
        devices.check_kernels(torch.device("cuda"))


@pytest.mark.slow
def test_without_a_compiler_it_says_that_runs_train_uncompiled():
    from torch._inductor import config

    with config.patch({"cpp.cxx": ("/no/such/compiler",)}), pytest.warns(ScalingWarning, match="train uncompiled"):
        assert not can_compile.__wrapped__(torch.device("cpu"))

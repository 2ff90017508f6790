"""What is done for GPUs and other platforms, as far as a Linux CPU can show it."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, command, outcome, tiny_run, train_here, write_sweep
from pictures import picture
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchvision.transforms.v2.functional import pil_to_tensor

import scaling
from scaling.data.stream import BatchStream
from scaling.data.transforms import batch_resizing
from scaling.launch import worker_pool
from scaling.study.resources import Resources
from scaling.train import devices, module
from scaling.train.fit import fit
from scaling.train.scoring import score_sums
from scaling.train.speed import peak_flops, published_peak
from scaling.train.starting import new_network
from scaling.train.tally import Tally

CUDA = torch.device("cuda")
ON_GPU = pytest.param("cuda", marks=pytest.mark.gpu)


class Watching(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.results = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        if not operation.is_view:
            self.results += [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        return result


def test_cards_that_torch_cannot_use_stop_a_launch_which_else_names_its_device(tmp_path, monkeypatch):
    assert (
        "Training on the CPU" in command("run", write_sweep(tmp_path, budget="3 steps"), "--out", tmp_path / "a").stderr
    )
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(devices, "_driver_version", lambda: "12.2")
    with pytest.raises(scaling.LaunchError, match=r"2 GPUs.*Install torch and torchvision built for CUDA 12\.x"):
        scaling.run_sweeps(TINY, tmp_path / "b")
    assert not list(tmp_path.glob("b/runs/*/result.json"))


def test_a_mig_slice_has_its_share_of_the_cards_peak():
    assert published_peak("NVIDIA H100 80GB HBM3", 132, "bf16") == 989e12
    assert published_peak("NVIDIA A100-SXM4-40GB MIG 1g.5gb", 14, "bf16") == pytest.approx(312e12 * 14 / 108)
    assert published_peak("NVIDIA A100-SXM4-40GB", 108, "tf32") == 156e12
    assert published_peak("NVIDIA H200", 132, "fp32") is None


@pytest.mark.gpu
def test_this_card_does_not_beat_its_peak(tmp_path):
    train_here(tmp_path, tiny_run(model="ViT-B/16", image_size=224, precision="bf16", max_test_images=32))
    assert 0 < scaling.read_table(tmp_path)["mfu"][0] < 1 < peak_flops(CUDA, "tf32") / 1e12


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
def test_tf32_is_on_for_just_the_runs_that_ask(tmp_path, device):
    seen = []

    class Looking(scaling.StudyRecorder):
        def on_train_start(self, *arguments):
            seen.append((torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32))
            super().on_train_start(*arguments)

    runs = [tiny_run(precision=precision, budget="3 steps") for precision in ("tf32", "fp32")]
    for run in runs:
        fit(run, Resources(), [Looking(tmp_path)])
    assert seen == [(True, True), (False, False)]
    assert (outcome(tmp_path, runs[0])[1] == outcome(tmp_path, runs[1])[1]) == (device == "cpu")


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
def test_kernels_and_images_get_one_layout(tmp_path, monkeypatch, device):
    run = tiny_run(model="ConvNeXt-nano", precision="bf16", budget="3 steps")
    layouts = [
        devices.memory_format_for(new_network(tiny_run(model=model)), CUDA, precision) == torch.channels_last
        for model, precision in (("ConvNeXt-nano", "bf16"), ("ConvNeXt-nano", "fp32"), ("BiT-nano", "bf16"))
    ]
    assert layouts == [True, False, False]
    monkeypatch.setattr(module, "memory_format_for", lambda network, _, precision: torch.channels_last)
    seen = set()

    def look(layer, inputs):
        if isinstance(layer, torch.nn.Conv2d) and layer.in_channels == 3 and layer.training:
            seen.update(tensor.is_contiguous(memory_format=torch.channels_last) for tensor in (layer.weight, *inputs))

    with torch.nn.modules.module.register_module_forward_pre_hook(look):
        train_here(tmp_path, run, stop_after=1)
        train_here(tmp_path, run)
    assert seen == {True}


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
@pytest.mark.parametrize("bicubic", [False, True])
def test_parts_of_any_sizes_are_resized_together_as_pillow_would(monkeypatch, device, bicubic):
    random = np.random.default_rng(0)
    method = Image.Resampling.BICUBIC if bicubic else Image.Resampling.BILINEAR
    images = [picture(at % 3, at).resize(random.integers(4, 200, 2).tolist()) for at in range(40)]
    boxes = np.array([[*random.integers(0, np.array(image.size) // 2), *image.size] for image in images])
    boxes[::2, 2:] -= 1
    tensors = [pil_to_tensor(image).contiguous().to(device) for image in images]
    operations = []
    for count in (10, 40):
        with Watching() as watching:
            batch_resizing.resized_parts(tensors[:count], boxes[:count], 32, bicubic)
        operations.append(len(watching.results))
    assert operations[0] == operations[1]
    monkeypatch.setattr(batch_resizing, "_PIXELS_AT_ONCE", 100_000)
    for resized, image, box in zip(
        batch_resizing.resized_parts(tensors, boxes, 32, bicubic), images, boxes, strict=True
    ):
        assert (resized.cpu().int() - pil_to_tensor(image.crop(tuple(box)).resize((32, 32), method))).abs().max() <= 1


@pytest.mark.parametrize(("data", "augmentation"), [("shapes", "inception"), ("digits", "deit")])
def test_a_device_without_float64_is_never_given_any(data, augmentation):
    """The meta device stands for Apple's."""
    run = tiny_run(data=data, augmentation=augmentation, batch_size=256)
    stream = BatchStream(run, scaling.open_source(data).train)
    network = new_network(run).to("meta")
    with Watching() as watching:
        piece = stream.load(0)
        images, targets = stream.finish(piece | {name: piece[name].to("meta") for name in ("loaded", "labels")})
        score_sums(logits := network(images), targets, "softmax")
        Tally(targets.shape[1], "softmax", logits.device).add(logits, targets)
    assert {tensor.dtype for tensor in watching.results if tensor.is_meta} >= {torch.float32}
    assert not [tensor for tensor in watching.results if tensor.is_meta and tensor.dtype == torch.float64]


@pytest.mark.slow
def test_apples_gpu_gets_one_worker_which_is_a_new_interpreter(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("CUDA_VISIBLE_DEVICES")
        patch.setattr(torch.backends.mps, "is_available", lambda: True)
        patch.setattr(sys, "platform", "darwin")
        assert (devices.default_device().type, len(worker_pool.visible_gpus())) == ("mps", 1)
        assert worker_pool._needs_own_interpreter()
    monkeypatch.setattr(worker_pool, "_needs_own_interpreter", lambda: True)
    assert scaling.train_run(TINY, tmp_path, quiet=True).complete
    train_here(tmp_path / "alone", tiny_run())
    assert outcome(tmp_path, tiny_run()) == outcome(tmp_path / "alone", tiny_run())


AS_WINDOWS = """
import os, signal, sys
import pandas, scipy.optimize, seaborn, typer
del os.fork, os.register_at_fork, os.sched_getaffinity, signal.SIGUSR1, signal.SIGHUP
sys.modules["fcntl"] = sys.modules["resource"] = None
from scaling.cli import main
study = sys.argv[1]
for words in (["status"], ["runs"], ["compare"], ["report", "--out", "report"], ["run", "--out", "study"]):
    sys.argv = ["scaling", *words, study]
    try:
        main()
    except SystemExit as exit:
        print("exit", exit.code, file=sys.stderr)
"""


@pytest.mark.slow
def test_without_what_windows_lacks_analysis_works_and_training_points_to_wsl(tmp_path):
    arguments = [sys.executable, "-c", AS_WINDOWS, ROOT / "tests/stored/801ef3c/study"]
    *reading, refusal, last = subprocess.run(
        arguments, cwd=tmp_path, capture_output=True, text=True
    ).stderr.splitlines()
    assert (reading, "WSL" in refusal, last) == (["exit 0"] * 4, True, "exit 1")

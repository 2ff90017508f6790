"""The Lightning module that trains every family."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import pytorch_lightning as pl
import torch
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader

from scaling.data.augment import evaluation_framing
from scaling.data.draws import key
from scaling.data.resident import kept_on
from scaling.data.source import Joined, Source, Split, capped
from scaling.data.stream import BatchStream, Piece, make_loader
from scaling.data.subsets import take_subset
from scaling.errors import InputError
from scaling.models.build import build_model
from scaling.models.fast import speed_up
from scaling.models.trained import Weights, adapt_weights, load_trained
from scaling.study.folder import Row
from scaling.study.resources import Resources
from scaling.study.run import Run
from scaling.train import ranks, state
from scaling.train.compiling import Forward, compiled, repays_compiling
from scaling.train.optimizers import clip_gradients, make_optimizer
from scaling.train.schedules import is_validation_step, learning_rate
from scaling.train.scoring import default_head_bias, image_losses, score
from scaling.train.speed import peak_flops

Probe = Callable[[nn.Module, torch.device], Row]


class Diverged(Exception):
    """The loss is no longer a number."""

    def __init__(self, step: int) -> None:
        super().__init__(f"the loss was not finite at step {step}; lower lr, or lengthen warmup_steps")
        self.step = step


@dataclass
class Progress:
    """All that a run has to remember besides its weights and its optimiser."""

    step: int = 0
    seconds: float = 0.0
    waiting_seconds: float = 0.0
    history: list[Row] = field(default_factory=list)
    unlogged_loss: float = 0.0
    best_weights: Weights | None = None

    def best_row(self) -> Row:
        """Return the first row with the highest validation accuracy."""
        return max((row for row in self.history if "val/accuracy" in row), key=lambda row: row["val/accuracy"])


def new_network(run: Run) -> nn.Module:
    """Return a run's network as it is before the first step."""
    config = run.config
    torch.manual_seed(key("weights", config.seed))
    bias = default_head_bias(config.loss, run.architecture.classes) if config.head_bias is None else config.head_bias
    network = build_model(
        run.architecture, dropout=config.dropout, stochastic_depth=config.stochastic_depth, head_bias=bias
    )
    if run.start:
        trained = load_trained(run.start)
        if trained.fingerprint != run.start_fingerprint:
            raise InputError(f"the weights of {run.start} changed after this run was planned. Plan it again.")
        adapt_weights(network, trained.body())
    return network


class Classifier(pl.LightningModule):
    """Trains a run from its start, or from a checkpoint, as one long epoch.

    It counts steps, seeds dropout and validates by itself, since a Trainer restores neither the place in the
    data nor the random state, and pads validation data to fill its ranks.
    """

    def __init__(
        self,
        run: Run,
        source: Source,
        resources: Resources,
        checkpoint: dict[str, Any] | None = None,
        probe: Probe | None = None,
    ) -> None:
        super().__init__()
        self.run, self.source, self.resources, self.probe = run, source, resources, probe
        self.network = speed_up(new_network(run))
        self.progress = Progress(**checkpoint["progress"]) if checkpoint else Progress()
        self._resumed = checkpoint
        self._forward: Forward = self.network.__call__
        if checkpoint:
            self.network.load_state_dict(checkpoint["weights"])
        self.accumulation = resources.accumulation(run.config.batch_size)
        subset = take_subset(source, run.subset_size, run.config.subset_seed, run.config.stratified)
        self.val = capped(source.val, run.config.max_val_images)
        self.stream = BatchStream(
            run,
            Joined(subset, self.val) if run.config.refit else subset,
            pieces=self.accumulation * resources.ranks,
            decode_later=resources.decode == "gpu",
        )

    @property
    def loaders(self) -> int:
        """Only a GPU leaves cores free, and only image files are slow enough to load to need them."""
        return self.resources.loaders(wanted=self.device.type == "cuda" and self.source.encoded)

    def configure_model(self) -> None:
        if self.resources.strategy == "fsdp" and self.resources.ranks > 1:
            mesh = self.device_mesh["data_parallel"]  # type: ignore[index]
            for block in [part for name, part in self.network.named_modules() if name.split(".")[-2:-1] == ["blocks"]]:
                fully_shard(block, mesh=mesh)
            fully_shard(self.network, mesh=mesh, reshard_after_forward=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return make_optimizer(self.network, self.run.config)

    def train_dataloader(self) -> DataLoader:
        if self.device.type == "cuda" and not self.source.encoded:
            images_read = (self.run.steps - self.progress.step) * self.run.config.batch_size // self.resources.ranks
            self.stream = replace(self.stream, subset=kept_on(self.device, self.stream.subset, images_read))
        first, last = (step * self.stream.pieces for step in (self.progress.step, self.run.steps))
        numbers = range(first + ranks.rank(), last, self.resources.ranks)
        return make_loader(self.stream.load, numbers, self.loaders, self.device)

    def on_train_start(self) -> None:
        self._average = state.WeightAverage(self.network, self.run.config.weight_average)
        if self._resumed:
            state.load_optimizer(self.network, self.trainer.optimizers[0], self._resumed["optimizer"])
            self._average.load(self._resumed["average"])
            self._resumed = None
        carried = self.progress.unlogged_loss if ranks.rank() == 0 else 0.0
        self._unlogged_loss = torch.tensor([carried], dtype=torch.float64, device=self.device)
        self.is_compiled = self._warming_up = self._wants_compiling()
        if self.is_compiled:
            self._forward = compiled(self.network, self.device.type == "cuda" and self.stream.pieces == 1)
        self._clock = self._idle_since = time.perf_counter()

    def _wants_compiling(self) -> bool:
        if self.resources.compile != "auto" or self.device.type != "cuda":
            return self.resources.compile == "on"
        steps, peak = self.run.steps - self.progress.step, peak_flops(self.device, self.run.config.precision)
        return ranks.from_first(repays_compiling(self.run, steps, self.resources, peak))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        # Tensor cores take convolutions with their channels last.
        return self._forward(images.contiguous(memory_format=torch.channels_last) if images.is_cuda else images)

    def training_step(self, piece: Piece, index: int) -> torch.Tensor:
        config = self.run.config
        with torch.autocast(self.device.type, enabled=False):
            images, targets = self.stream.finish(piece)
        self.progress.waiting_seconds += time.perf_counter() - self._idle_since
        if config.dropout or config.stochastic_depth:
            torch.manual_seed(key("dropout", config.seed, piece["number"]))
        loss = image_losses(self(images), targets, config.loss, config.label_smoothing).sum() / config.batch_size
        self._unlogged_loss += loss.detach()
        # Lightning averages gradients over pieces, which may differ in size. This makes that average a sum.
        return loss * self.stream.pieces

    def on_train_batch_end(self, outputs: Any, piece: Piece, index: int) -> None:
        # Lightning calls this after the callbacks, so validation and checkpoints do not count as waiting.
        self._idle_since = time.perf_counter()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.run.config.clip_norm:
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            clip_gradients(weights, self.run.config.clip_norm)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(self.run.config, self.progress.step, self.run.steps)

    def end_step(self) -> None:
        """Count a finished step, and log and validate where it is time to."""
        run, progress = self.run, self.progress
        progress.step += 1
        if self._warming_up and progress.step < run.steps:
            # This step was mostly compiling, which says nothing about what the model costs.
            self._warming_up, self._clock = False, time.perf_counter()
        validate = progress.step == run.steps or is_validation_step(progress.step, run.config.eval_every)
        self._average.update(progress.step)
        if progress.step == run.steps:
            self._average.apply()
        if not validate and progress.step % run.config.log_every:
            return
        with self.off_the_clock():
            logged_step = progress.history[-1]["step"] if progress.history else 0
            row = {
                "step": progress.step,
                "images_seen": progress.step * run.config.batch_size,
                "train_flops": progress.step * run.step_flops,
                "train_seconds": progress.seconds,
                "lr": learning_rate(run.config, progress.step - 1, run.steps),
                "train/loss": ranks.summed(self._unlogged_loss)[0] / (progress.step - logged_step),
            }
            self._unlogged_loss.zero_()
            # A refit trains on the validation images, so a score on them would mean nothing.
            if validate and not run.config.refit:
                row |= self.evaluate(self.val, "val")
            if validate and self.probe and math.isfinite(row["train/loss"]):
                row |= self.probe(self.network.eval(), self.device)
                self.network.train()
            if not all(math.isfinite(value) for value in row.values()):
                raise Diverged(progress.step)
            progress.history.append(row)
            if validate and run.config.early_stopping and progress.best_row() is row:
                progress.best_weights = state.gather_weights(self.network)

    @contextmanager
    def off_the_clock(self) -> Iterator[None]:
        """Leave the time spent in a block, such as validation or a checkpoint, out of `train_seconds`."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.progress.seconds += time.perf_counter() - self._clock
        yield
        self._clock = time.perf_counter()

    def evaluate(self, split: Split, name: str) -> Row:
        """Return `<name>/accuracy` and `<name>/loss` of the current weights."""
        config = self.run.config
        self.network.eval()
        with self.trainer.precision_plugin.forward_context():
            scores = score(
                self.network,
                split,
                evaluation_framing(self.run),
                loss=config.loss,
                batch_size=2 * -(-config.batch_size // self.stream.pieces),
                device=self.device,
                loader_workers=self.loaders,
            )
        self.network.train()
        return {f"{name}/{metric}": value for metric, value in scores.items()}

    def final_metrics(self) -> Row:
        """Score the test split, once. Under early stopping the best weights take the place of the last."""
        config, last = self.run.config, self.progress.history[-1]
        metrics = {"train_seconds": last["train_seconds"], "train/loss": last["train/loss"]}
        seconds, peak = last["train_seconds"], self.resources.ranks * peak_flops(self.device, config.precision)
        metrics |= {"images_per_second": self.run.images_seen / seconds, "mfu": self.run.train_flops / seconds / peak}
        metrics["data_wait_share"] = self.progress.waiting_seconds / seconds
        if not config.refit:
            best = self.progress.best_row()
            kept = best if config.early_stopping else last
            metrics |= {"best_step": best["step"], "val/accuracy": kept["val/accuracy"], "val/loss": kept["val/loss"]}
            metrics |= {"val/best_accuracy": best["val/accuracy"], "val/final_accuracy": last["val/accuracy"]}
        if self.progress.best_weights:
            state.load_weights(self.network, self.progress.best_weights)
        if config.max_test_images != 0:
            test = capped(self.source.test, config.max_test_images)
            metrics |= self.evaluate(test, "test") | {"test/images": len(test)}
        if not all(map(math.isfinite, metrics.values())):
            raise Diverged(self.progress.step)
        return metrics

    def checkpoint(self) -> dict[str, Any]:
        """Return all that is needed to continue. Every rank must call this."""
        self.progress.unlogged_loss = ranks.summed(self._unlogged_loss)[0]
        return {
            "progress": vars(self.progress),
            "weights": state.gather_weights(self.network),
            "optimizer": state.gather_optimizer(self.network, self.trainer.optimizers[0]),
            "average": self._average.gather(),
        }

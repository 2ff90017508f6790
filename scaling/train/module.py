"""The LightningModule that trains every family.

A step's batch is cut into *pieces*: one for each pass of gradient accumulation on each rank.
"""

import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.strategies import ModelParallelStrategy
from torch import nn
from torch.distributed.fsdp import FSDPModule, fully_shard

from scaling.data.keyed_random import key
from scaling.data.transforms.augment import one_hot
from scaling.errors import InputError, ScalingWarning, require
from scaling.models.fast import speed_up
from scaling.models.head import set_head
from scaling.models.layers import batch_norms
from scaling.study.resources import Resources
from scaling.study.run import Run, check_sharding
from scaling.train import ranks, state
from scaling.train.averaging import WeightAverage
from scaling.train.closed_form_head import fit_head
from scaling.train.compiling import Forward, can_compile, compiled, repays_compiling
from scaling.train.data_module import Batch, RunData
from scaling.train.devices import allow_tf32, memory_format_for
from scaling.train.history import History
from scaling.train.memory import recompute_activations
from scaling.train.objectives import make_objective
from scaling.train.optimizers import TORCH_OPTIMIZERS, clip_gradients, network_optimizer
from scaling.train.probing import Probe
from scaling.train.recorder import StudyRecorder, find_callback
from scaling.train.schedules import Schedule
from scaling.train.scoring import mean_scores, score_sums, zero_score_sums
from scaling.train.speed import peak_flops
from scaling.train.starting import class_shares, new_network, whiten_first_layer


def _may_use_any_generator(run: Run) -> bool:
    """Tell whether a step runs code that is not ours, and so may draw from Python's or NumPy's random numbers."""
    architecture = run.architecture
    is_untrained_timm_model = architecture.timm_name and not run.start
    if run.user_code or architecture.hf_config or is_untrained_timm_model:
        return True
    return run.config.objective != "classify" or run.config.optimizer not in (*TORCH_OPTIMIZERS, "muon")


def _is_block(module_name: str) -> bool:
    parent = module_name.rpartition(".")[0]
    return parent == "blocks" or parent.endswith(".blocks")


class Classifier(pl.LightningModule):
    """A run's network, loss, optimiser and schedule, for any Trainer. Training ends with the run's budget.

    It takes batches of images in [-1, 1] and their labels, from `RunData` or from a loader of your own, and logs
    `train/loss`, `val/accuracy`, `val/loss`, `test/accuracy` and `test/loss`. `network` is the model.
    """

    def __init__(self, run: Run | Mapping[str, Any], resources: Resources | Mapping[str, Any] | None = None) -> None:
        super().__init__()
        # Plain values go into a Trainer's checkpoints, and come back from `load_from_checkpoint`.
        require(isinstance(run, Run | Mapping), "a Classifier's run", run, "what scaling.plan_run returns")
        require(isinstance(resources, Resources | Mapping | None), "resources", resources, "a scaling.Resources")
        self.run = run if isinstance(run, Run) else Run(**run)
        self.resources = resources if isinstance(resources, Resources) else Resources(**resources or {})
        self.save_hyperparameters({"run": self.run.model_dump(mode="json"), "resources": self.resources.model_dump()})
        network = new_network(self.run)
        objective = make_objective(network, self.run)
        config = self.run.config
        # `speed_up` knows only our own and timm's blocks. It keeps the logits as they are, but not the values inside
        # the network, which an objective that trains no head may read.
        uses_fast_layers = self.resources.fast_layers and not self.run.user_code and objective.trains_head
        self.network = speed_up(network) if uses_fast_layers else network
        self.objective = objective
        if self.resources.recompute:
            recompute_activations(self.network)
        self._classifies = config.objective == "classify"
        self._has_dropout = bool(config.dropout or config.stochastic_depth)
        self._uses_any_generator = _may_use_any_generator(self.run)
        self._norms = batch_norms(network)
        self._norm_momenta = [layer.momentum for layer in self._norms]
        # Not the Trainer's `global_step`, which starts at 0 when a run continues from its study.
        self.steps_done = 0
        self._compiled: Forward | None = None
        self._layout = torch.contiguous_format

    @property
    def is_compiled(self) -> bool:
        return self._compiled is not None

    def trained_weights(self) -> dict[str, nn.Parameter]:
        """Return the network's parameters by their names, and any that the objective has."""
        return dict(self.network.named_parameters()) | dict(self.objective.named_parameters(prefix="(objective)"))

    def prepare_scoring(self) -> None:
        """Give all ranks the same buffers, and fit a head if the objective trains none. Every rank must call this."""
        state.share_buffers(self.network)
        if self.objective.trains_head:
            return
        data = getattr(self.trainer, "datamodule", None)
        if isinstance(data, RunData):
            fit_head(self, data)

    def _adopt_batch_split(self, trainer: Any) -> None:
        """Record in the run, and so in its id, how this Trainer splits a batch. That changes what BatchNorm sees."""
        rank_count = trainer.num_devices * trainer.num_nodes
        split = (rank_count, trainer.accumulate_grad_batches)
        if trainer.state.fn != "fit" or split == self.run.batch_split:
            return
        planned = self.run
        self.run = planned.changed(batch_split=split)
        if isinstance(trainer.datamodule, RunData) and trainer.datamodule.run.id == planned.id:
            trainer.datamodule.run = self.run

    def configure_callbacks(self) -> list[pl.Callback]:
        """Add what the run's settings call for, so that no Trainer leaves it out."""
        config = self.run.config
        trainer = self.trainer
        trains_batch_norm = self._norms and config.freeze != "body"
        if trains_batch_norm:
            self._adopt_batch_split(trainer)
        needed: list[pl.Callback] = []
        if config.weight_average and not find_callback(trainer, WeightAverage):
            needed.append(WeightAverage(config.weight_average))
        needs_history = config.early_stopping or find_callback(trainer, StudyRecorder) is not None
        if needs_history and not find_callback(trainer, History):
            needed.append(History())
        return needed

    def _run_data(self, setting: str, way_out: str) -> RunData:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, RunData):
            raise InputError(f"{setting} reads the run's own data. Fit with RunData(run), or {way_out}.")
        return data

    def _learn_from_data(self) -> None:
        """Set what the run takes from its training images before the first step."""
        config = self.run.config
        if config.init == "probe" and not self.steps_done:
            # A random head's large first gradients would distort the features (Kumar et al., arXiv 2202.10054).
            source = self._run_data("init: probe", way_out="remove init").source
            head = Probe(self.run, source, self.resources, self.trainer.strategy.root_device).head
            set_head(self.network, head.weight, head.bias)
        if config.whiten and not self.steps_done:
            whiten_first_layer(self.network, self.run, self._run_data("whiten", way_out="set whiten to false"))
        if config.balance_classes:
            data = self._run_data("balance_classes", way_out="set it to false")
            self.objective.class_shares = class_shares(self.run, data)

    def setup(self, stage: str) -> None:
        config = self.run.config
        if stage == "fit":
            self._learn_from_data()
        # By default convolutions round to TF32 and matrix products do not, so fp32 would mean less for one family.
        is_tf32 = config.precision == "tf32"
        self._tf32_before = allow_tf32(matrices=is_tf32, convolutions=is_tf32)
        self._set_memory_layout()

    def _set_memory_layout(self) -> None:
        # FSDP shards only contiguous weights, and a user's own layers may count on contiguous images.
        if not isinstance(self.trainer.strategy, ModelParallelStrategy) and not self.run.user_code:
            self._layout = memory_format_for(self.network, self.trainer.strategy.root_device, self.run.config.precision)
        if self._layout == torch.channels_last:
            for layer in self.network.modules():
                if isinstance(layer, nn.Conv2d):
                    layer.weight.data = layer.weight.data.contiguous(memory_format=self._layout)

    def teardown(self, stage: str) -> None:
        allow_tf32(*self._tf32_before)

    def configure_model(self) -> None:
        """Under FSDP, shard each child of a module named `blocks`, and then the rest of the network."""
        if self.device_mesh is not None and not isinstance(self.network, FSDPModule):
            check_sharding(self.run)
            mesh = self.device_mesh["data_parallel"]
            blocks = [layer for name, layer in self.network.named_modules() if _is_block(name)]
            for block in blocks:
                fully_shard(block, mesh=mesh)
            fully_shard(self.network, mesh=mesh, reshard_after_forward=True)

    def configure_optimizers(self) -> Any:
        # Under fp16's loss scaling a fused optimiser unscales the gradients itself, after they have been clipped.
        fused = getattr(self.trainer.precision_plugin, "scaler", None) is None
        optimizer = network_optimizer(self.network, self.trained_weights(), self.run.config, fused=fused)
        schedule = Schedule(optimizer, self.run.config, self.run.steps, self.steps_done)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["steps_done"] = self.steps_done

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.steps_done = checkpoint["steps_done"]

    def _wants_compiling(self) -> bool:
        if self.resources.compile != "auto":
            return self.resources.compile == "on"
        if self.device.type != "cuda" or self.resources.recompute:
            return False
        steps_left = self.run.steps - self.steps_done
        peak = peak_flops(self.device, self.run.config.precision)
        # A peak that is measured may differ between ranks, so the first rank decides for all.
        repays = ranks.from_first(repays_compiling(self.run, steps_left, self.resources, peak))
        return repays and can_compile(self.device)

    def on_train_start(self) -> None:
        passes = self.trainer.accumulate_grad_batches
        self._pieces = passes * self.trainer.world_size
        for norm, momentum in zip(self._norms, self._norm_momenta, strict=True):
            if momentum and passes > 1:
                # Statistics update in every pass. This keeps their change per step what it is without accumulation.
                norm.momentum = 1 - (1 - momentum) ** (1 / passes)
        if self._classifies and self._wants_compiling():
            self._compiled = compiled(self.network, cuda_graphs=self.device.type == "cuda" and self._pieces == 1)
        self.trainer.should_stop |= self.steps_done >= self.run.steps

    def _precision(self) -> AbstractContextManager[Any]:
        if self.run.config.precision != "bf16":
            return nullcontext()
        # Inside a Trainer's own autocast, cached copies of the weights would outlive the optimiser's step.
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return logits [n, classes] for images [n, 3, size, size] in [-1, 1]."""
        if self._layout != torch.contiguous_format:
            images = images.contiguous(memory_format=self._layout)
        network = self._compiled if self._compiled and self.network.training else self.network
        with self._precision():
            return network(images.to(self.dtype))

    def _targets(self, labels: torch.Tensor) -> torch.Tensor:
        """Return [n, classes] targets. `RunData` gives those already, and a user's loader may give class numbers."""
        if labels.is_floating_point():
            return labels
        return one_hot(labels.long().view(len(labels), -1), self.run.architecture.classes)

    def on_train_batch_start(self, batch: Any, index: int) -> int | None:
        # A Trainer with `min_steps` or `min_epochs` would go on past the schedule's end. -1 ends the epoch.
        return -1 if self.steps_done >= self.run.steps else None

    def _seed_pass(self, index: int) -> None:
        """Seed a pass by its step and its piece of the batch, since no Trainer restores the random state."""
        trainer = self.trainer
        pass_in_step = index % trainer.accumulate_grad_batches
        piece = pass_in_step * trainer.world_size + trainer.global_rank
        seed = key("dropout", self.run.config.seed, self.steps_done * self._pieces + piece)
        if self._uses_any_generator:
            state.reseed(seed)
        else:
            torch.manual_seed(seed)

    def share_of_loss(self, batch: Any, index: int) -> torch.Tensor:
        """Return what one piece of a batch adds to the mean loss of the whole."""
        config = self.run.config
        images, labels = batch
        if self._has_dropout or self._uses_any_generator:
            self._seed_pass(index)
        if config.freeze:
            # A frozen BatchNorm keeps its statistics too.
            for norm in self._norms:
                is_frozen = norm.affine and not norm.weight.requires_grad
                norm.train(not is_frozen)
        if self._classifies:
            losses = self.objective.losses(self, images, self._targets(labels))
        else:
            with self._precision():
                losses = self.objective.losses(self.network, images.to(self.dtype), self._targets(labels)).float()
        # The pieces of one of our batches may differ in size, so each counts by its share of the whole.
        whole_batch_size = config.batch_size if isinstance(batch, Batch) else len(losses) * self._pieces
        return losses.sum() / whole_batch_size

    def training_step(self, batch: Any, index: int) -> dict[str, torch.Tensor]:
        share = self.share_of_loss(batch, index)
        # Lightning averages gradients over the pieces. This makes that average a sum.
        loss = share * self._pieces
        if self.loggers or self.steps_done % self.run.config.log_every == 0:
            self.log("train/loss", loss, prog_bar=True)
        return {"loss": loss, "share": share.detach()}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self._uses_any_generator:
            # The same seed on every rank, or an optimiser that draws random numbers would make their weights differ.
            state.reseed(key("optimizer", self.run.config.seed, self.steps_done))
        if self.run.config.clip_norm:
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            clip_gradients(weights, self.run.config.clip_norm)

    def optimizer_step(self, *arguments: Any, **options: Any) -> None:
        super().optimizer_step(*arguments, **options)
        self.steps_done += 1
        self.trainer.should_stop |= self.steps_done >= self.run.steps

    def on_train_end(self) -> None:
        stopped_on_purpose = self.trainer.should_stop or self.trainer.fast_dev_run  # type: ignore[attr-defined]
        if self.steps_done < self.run.steps and not stopped_on_purpose:
            warnings.warn(
                f"the Trainer's limit ended training at step {self.steps_done:,} of {self.run.steps:,}, before the "
                "learning rate had come down. Raise max_epochs or max_steps, or plan the run with a smaller budget.",
                ScalingWarning,
                stacklevel=2,
            )

    def on_validation_epoch_start(self) -> None:
        self.prepare_scoring()
        self._sums = zero_score_sums(self.device)

    def validation_step(self, batch: Any, index: int) -> None:
        images, labels = batch
        self._sums += score_sums(self(images), self._targets(labels), self.run.config.loss)

    def _log_scores(self, split: str) -> None:
        # Summed over images and ranks before dividing, since batches differ in size.
        sums = self.trainer.strategy.reduce(self._sums, reduce_op="sum").tolist()
        for name, value in mean_scores(sums, split).items():
            self.log(name, self._sums.new_tensor(value), prog_bar=True, sync_dist=True)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_start(self) -> None:
        self.on_validation_epoch_start()

    def test_step(self, batch: Any, index: int) -> None:
        self.validation_step(batch, index)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

"""The stock stack, as a competent user would write it: timm, a torchvision DataLoader and a plain Lightning Trainer.

It gets the same models, images, augmentation, batch, steps, schedule and evaluation as a run of ours.
"""

import logging
import time
import warnings

import numpy as np
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms

import scaling
from scaling.data.transforms.framing import Framing
from scaling.train.schedules import learning_rate

warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
for library in ("pytorch_lightning", "lightning_fabric"):
    logging.getLogger(library).setLevel(logging.ERROR)

_MOST_PICTURES_BYTES = 200_000_000


def transform(size, augmentation):
    crops = {
        "none": [],
        "pad_crop": [transforms.RandomCrop(size, padding=size // 8), transforms.RandomHorizontalFlip()],
        "inception": [transforms.RandomResizedCrop(size, scale=(0.05, 1)), transforms.RandomHorizontalFlip()],
    }
    return transforms.Compose([*crops[augmentation], transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.5] * 3)])


class Pictures(Dataset):
    """An in-memory split, served one PIL image at a time as torchvision's own data sets are.

    At 224 px only its first thousand images or so are held, which is enough to time a step.
    """

    def __init__(self, split, size, augmentation):
        held, framing = np.arange(min(len(split), _MOST_PICTURES_BYTES // (3 * size**2))), Framing(size)
        self.pixels = split.render(split.load(held, framing), framing).permute(0, 2, 3, 1).contiguous().numpy()
        self.labels = split.labels(held)[:, 0]
        self.transform = transform(size, augmentation)

    def __len__(self):
        return len(self.pixels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.pixels[index])), self.labels[index]


class Plain(pl.LightningModule):
    def __init__(self, run):
        super().__init__()
        self.run, self.network, self.started = run, scaling.build_model(run.architecture), []

    def on_train_batch_start(self, batch, index):
        self.started.append(time.perf_counter())

    def training_step(self, batch, index):
        return F.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch, index):
        self.log(
            "accuracy", (self.network(batch[0]).argmax(dim=1) == batch[1]).float().mean(), batch_size=len(batch[1])
        )

    test_step = validation_step

    def configure_optimizers(self):
        config, named = self.run.config, list(self.network.named_parameters())
        kernels = {name for name, weight in named if name.endswith("weight") and weight.ndim > 1}
        groups = [
            {"params": [weight for name, weight in named if name in kernels], "weight_decay": config.weight_decay},
            {"params": [weight for name, weight in named if name not in kernels], "weight_decay": 0},
        ]
        optimizer = torch.optim.AdamW(groups, lr=1)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: learning_rate(config, step, self.run.steps)
        )
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def train(run, workers=0, evaluate=True):
    """Train one run. Return its test accuracy, and its median seconds per step."""
    pl.seed_everything(run.config.seed, verbose=False)
    source, size, batch = scaling.open_source(run.config.data), run.architecture.image_size, run.config.batch_size
    pictures, module = Pictures(source.train, size, run.config.augmentation), Plain(run)
    on_gpu = torch.cuda.is_available()
    sampler = RandomSampler(pictures, num_samples=run.images_seen)
    trainer = pl.Trainer(
        devices=1,
        max_steps=run.steps,
        precision="bf16-mixed" if run.config.precision == "bf16" else "32-true",
        gradient_clip_val=run.config.clip_norm,
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(module, DataLoader(pictures, batch, sampler=sampler, num_workers=workers, pin_memory=on_gpu))
    step_seconds = float(np.median(np.diff(module.started)))
    if not evaluate:
        return None, step_seconds
    val, test = (
        DataLoader(Pictures(split, size, "none"), 2 * batch, num_workers=workers) for split in (source.val, source.test)
    )
    trainer.validate(module, val, verbose=False)
    return trainer.test(module, test, verbose=False)[0]["accuracy"], step_seconds

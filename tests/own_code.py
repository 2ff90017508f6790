"""A user's own files, as text."""

NET = """\
from torch import nn

from parts import block


def build(num_classes, image_size, width=8):
    layers = block(3, width), block(width, 2 * width), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1)
    return nn.Sequential(*layers, nn.Linear(2 * width, num_classes))
"""
PARTS = """\
from torch import nn


def block(before, after):
    return nn.Sequential(nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU())
"""
OBJECTIVE = """\
import torch

import scaling


class Tempered(scaling.Objective):
    def __init__(self, network, run, noise=0.1):
        super().__init__(network, run)
        self.noise, self.scale = noise, torch.nn.Parameter(torch.ones(()))

    def losses(self, network, images, targets):
        return self.label_losses(self.scale * network(images + self.noise * torch.randn_like(images)), targets)
"""


def write_code(folder, net=NET):
    """Return the `model` and the `objective` that the files give."""
    for name, text in (("net", net), ("parts", PARTS), ("losses", OBJECTIVE)):
        (folder / f"{name}.py").write_text(text)
    return f"{folder}/net.py:build", f"{folder}/losses.py:Tempered"

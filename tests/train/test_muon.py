"""Our Muon takes timm's steps."""

import copy

import pytest
import timm.optim
import torch
from torch import nn

from scaling.train.muon import QuickMuon


@pytest.mark.parametrize("options", [{}, {"nesterov": True, "ns_steps": 3}])
def test_the_batched_step_is_timms_up_to_its_bf16(options):
    torch.manual_seed(0)
    start = nn.Sequential(nn.Conv2d(3, 8, 3), nn.Flatten(), nn.Linear(32, 16), nn.Tanh(), nn.Linear(16, 32))
    gradients = [[torch.randn_like(weight) for weight in start.parameters()] for _ in range(4)]
    moves = []
    for kind in (QuickMuon, timm.optim.Muon):
        network = copy.deepcopy(start)
        optimizer = kind(network.parameters(), lr=0.01, weight_decay=0.5, momentum=0.85, **options)
        for step in gradients:
            for weight, gradient in zip(network.parameters(), step, strict=True):
                weight.grad = gradient.clone()
            optimizer.step()
        moves.append([after - before for after, before in zip(network.parameters(), start.parameters(), strict=True)])
    for ours, theirs in zip(*moves, strict=True):
        assert (ours - theirs).norm() < (0.05 if ours.ndim > 1 else 1e-4) * theirs.norm()

"""Exporting a model as ONNX. The graph takes uint8 pixels, so its user has no normalisation to get wrong."""

import importlib.util
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from scaling.deploy.labelling import probabilities_of
from scaling.errors import InputError, first_line

# ONNX Runtime sums in another order than torch, so probabilities may differ by rounding, but by no more.
_TOLERANCE = 1e-3
# The graph is traced on two images, and checked on a batch of two and a batch of one to show that its size is free.
_CHECKED_IMAGES = 3


class _FromBytes(nn.Module):
    def __init__(self, network: nn.Module, config: dict[str, Any]) -> None:
        super().__init__()
        self.network = network
        self.config = {key: config[key] for key in ("loss", "temperature")}

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        images = pixels.permute(0, 3, 1, 2).float() * (2 / 255) - 1
        return probabilities_of(self.network(images), self.config)


def require_onnx() -> None:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise InputError("--onnx needs optional libraries: pip install 'vit-scaling[onnx]'.")


def write_onnx(network: nn.Module, config: dict[str, Any], path: Path) -> None:
    """Write a graph from uint8 `pixels` [batch, size, size, 3] to `probabilities`, and check it against the network."""
    import onnxruntime

    size = config["preprocessing"]["size"]
    module = _FromBytes(network, config).eval()
    pixels = torch.randint(
        256, (_CHECKED_IMAGES, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                module,
                (pixels[:2],),
                input_names=["pixels"],
                output_names=["probabilities"],
                dynamic_shapes=[{0: "batch"}],
                verbose=False,
            )
        program.model.metadata_props.update({key: json.dumps(config[key]) for key in ("label_names", "preprocessing")})
        # The exporter notes the source file of every node, with its path on this machine.
        for node in program.model.graph.all_nodes():
            node.metadata_props.clear()
        program.save(path)
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        outputs = [session.run(None, {"pixels": batch.numpy()})[0] for batch in pixels.split(2)]
        onnx_probabilities = torch.cat([torch.from_numpy(output) for output in outputs])
    except OSError:  # A full disk, say, is not the network's fault.
        raise
    except Exception as error:  # The exporter's and the runtime's errors share no base class.
        cause = first_line(error.__cause__ or error)
        raise InputError(f"this network cannot be written as ONNX ({cause}). Export it without --onnx.") from None
    with torch.no_grad():
        gap = float((onnx_probabilities - module(pixels)).abs().max())
    if gap > _TOLERANCE:
        raise InputError(f"as ONNX, this network's probabilities are off by {gap:.2g}. Export it without --onnx.")

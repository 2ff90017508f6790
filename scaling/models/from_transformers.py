"""Image classifiers of the transformers library, as plain modules from images to logits."""

import inspect
import json
from typing import Any

import torch
from torch import nn


class TransformersClassifier(nn.Module):
    def __init__(self, config: str, classes: int) -> None:
        import transformers

        super().__init__()
        model_config = transformers.AutoConfig.for_model(**json.loads(config), num_labels=classes)
        self.model: Any = transformers.AutoModelForImageClassification.from_config(model_config, dtype=torch.float32)
        self._options: dict[str, bool] = {}
        if "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters:
            self._options["interpolate_pos_encoding"] = True

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.model(pixel_values=images, **self._options).logits

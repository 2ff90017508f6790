"""What a model's first layer and its position embeddings have learned."""

import numpy as np
import torch
import torch.nn.functional as F
from timm.models.vision_transformer import VisionTransformer
from torch import nn

from scaling.errors import counted

# The paper shows this many principal components of its ViT's filters.
_MOST_FILTERS = 28


def first_convolution(network: nn.Module) -> nn.Conv2d | None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer.weight.shape[1] == 3:
            return layer
    return None


@torch.no_grad()
def filters(network: nn.Module) -> tuple[np.ndarray, bool]:
    """Return up to 28 RGB images [n, size, size, 3], and whether they are principal components.

    A ViT gives the principal components of its patch projection. Other networks give their strongest first filters.
    """
    first = first_convolution(network)
    assert first is not None
    flat = first.weight.flatten(1).cpu()
    is_projection = isinstance(network, VisionTransformer) and first is network.patch_embed.proj
    if is_projection:
        # Centred, n filters span only n - 1 directions.
        flat = torch.linalg.svd(flat - flat.mean(dim=0), full_matrices=False).Vh[: len(flat) - 1]
    else:
        flat = flat[flat.norm(dim=1).argsort(descending=True)]
    images = flat[:_MOST_FILTERS].view(-1, *first.weight.shape[1:])
    return images.permute(0, 2, 3, 1).numpy(), is_projection


@torch.no_grad()
def position_similarity(vit: VisionTransformer) -> np.ndarray | None:
    """Return [row, column, row, column] cosine similarities between positions, or None without embeddings."""
    if vit.pos_embed is None:
        return None
    grid = vit.patch_embed.grid_size[0]
    # Our 2-D embedding is added in `pos_drop`, which otherwise does nothing in evaluation mode.
    table = vit.pos_drop(vit.pos_embed)[0, -grid * grid :].cpu()
    if not table.any():
        return None
    unit = F.normalize(table, dim=1)
    return (unit @ unit.T).view(grid, grid, grid, grid).numpy()


@torch.no_grad()
def tensor_shapes(vit: VisionTransformer, image: torch.Tensor) -> list[tuple[str, tuple[int, ...]]]:
    """Return the shapes that one image [3, size, size] takes from pixels to logits, traced from the model."""
    shapes = [("image", tuple(image.shape))]
    embedding = vit.patch_embed
    grid = embedding.grid_size[0]
    if hasattr(embedding, "backbone"):
        shapes.append(("ResNet feature map", tuple(embedding.backbone(image[None]).shape[1:])))
    else:
        shapes.append(("patches, flattened", (grid * grid, image.numel() // grid**2)))
    tokens = vit.forward_features(image[None])
    return [
        *shapes,
        ("projected to tokens", tuple(embedding(image[None]).shape[1:])),
        ("with class token" if vit.num_prefix_tokens else "with positions", tuple(tokens.shape[1:])),
        (f"after {counted(len(vit.blocks), 'block')}", tuple(tokens.shape[1:])),
        ("class token" if vit.global_pool == "token" else "mean token", tuple(vit.pool(tokens).shape[1:])),
        ("logits", tuple(vit.forward_head(tokens).shape[1:])),
    ]

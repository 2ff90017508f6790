"""A ViT's attention maps, their mean distance, and attention rollout."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from timm.models.vision_transformer import VisionTransformer

from scaling.train.devices import sum_dtype

# A head's reach is its mean distance as a share of uniform attention's. A head is local if that is under this.
LOCAL_REACH = 0.5


@torch.no_grad()
def visit_attention(vit: VisionTransformer, images: torch.Tensor, visit: Callable[[int, torch.Tensor], object]) -> None:
    """Run images through a ViT, handing `visit` each layer's number and its [images, heads, query, key] map.

    Fused attention never forms the maps, so they are rebuilt from the queries and keys, one layer at a time.
    """

    def rebuild(layer: int, attention: Any, _module: object, _inputs: object, packed: torch.Tensor) -> None:
        # From [images, tokens, 3 * heads * width] to three of [images, heads, tokens, width].
        queries, keys, _ = packed.unflatten(2, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
        logits = attention.q_norm(queries) @ attention.k_norm(keys).mT * attention.scale
        if hasattr(attention, "relative_bias"):
            logits = logits + attention.relative_bias()
        visit(layer, logits.softmax(dim=-1))

    layers: list[Any] = [block.attn for block in vit.blocks]
    hooks = [layer.qkv.register_forward_hook(partial(rebuild, number, layer)) for number, layer in enumerate(layers)]
    try:
        vit(images)
    finally:
        for hook in hooks:
            hook.remove()


def mean_distance(maps: torch.Tensor, grid: int, image_size: int) -> torch.Tensor:
    """Return [..., heads] distances in input pixels, weighted by attention and averaged over queries.

    The class token has no position, so it is dropped, and what is left of each query's attention is renormalised.
    """
    offsets = torch.arange(grid, dtype=sum_dtype(maps.device), device=maps.device) * image_size / grid
    positions = torch.cartesian_prod(offsets, offsets)
    distances = (positions[:, None] - positions).norm(dim=2)
    weights = maps[..., -grid * grid :, -grid * grid :].to(offsets.dtype)
    # A query that attends only to the class token has no weight left, and gets the distance 0.
    total_weights = weights.sum(dim=-1).clamp(min=torch.finfo(weights.dtype).tiny)
    by_query = (weights * distances).sum(dim=-1) / total_weights
    return by_query.mean(dim=-1)


def uniform_distance(grid: int, image_size: int) -> float:
    return float(mean_distance(torch.ones(grid * grid, grid * grid), grid, image_size))


def attention_distances(vit: VisionTransformer, batches: Iterable[torch.Tensor]) -> np.ndarray:
    """Return [layers, heads] mean distances over all images, holding one batch at a time."""
    totals: dict[int, torch.Tensor] = {}
    count = 0
    grid = vit.patch_embed.grid_size[0]

    def add(size: int, layer: int, maps: torch.Tensor) -> None:
        totals[layer] = totals.get(layer, 0) + mean_distance(maps, grid, size).sum(dim=0)

    for images in batches:
        visit_attention(vit, images, partial(add, images.shape[-1]))
        count += len(images)
    return torch.stack(list(totals.values())).cpu().numpy() / count


def rollout(vit: VisionTransformer, images: torch.Tensor) -> np.ndarray:
    """Return [images, grid, grid]: each patch's share in the classifier's input (Abnar and Zuidema 2020)."""
    grid = vit.patch_embed.grid_size[0]
    flow = torch.eye(vit.num_prefix_tokens + grid * grid, device=images.device)

    def add_layer(_layer: int, maps: torch.Tensor) -> None:
        nonlocal flow
        # The identity stands for the residual connection.
        mixing = (maps.mean(dim=1) + torch.eye(maps.shape[-1], device=maps.device)) / 2
        flow = mixing @ flow

    visit_attention(vit, images, add_layer)
    shares = flow[:, 0] if vit.global_pool == "token" else flow[:, vit.num_prefix_tokens :].mean(dim=1)
    return shares[:, -grid * grid :].view(-1, grid, grid).cpu().numpy()

"""The position embeddings that timm's ViT lacks, and resizing learned ones for another resolution."""

from typing import Any

import torch
import torch.nn.functional as F
from timm.layers import build_sincos2d_pos_embed
from timm.models.vision_transformer import VisionTransformer
from torch import nn


class GridPositions(nn.Module):
    """The paper's 2-D embedding: half of the width is learned for each row, and half for each column."""

    def __init__(self, grid: int, width: int, prefix_tokens: int) -> None:
        super().__init__()
        self.rows = nn.Parameter(0.02 * torch.randn(grid, 1, width // 2))
        self.columns = nn.Parameter(0.02 * torch.randn(1, grid, width - width // 2))
        self.prefix_tokens = prefix_tokens

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        grid = len(self.rows)
        table = torch.cat([self.rows.expand(-1, grid, -1), self.columns.expand(grid, -1, -1)], dim=2)
        return tokens + F.pad(table.flatten(0, 1), (0, 0, self.prefix_tokens, 0))


class RelativeBias(nn.Module):
    """A learned attention bias for each head and offset between two tokens. At first it favours near tokens."""

    # Offsets beyond this count alike (Shaw et al. 2018), so that the table suits any resolution.
    REACH = 3
    # The logit lost for each token of distance, from the first head to the last.
    SLOPES = (1.5, 0.5)
    # The table is stored divided by this gain, so that the shared learning rate moves the bias far enough.
    GAIN = 4

    def __init__(self, grid: int, heads: int, prefix_tokens: int) -> None:
        super().__init__()
        steps = torch.arange(-self.REACH, self.REACH + 1.0)
        distances = torch.cartesian_prod(steps, steps).norm(dim=1)
        self.table = nn.Parameter(-torch.linspace(*self.SLOPES, heads)[:, None] * distances / self.GAIN)
        cells = torch.cartesian_prod(torch.arange(grid), torch.arange(grid))
        offsets = (cells[:, None] - cells).clamp(-self.REACH, self.REACH)
        rows, columns = (offsets + self.REACH).unbind(2)
        # For each pair of tokens, the entry of `table` that holds their offset.
        self.register_buffer("entries", rows * len(steps) + columns, persistent=False)
        self.prefix_tokens = prefix_tokens

    def forward(self) -> torch.Tensor:
        """Return [heads, tokens, tokens]. A prefix token, such as the class token, has no bias."""
        bias = self.GAIN * self.table[:, self.get_buffer("entries")]
        return F.pad(bias, (self.prefix_tokens, 0, self.prefix_tokens, 0))


def _add_relative_bias(attention: Any, inputs: tuple[torch.Tensor], options: dict[str, Any]) -> Any:
    return inputs, options | {"attn_mask": attention.relative_bias()}


def replace_positions(vit: VisionTransformer, kind: str) -> None:
    """Swap a ViT's learned 1-D embedding for `none`, `sincos`, `learned_2d`, or `relative`, which has sincos too."""
    assert vit.pos_embed is not None
    fixed_embedding = torch.zeros_like(vit.pos_embed)
    prefix = vit.num_prefix_tokens
    grid = vit.patch_embed.grid_size[0]
    if kind in ("sincos", "relative"):
        fixed_embedding[0, prefix:] = build_sincos2d_pos_embed(
            [grid, grid], vit.embed_dim, device=fixed_embedding.device
        )
    del vit.pos_embed
    vit.register_buffer("pos_embed", fixed_embedding, persistent=False)
    if kind == "relative":
        for block in vit.blocks:
            attention: Any = block.get_submodule("attn")
            attention.relative_bias = RelativeBias(grid, attention.num_heads, prefix)
            attention.register_forward_pre_hook(_add_relative_bias, with_kwargs=True)
    if kind == "learned_2d":
        # timm calls `pos_drop` just after it has added `pos_embed`, which is now zero.
        vit.pos_drop = nn.Sequential(GridPositions(grid, vit.embed_dim, prefix), vit.pos_drop)  # type: ignore[assignment]


def resize_grid(grid: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """Resize [rows, columns, width] bilinearly with the corners aligned, as the paper does and timm does not."""
    resized = F.interpolate(grid.permute(2, 0, 1)[None], (rows, columns), mode="bilinear", align_corners=True)
    return resized[0].permute(1, 2, 0).contiguous()


def resize_positions(table: torch.Tensor, tokens: int, prefix_tokens: int) -> torch.Tensor:
    """Resize [1, positions, width] to `tokens` positions, leaving the class token's as it is."""
    old_side = round((table.shape[1] - prefix_tokens) ** 0.5)
    new_side = round((tokens - prefix_tokens) ** 0.5)
    grid = resize_grid(table[0, prefix_tokens:].reshape(old_side, old_side, -1), new_side, new_side)
    return torch.cat([table[:, :prefix_tokens], grid.flatten(0, 1)[None]], dim=1)

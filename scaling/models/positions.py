"""The position embeddings that timm's ViT lacks, and resizing learned ones for another resolution."""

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


def replace_positions(vit: VisionTransformer, kind: str) -> None:
    """Swap a ViT's learned 1-D embedding for `none`, `sincos` or `learned_2d`."""
    assert vit.pos_embed is not None
    fixed, prefix, grid = torch.zeros_like(vit.pos_embed), vit.num_prefix_tokens, vit.patch_embed.grid_size[0]
    if kind == "sincos":
        fixed[0, prefix:] = build_sincos2d_pos_embed([grid, grid], vit.embed_dim, device=fixed.device)
    del vit.pos_embed
    vit.register_buffer("pos_embed", fixed, persistent=False)
    if kind == "learned_2d":
        vit.pos_drop = nn.Sequential(GridPositions(grid, vit.embed_dim, prefix), vit.pos_drop)  # type: ignore[assignment]


def resize_grid(grid: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
    """Resize [rows, columns, width] bilinearly with the corners aligned, as the paper does and timm does not."""
    resized = F.interpolate(grid.permute(2, 0, 1)[None], (rows, columns), mode="bilinear", align_corners=True)
    return resized[0].permute(1, 2, 0).contiguous()


def resize_positions(table: torch.Tensor, tokens: int, prefix_tokens: int) -> torch.Tensor:
    """Resize [1, positions, width] to `tokens` positions, leaving the class token's as it is."""
    old, new = (round((count - prefix_tokens) ** 0.5) for count in (table.shape[1], tokens))
    grid = resize_grid(table[0, prefix_tokens:].reshape(old, old, -1), new, new)
    return torch.cat([table[:, :prefix_tokens], grid.flatten(0, 1)[None]], dim=1)

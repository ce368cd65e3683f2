"""The attention of TransNeXt's first three stages (Shi 2024)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from shoalrt_export.ops._registry import fused

LENGTH_FLOOR = 1e-12
"""A shorter vector is divided by this instead of by its length, as in `F.normalize`."""
MASKED = -1e4
"""Added to the score of a key outside the map. Twice this is still finite in FP16."""


@fused("AggregatedAttention")
def aggregated_attention(
    query: Tensor,
    key_value: Tensor,
    pooled_key_value: Tensor,
    query_embedding: Tensor,
    temperature: Tensor,
    window_bias: Tensor,
    pooled_bias: Tensor,
    window_tokens: Tensor,
    window_token_bias: Tensor,
) -> Tensor:
    """Each query attends to its 3x3 window and to a pooled map, under one softmax.

    For each head, with q and every k scaled to unit length, and n the number of pooled keys plus
    the number of the window's keys that lie inside the map:

        s = (q + query_embedding) * temperature * log(n)
        a = softmax([s . window k + window_bias, s . pooled k + pooled bias])
        out = (window a + q @ window_tokens + window_token_bias) @ window v + pooled a @ pooled v

    Window positions are row-major. Those outside the map have no key and a value of zero.

    query: [B, H, W, C]. key_value: [B, H, W, 2C]. pooled_key_value: [B, H/r, W/r, 2C].
    Keys come before values, and channels are head-major with D to a head.
    query_embedding: [heads, D]. temperature: [heads]. window_tokens: [heads, D, 9].
    window_bias, window_token_bias: [heads, 9].
    pooled_bias: [heads, 2H - r, 2W - r], read by `spread_bias`.
    All have one type. Returns [B, H, W, C].
    """
    batch, height, width, _ = query.shape
    heads, size = query_embedding.shape

    def by_head(x: Tensor) -> Tensor:  # [B, heads or 2 heads, D, positions]
        return x.flatten(1, 2).mT.reshape(batch, -1, size, x.shape[1] * x.shape[2])

    def window(x: Tensor) -> list[Tensor]:
        padded = F.pad(x.unflatten(-1, (height, width)), [1] * 4)
        shifts = [(y, x) for y in range(3) for x in range(3)]
        return [padded[..., y : y + height, x : x + width].flatten(-2) for y, x in shifts]

    key, value = by_head(key_value).chunk(2, 1)
    pooled_key, pooled_value = by_head(pooled_key_value).chunk(2, 1)
    rows, columns = (_inside(side, query.device) for side in (height, width))
    inside = (rows[:, None, :, None] * columns[None, :, None, :]).reshape(9, -1)
    scale = (inside.sum(0) + pooled_key.shape[-1]).log().to(query.dtype)
    unit = unit_length(by_head(query), 2)
    scaled = (unit + query_embedding[..., None]) * (temperature[:, None, None] * scale)

    near = torch.stack([(scaled * k).sum(2) for k in window(unit_length(key, 2))], 2)
    near = near + (window_bias[..., None] + ((1 - inside) * MASKED).to(query.dtype))
    ratio = height // pooled_key_value.shape[1]
    far = scaled.mT @ unit_length(pooled_key, 2) + spread_bias(pooled_bias, ratio)
    weights = torch.cat([near.mT, far], -1).softmax(-1).to(query.dtype)
    mix = weights[..., :9].mT + window_tokens.mT @ unit + window_token_bias[..., None]
    out = pooled_value @ weights[..., 9:].mT
    for weight, v in zip(mix.split(1, 2), window(value), strict=True):
        out = out + weight * v
    return out.reshape(batch, heads * size, -1).mT.reshape(query.shape)


def unit_length(x: Tensor, axis: int) -> Tensor:
    """`F.normalize`, in at least FP32 since a square overflows FP16 from 256."""
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    squares = (wide * wide).sum(axis, keepdim=True)
    return (wide * squares.clamp_min(LENGTH_FLOOR**2).rsqrt()).to(x.dtype)


def spread_bias(table: Tensor, ratio: int) -> Tensor:
    """[heads, 2H - r, 2W - r] biases by offset to [heads, H W, (H/r) (W/r)] by query and key.

    Query (y, x) and key (py, px) get table[head, y - r py + H - r, x - r px + W - r].
    One axis is gathered at a time, so that a stored graph holds only two small indices.
    """

    def offsets(entries: int) -> Tensor:  # [queries, keys]
        side = (entries + ratio) // 2
        queries = torch.arange(side, device=table.device)
        return queries[:, None] - queries[::ratio] + (side - ratio)

    rows, columns = (offsets(entries) for entries in table.shape[1:])
    bias = table.index_select(1, rows.flatten()).index_select(2, columns.flatten())
    bias = bias.reshape(-1, *rows.shape, *columns.shape).transpose(2, 3)
    return bias.reshape(len(table), len(rows) * len(columns), -1)


def _inside(side: int, device: torch.device) -> Tensor:
    """[3, side]: 1 where a step of -1, 0 or 1 from a position stays on the map, or else 0."""
    steps = [[float(0 <= at + step < side) for at in range(side)] for step in (-1, 0, 1)]
    return torch.tensor(steps, device=device)

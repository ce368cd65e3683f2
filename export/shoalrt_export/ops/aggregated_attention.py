"""The attention of TransNeXt's first three stages (Shi 2024)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from shoalrt_export.ops._registry import fused

LENGTH_FLOOR = 1e-12
"""A shorter vector is divided by this instead of by its length, as in `F.normalize`."""
MASKED = -1e4
"""Added to the score of a key outside the map. Twice this is still finite in FP16."""
CHANNEL_STEP = 8
"""Tensor cores want the sides of an FP16 matrix to be multiples of this."""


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

    # Positions come last, so that every element-wise step runs along long rows.
    def by_head(x: Tensor) -> Tensor:  # [B, heads or 2 heads, D, positions]
        return x.flatten(1, 2).mT.reshape(batch, -1, size, x.shape[1] * x.shape[2])

    key, value = by_head(key_value).chunk(2, 1)
    pooled_key, pooled_value = by_head(pooled_key_value).chunk(2, 1)
    inside = _inside(height, width, query.device)
    log_keys = (inside.sum(0) + pooled_key.shape[-1]).log().to(query.dtype)
    inside = inside.to(query.dtype)
    unit = unit_length(by_head(query), 2)
    scaled = (unit + query_embedding[..., None]) * (temperature[:, None, None] * log_keys)

    products = [(scaled * k).sum(2, keepdim=True) for k in _window(unit_length(key, 2), width)]
    scores = torch.cat(products, 2) + (window_bias[..., None] + (1 - inside) * MASKED)
    peak = scores.amax(2, keepdim=True).detach()
    powers = (scores - peak).exp()
    total = powers.sum(2, keepdim=True)
    out, window_share = _attend_to_pooled(
        scaled,
        unit_length(pooled_key, 2),
        pooled_value,
        spread_bias(pooled_bias, height // pooled_key_value.shape[1]),
        window_score=peak + total.log(),
    )

    learnt = window_tokens.mT @ unit + window_token_bias[..., None]
    weights = (powers * (window_share / total) + learnt) * inside
    for weight, v in zip(weights.to(query.dtype).split(1, 2), _window(value, width), strict=True):
        out = out + weight * v
    return out.reshape(batch, heads * size, -1).mT.reshape(query.shape)


def _attend_to_pooled(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, window_score: Tensor
) -> tuple[Tensor, Tensor]:
    """The pooled keys' part of the output [B, heads, D, N], and the weight left for the window.

    Joining the window's scores to the pooled ones would copy the largest tensor in the network,
    and parting them would copy it again. So the whole window is one more key instead, whose score
    is the log of its summed exponentials [B, heads, 1, N]. One more channel carries that score
    into the softmax and its weight out.
    """
    size = query.shape[2]
    extra = CHANNEL_STEP - size % CHANNEL_STEP

    def with_window(x: Tensor) -> Tensor:  # [[x, 0], [0, 1]], then rows of zeros
        column = F.pad(x.new_ones(*x.shape[:2], 1, 1), [0, 0, size, extra - 1])
        return torch.cat([F.pad(x, [0, 0, 0, extra]), column], 3)

    query = torch.cat([query, F.pad(window_score.to(query.dtype), [0, 0, 0, extra - 1])], 2)
    weights = (query.mT @ with_window(key) + F.pad(bias, [0, 1])).softmax(-1)
    out = (weights @ with_window(value).mT).mT
    return out[:, :, :size], out[:, :, size : size + 1]


def _window(x: Tensor, width: int) -> list[Tensor]:
    """A flattened map [..., N] as seen from each window position. It wraps at the sides."""
    padded, positions = F.pad(x, [width + 1] * 2), x.shape[-1]
    starts = [row * width + column for row in range(3) for column in range(3)]
    return [x if at == width + 1 else padded[..., at : at + positions] for at in starts]


def _inside(height: int, width: int, device: torch.device) -> Tensor:
    """[9, H W]: 1 where a query's window position is on the map, or else 0."""

    def along(side: int) -> Tensor:
        padded = F.pad(torch.ones(side, device=device), [1, 1])
        return torch.stack([padded[at : at + side] for at in range(3)])

    return (along(height)[:, None, :, None] * along(width)[None, :, None, :]).reshape(9, -1)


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

"""The attention of ACAF."""

import torch
from torch import Tensor
from torch.nn import functional as F

from shoalrt_export.ops._registry import fused
from shoalrt_export.ops.adaptive_average import adaptive_average


@fused("AgentAttention")
def agent_attention(
    query: Tensor, key: Tensor, value: Tensor, key_bias: Tensor, query_bias: Tensor, *, grid: int
) -> Tensor:
    """softmax(s Q A^T + B2) softmax(s A K^T + B1) V, with A = Q averaged to grid x grid agents.

    query: [B, C, H, W]. key, value: [B, C, h, w]. Channels are head-major; s = head size^-0.5.
    key_bias, query_bias: [heads, grid^2, T, T] tables, stretched bilinearly (half-pixel centres)
    over the key and the query map to give B1 and B2. Returns [B, C, H, W].
    """
    (batch, channels), (heads, count) = query.shape[:2], key_bias.shape[:2]
    # Parting the heads copies each map. Small ones share a product instead, with zeros between.
    together = heads if heads * count <= channels else 1
    groups, size = heads // together, channels // heads
    own = torch.eye(together, dtype=query.dtype, device=query.device)
    own = own.repeat_interleave(count, 0).repeat_interleave(size, 1)

    def grouped(x: Tensor) -> Tensor:  # [B, groups, positions, a group's channels]
        return x.reshape(batch, -1, groups, together * size).transpose(1, 2)

    def stretched(table: Tensor, over: Tensor) -> Tensor:  # [groups, a group's agents, positions]
        spread = F.interpolate(table, over.shape[1:3], mode="bilinear")
        return spread.reshape(groups, together * count, -1)

    query, key, value = (x.permute(0, 2, 3, 1) for x in (query, key, value))
    agents = grouped(adaptive_average(query, grid, grid)).repeat(1, 1, together, 1)
    agents = agents * (own * size**-0.5)
    gather = (agents @ grouped(key).mT + stretched(key_bias, key)).softmax(-1)
    scores = grouped(query) @ agents.mT + stretched(query_bias, query).mT
    spread = scores.unflatten(-1, (together, count)).softmax(-1).flatten(-2)
    attended = spread @ (gather @ grouped(value) * own)
    return attended.transpose(1, 2).reshape(query.shape).permute(0, 3, 1, 2)

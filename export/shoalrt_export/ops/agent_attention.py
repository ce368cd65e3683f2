"""The attention of ACAF."""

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
    batch, channels = query.shape[:2]
    heads = key_bias.shape[0]

    def by_head(x: Tensor) -> Tensor:  # [B, heads, head size, positions]
        return x.reshape(batch, heads, channels // heads, -1)

    def stretched(table: Tensor, over: Tensor) -> Tensor:  # [heads, agents, positions]
        return F.interpolate(table, over.shape[2:], mode="bilinear").flatten(2)

    agents = by_head(adaptive_average(query, grid, grid)) * (channels // heads) ** -0.5
    gather = (agents.mT @ by_head(key) + stretched(key_bias, key)).softmax(-1)
    summary = gather @ by_head(value).mT
    spread = (by_head(query).mT @ agents + stretched(query_bias, query).mT).softmax(-1)
    return (spread @ summary).mT.reshape(query.shape)

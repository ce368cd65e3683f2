"""The pools of PCSA."""

import torch
from torch import Tensor

from shoalrt_export.ops._registry import fused

GEM_FLOOR = 1e-6
VARIANCE_FLOOR = 1e-8
"""Added under the square root, whose gradient is infinite on a constant map."""
TOPK_LIMIT = 3840
"""The largest K that TensorRT's TopK builds."""


@fused("GemsPool")
def gems_pool(x: Tensor, exponent: Tensor) -> Tensor:
    """Generalised mean, lower median and population standard deviation of each channel.

    x: [B, C, H, W]. exponent: [C] float32, at least 1. Returns [B, 3, C] in x's type.
    """
    values = x.flatten(2).float()
    positive = values.clamp_min(GEM_FLOOR)
    peak = positive.amax(-1, keepdim=True).detach()  # dividing by it keeps any power finite
    powers = ((positive / peak).log() * exponent[:, None]).exp()
    gem = (powers.mean(-1).log() / exponent).exp() * peak[..., 0]
    centred = values - values.mean(-1, keepdim=True)
    deviation = ((centred * centred).mean(-1) + VARIANCE_FLOOR).sqrt()
    return torch.stack([gem, _lower_median(values), deviation], 1).to(x.dtype)


def _lower_median(values: Tensor) -> Tensor:
    """Equal to `values.median(-1)`, which does not export."""
    rank = values.shape[-1] // 2 + 1  # counted from the largest
    while rank > TOPK_LIMIT:
        values = values.scatter(-1, values.topk(TOPK_LIMIT, sorted=False).indices, -torch.inf)
        rank -= TOPK_LIMIT
    return values.topk(rank, sorted=False).values.amin(-1)


@fused("AxialPool")
def axial_pool(x: Tensor) -> Tensor:
    """Average plus maximum of each row, then of each column.

    x: [B, C, H, W]. Returns [B, C, H + W] in x's type.
    """
    values = x.float()
    pools = [values.mean(axis) + values.amax(axis) for axis in (3, 2)]
    return torch.cat(pools, -1).to(x.dtype)

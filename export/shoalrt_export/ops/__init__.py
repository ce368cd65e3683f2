"""Operations that run as one CUDA kernel in a fused graph, each defined by plain PyTorch."""

from shoalrt_export.ops._registry import FUSED_OPS
from shoalrt_export.ops.agent_attention import agent_attention
from shoalrt_export.ops.aggregated_attention import aggregated_attention
from shoalrt_export.ops.pooling import axial_pool, gems_pool

__all__ = ["FUSED_OPS", "agent_attention", "aggregated_attention", "axial_pool", "gems_pool"]

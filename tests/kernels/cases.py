"""Shapes and inputs for the fused operations, and the check of a result against the definition."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional as F

from shoalrt.kernels import KERNELS
from shoalrt_export.ops import FUSED_OPS

Size = tuple[int, int]

TOLERANCES = {
    ("pool", torch.float32): 1e-5,
    ("pool", torch.float16): 1e-3,
    ("attention", torch.float32): 1e-4,
    ("attention", torch.float16): 1e-2,
}
"""Of each element's error, relative to its size plus a typical element's.

A pool rounds once, at the end. Attention also rounds the operands of its scores, to 11 bits in
FP16 and 22 in FP32, and the exponential multiplies that error by the size of the score.
"""


@dataclass(frozen=True)
class Case:
    op_type: str
    shapes: dict[str, tuple[int, ...]]
    attributes: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.op_type}-{'x'.join(map(str, next(iter(self.shapes.values()))))}"

    def inputs(self, dtype: torch.dtype, device: str, seed: int = 0) -> dict[str, Tensor]:
        """Random inputs in the operation's order, of the size that a network gives them."""
        generator = torch.Generator().manual_seed(seed)

        def normal(*shape: int) -> Tensor:
            return torch.randn(shape, generator=generator)

        tensors = {name: normal(*shape) for name, shape in self.shapes.items()}
        if self.op_type == "GemsPool":
            tensors["exponent"] = 1 + 2 * tensors["exponent"].abs()
        elif self.op_type == "AgentAttention":  # pure noise would average to agents of nearly zero
            shape = self.shapes["query"]
            tensors["query"] += F.interpolate(normal(*shape[:2], 5, 5), shape[2:])
        elif self.op_type == "AggregatedAttention":
            tensors["temperature"] = 3 + tensors["temperature"] / 2
            for name in ("query_embedding", "window_tokens", "window_token_bias"):
                tensors[name] /= 10
        wide = KERNELS[self.op_type].float32_inputs
        return {
            name: x.to(device, torch.float32 if name in wide else dtype)
            for name, x in tensors.items()
        }

    def check(self, output: Tensor, inputs: dict[str, Tensor]) -> None:
        """Raise AssertionError unless `output` is what the definition gives in high precision."""
        kind = "pool" if self.op_type.endswith("Pool") else "attention"
        precise = torch.float32 if kind == "pool" else torch.float64
        definition = FUSED_OPS[self.op_type].definition
        expected = definition(*(x.to(precise) for x in inputs.values()), **self.attributes)
        tolerance = TOLERANCES[kind, output.dtype]
        typical = expected.square().mean().sqrt().item()
        torch.testing.assert_close(
            output.to(precise), expected, rtol=tolerance, atol=tolerance * typical
        )


def gems_pool(channels: int, size: Size, *, batch: int = 1) -> Case:
    return Case("GemsPool", {"x": (batch, channels, *size), "exponent": (channels,)})


def axial_pool(channels: int, size: Size, *, batch: int = 1) -> Case:
    return Case("AxialPool", {"x": (batch, channels, *size)})


def agent_attention(
    heads: int,
    head_size: int,
    queries: Size,
    *,
    grid: int,
    keys: Size | None = None,
    table: int = 7,
    batch: int = 1,
) -> Case:
    """`keys` defaults to half of `queries`, as in the networks."""
    key = (batch, heads * head_size, *(keys or (queries[0] // 2, queries[1] // 2)))
    bias = (heads, grid * grid, table, table)
    shapes = {"query": (*key[:2], *queries), "key": key, "value": key}
    return Case("AgentAttention", shapes | {"key_bias": bias, "query_bias": bias}, {"grid": grid})


def aggregated_attention(
    heads: int, head_size: int, size: Size, *, ratio: int, batch: int = 1
) -> Case:
    (height, width), channels = size, heads * head_size
    shapes = {
        "query": (batch, height, width, channels),
        "key_value": (batch, height, width, 2 * channels),
        "pooled_key_value": (batch, height // ratio, width // ratio, 2 * channels),
        "query_embedding": (heads, head_size),
        "temperature": (heads,),
        "window_bias": (heads, 9),
        "pooled_bias": (heads, 2 * height - ratio, 2 * width - ratio),
        "window_tokens": (heads, head_size, 9),
        "window_token_bias": (heads, 9),
    }
    return Case("AggregatedAttention", shapes)


MODEL_CASES = {
    "dmsnet": [
        *(aggregated_attention(3 << i, 24, (128 >> i, 128 >> i), ratio=8 >> i) for i in range(3)),
        *(agent_attention(8, 32, (128 >> i, 128 >> i), grid=7) for i in range(3)),
        *(gems_pool(72 << i, (128 >> i, 128 >> i)) for i in range(4)),
        *(axial_pool(256, (128 >> i, 128 >> i)) for i in range(4)),
    ],
    "edge": [
        agent_attention(4, 16, (48, 80), grid=4),
        agent_attention(4, 16, (24, 40), grid=4),
        gems_pool(112, (24, 40)),
        gems_pool(160, (12, 20)),
        axial_pool(64, (24, 40)),
        axial_pool(64, (12, 20)),
    ],
    "precise": [
        agent_attention(4, 16, (64, 112), grid=4),
        gems_pool(128, (32, 56)),
        axial_pool(128, (32, 56)),
    ],
}
"""Every shape that the networks use at their default or shipped input sizes, largest first."""

SMALL_CASES = [
    gems_pool(3, (36, 40), batch=2),
    axial_pool(3, (20, 132), batch=2),
    agent_attention(2, 16, (10, 12), grid=5, batch=2),
    aggregated_attention(2, 24, (10, 18), ratio=2, batch=2),
]
"""One quick case of each operation, with several warps, blocks and steps."""

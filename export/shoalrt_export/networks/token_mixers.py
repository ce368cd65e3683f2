"""TransNeXt's two attention layers. Both map [B, H, W, C] to the same shape."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shoalrt_export.networks.norms import LayerNorm
from shoalrt_export.ops import aggregated_attention
from shoalrt_export.ops.aggregated_attention import spread_bias, unit_length

PRETRAINING_SIDE_PX = 224
BIAS_HIDDEN = 512
FIRST_TEMPERATURE = 1 / 0.24


def _random(*shape: int, deviation: float = 0.02) -> nn.Parameter:
    return nn.Parameter(deviation * torch.randn(shape))


class PositionBias(nn.Sequential):
    """An MLP from the offset between a query and a key to a bias for each head."""

    def __init__(self, heads: int, stride: int) -> None:
        super().__init__(nn.Linear(2, BIAS_HIDDEN), nn.ReLU(), nn.Linear(BIAS_HIDDEN, heads))
        # Offsets are measured against the pretraining map, not the present one, so that a distance
        # in pixels has one bias in a crop, in a whole frame and in the published weights.
        self.step = 8 / (PRETRAINING_SIDE_PX // stride - 1)

    def table(self, x: Tensor, ratio: int) -> Tensor:
        """[heads, 2H - r, 2W - r] for the map `x`, with a key at the centre of each r x r cell."""

        def offsets(side: int) -> Tensor:
            entries = 2 * side - ratio
            linear = (torch.arange(entries, device=x.device) - (entries - 1) / 2) * self.step
            return linear.sign() * (linear.abs() + 1).log() / math.log(8)

        grid = torch.meshgrid(offsets(x.shape[1]), offsets(x.shape[2]), indexing="ij")
        return self(torch.stack(grid, -1).to(x.dtype)).permute(2, 0, 1)


class CosineAttention(nn.Module):
    """What both layers have: projections, a query embedding, a temperature and a position bias."""

    def __init__(self, channels: int, heads: int, stride: int) -> None:
        super().__init__()
        self.query = nn.Linear(channels, channels)
        self.key_value = nn.Linear(channels, 2 * channels)
        self.project = nn.Linear(channels, channels)
        self.query_embedding = _random(heads, channels // heads)
        start = math.log(math.expm1(FIRST_TEMPERATURE))
        self.raw_temperature = nn.Parameter(torch.full((heads,), start))
        self.position_bias = PositionBias(heads, stride)

    def temperature(self) -> Tensor:
        return F.softplus(self.raw_temperature.float())


class GlobalAttention(CosineAttention):
    """The last stage's: every position attends to every other."""

    def forward(self, x: Tensor) -> Tensor:
        def by_head(x: Tensor) -> Tensor:  # [B, heads, positions, D]
            return x.flatten(1, 2).unflatten(2, self.query_embedding.shape).transpose(1, 2)

        query = by_head(self.query(x))
        key, value = (by_head(half) for half in self.key_value(x).chunk(2, -1))
        scale = (self.temperature() * math.log(query.shape[2])).to(query.dtype)
        scaled = (unit_length(query, 3) + self.query_embedding[:, None]) * scale[:, None, None]
        scores = scaled @ unit_length(key, 3).mT + spread_bias(self.position_bias.table(x, 1), 1)
        return self.project((scores.softmax(-1) @ value).transpose(1, 2).reshape(x.shape))


class AggregatedAttention(CosineAttention):
    """Every position attends to its 3x3 window and to the map pooled by `ratio`."""

    def __init__(self, channels: int, heads: int, stride: int, ratio: int) -> None:
        super().__init__(channels, heads, stride)
        self.ratio = ratio
        self.before_pool = nn.Linear(channels, channels)
        self.pooled_norm = LayerNorm(channels)
        self.window_bias = _random(heads, 9, deviation=4e-4)
        self.window_tokens = _random(heads, channels // heads, 9)
        self.window_token_bias = nn.Parameter(torch.zeros(heads, 9))

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.pooled_norm(self._pool(F.gelu(self.before_pool(x))))
        query = self.query(x)
        others = (
            self.key_value(x),
            self.key_value(pooled),
            self.query_embedding,
            self.temperature(),
            self.window_bias,
            self.position_bias.table(x, self.ratio),
            self.window_tokens,
            self.window_token_bias,
        )
        # The operation takes one type, and autocast leaves parameters in FP32.
        return self.project(aggregated_attention(query, *(t.to(query.dtype) for t in others)))

    def _pool(self, x: Tensor) -> Tensor:
        """Average pooling that leaves the channels last."""
        rows = x.float().unflatten(1, (-1, self.ratio)).mean(2)
        return rows.unflatten(2, (-1, self.ratio)).mean(3).to(x.dtype)

"""Pooling Channel-Spatial Attention: the neck of DMSNet (its section 2.2.4)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shoalrt_export.networks.layers import SqueezeExcite, conv_norm
from shoalrt_export.ops import axial_pool, gems_pool

AXIAL_KERNELS = (3, 5, 7, 9)
REDUCTION, TEMPERATURE = 4, 1.5


class GemsChannelAttention(nn.Module):
    """Weights channels by their GeM, median and standard deviation.

    Equations 12-13 give each statistic its own sigmoid. This follows the paper's prose, which
    fuses the three with equal weights and applies one temperature-scaled sigmoid.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        start = math.log(math.expm1(2))  # an exponent of 3, GeM's usual one
        self.raw_exponent = nn.Parameter(torch.full((channels,), start))
        hidden = max(channels // REDUCTION, 8)
        self.mlp = nn.Sequential(
            nn.Linear(channels, hidden), nn.SiLU(), nn.Linear(hidden, channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        statistics = gems_pool(x, F.softplus(self.raw_exponent.float()) + 1)
        gate = torch.sigmoid(self.mlp(statistics).mean(1) / TEMPERATURE)
        return x * gate[..., None, None]


class MobileBlock(nn.Module):
    """Equation 14: a projection, then a MobileNetV3 inverted residual."""

    def __init__(self, inputs: int, outputs: int, expansion: int) -> None:
        super().__init__()
        hidden = outputs * expansion
        self.project = conv_norm(inputs, outputs, activation=nn.Identity)
        self.residual = nn.Sequential(
            conv_norm(outputs, hidden, activation=nn.Hardswish),
            conv_norm(hidden, hidden, 3, groups=hidden, activation=nn.Hardswish),
            SqueezeExcite(hidden, hidden // 4, nn.Hardsigmoid),
            conv_norm(hidden, outputs, activation=nn.Identity),
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.project(x)
        return x + self.residual(x)


class GroupedAxialAttention(nn.Module):
    """GCSA: one gate for each row and one for each column, from four groups of channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        group = channels // len(AXIAL_KERNELS)
        self.convs = nn.ModuleList(
            nn.Conv1d(group, group, kernel, padding=kernel // 2, groups=group)
            for kernel in AXIAL_KERNELS
        )
        self.row_norm = nn.GroupNorm(len(AXIAL_KERNELS), channels)
        self.column_norm = nn.GroupNorm(len(AXIAL_KERNELS), channels)

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = axial_pool(x).split(list(x.shape[2:]), -1)
        row_gate = self._gate(rows, self.row_norm)
        column_gate = self._gate(columns, self.column_norm)
        return x * row_gate[..., :, None] * column_gate[..., None, :]

    def _gate(self, profile: Tensor, norm: nn.Module) -> Tensor:
        groups = profile.chunk(len(self.convs), 1)
        mixed = [conv(group) for conv, group in zip(self.convs, groups, strict=True)]
        return torch.sigmoid(norm(torch.cat(mixed, 1)))


class PCSA(nn.Sequential):
    """[B, inputs, H, W] to [B, outputs, H, W]: channel gate, mobile block, axial gates."""

    def __init__(self, inputs: int, outputs: int, expansion: int = 2) -> None:
        super().__init__(
            GemsChannelAttention(inputs),
            MobileBlock(inputs, outputs, expansion),
            GroupedAxialAttention(outputs),
        )

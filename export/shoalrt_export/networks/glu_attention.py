"""The four attention modules that DMSNet's table 8 tries in CDGLU. Each reweights [B, H, W, C]."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from shoalrt_export.networks.norms import channel_means

AttentionName = Literal["eca", "se", "cbam", "simam"]

REDUCTION = 16
"""Channels per hidden unit in SE and CBAM, as in their papers."""
SIMAM_LAMBDA = 1e-4


def _bottleneck(channels: int) -> nn.Sequential:
    hidden = max(channels // REDUCTION, 4)
    return nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels))


class ChannelGate(nn.Module):
    """Attention that looks only at the channels' means."""

    def gate(self, means: Tensor) -> Tensor:
        """[B, 1, C] means to [B, 1, C] factors."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(channel_means(x))[:, None]


class ECA(ChannelGate):
    """Gates each channel by the means of its neighbours (Wang et al. 2020)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        kernel = int((math.log2(channels) + 1) / 2) | 1
        self.conv = nn.Conv1d(1, 1, kernel, padding=kernel // 2, bias=False)

    def gate(self, means: Tensor) -> Tensor:
        return torch.sigmoid(self.conv(means))


class SE(ChannelGate):
    """Gates each channel by the means of all (Hu et al. 2018)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mlp = _bottleneck(channels)

    def gate(self, means: Tensor) -> Tensor:
        return torch.sigmoid(self.mlp(means))


class CBAM(nn.Module):
    """Gates channels, then positions, by their means and maxima (Woo et al. 2018)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mlp = _bottleneck(channels)
        self.conv = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        channels = self.mlp(channel_means(x)) + self.mlp(x.amax((1, 2))[:, None])
        x = x * torch.sigmoid(channels)[:, None]
        positions = torch.stack([x.float().mean(3).to(x.dtype), x.amax(3)], 1)
        return x * torch.sigmoid(self.conv(positions)).permute(0, 2, 3, 1)


class SimAM(nn.Module):
    """Gates each value by how far it stands out in its channel (Yang et al. 2021)."""

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        squares = (wide - wide.mean((1, 2), keepdim=True)).square()
        variance = squares.sum((1, 2), keepdim=True) / max(x.shape[1] * x.shape[2] - 1, 1)
        return x * torch.sigmoid(squares / (4 * (variance + SIMAM_LAMBDA)) + 0.5).to(x.dtype)


ATTENTIONS: dict[AttentionName, Callable[[int], nn.Module]] = {
    "eca": ECA,
    "se": SE,
    "cbam": CBAM,
    "simam": lambda channels: SimAM(),
}

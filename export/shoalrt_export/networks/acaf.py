"""Agentic Cross-Attention Fusion: the skip connection of DMSNet (its section 2.2.3)."""

import math

import torch
from torch import Tensor, nn

from shoalrt_export.networks.layers import conv_norm, resize_like, separable
from shoalrt_export.ops import agent_attention

BIAS_TABLE = 7
"""Side of the learnt bias tables, as in Agent Attention."""


def check_attention(channels: int, heads: int, agent_grid: int) -> None:
    """For a configuration's settings of these names."""
    for name, value in {"channels": channels, "heads": heads, "agent_grid": agent_grid}.items():
        if value < 1:
            raise ValueError(f"{name} must be positive, not {value}")
    if channels % 4 or channels % heads:
        raise ValueError(f"channels must be a multiple of 4 and of heads ({heads}), not {channels}")


def with_position(x: Tensor) -> Tensor:
    """Add sinusoids of the row to the first half of the channels, and of the column to the rest.

    Positions are fractions of the map, so that maps of different scales agree on where things are.
    """
    channels, height, width = x.shape[1:]
    steps = torch.arange(channels // 4, device=x.device) / (channels // 4)
    frequencies = 2 * math.pi * 10000.0**-steps

    def waves(length: int) -> Tensor:
        positions = (torch.arange(length, device=x.device) + 0.5) / length
        angles = frequencies[:, None] * positions
        return torch.cat([angles.sin(), angles.cos()]).to(x.dtype)

    rows = waves(height)[:, :, None].expand(-1, -1, width)
    columns = waves(width)[:, None, :].expand(-1, height, -1)
    return x + torch.cat([rows, columns])[None]


class AgentBias(nn.Module):
    """Each agent's bias over a map: a block term plus separable row and column terms."""

    def __init__(self, heads: int, agents: int) -> None:
        super().__init__()

        def table(rows: int, columns: int) -> nn.Parameter:
            return nn.Parameter(0.02 * torch.randn(heads, agents, rows, columns))

        self.block = table(BIAS_TABLE, BIAS_TABLE)
        self.rows = table(BIAS_TABLE, 1)
        self.columns = table(1, BIAS_TABLE)

    def forward(self) -> Tensor:
        return self.block + self.rows + self.columns


class ACAF(nn.Module):
    """Gates a fine, local map by attention to a coarse, global one, and fuses the two.

    Equation 11 multiplies by the local map last. This follows the paper's prose:
    Conv(local * gate + upsampled global). Both maps have `channels` channels.
    """

    def __init__(self, channels: int, heads: int, grid: int) -> None:
        super().__init__()
        self.grid = grid
        self.query = separable(channels, channels, activation=nn.Identity)
        self.key = separable(channels, channels, activation=nn.Identity)
        self.value = separable(channels, channels, activation=nn.Identity)
        self.key_bias = AgentBias(heads, grid * grid)
        self.query_bias = AgentBias(heads, grid * grid)
        self.gate = nn.Conv2d(channels, channels, 1)
        self.upsampled = separable(channels, channels, activation=nn.Identity)
        self.fuse = conv_norm(channels, channels)

    def forward(self, local: Tensor, coarse: Tensor) -> Tensor:
        placed = with_position(coarse)
        attended = agent_attention(
            self.query(with_position(local)),
            self.key(placed),
            self.value(placed),
            self.key_bias(),
            self.query_bias(),
            grid=self.grid,
        )
        gate = torch.sigmoid(self.gate(attended))
        return self.fuse(local * gate + self.upsampled(resize_like(coarse, local)))

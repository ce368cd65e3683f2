"""The channel mixers of DMSNet's encoder (its section 2.2.2).

Both map [B, H, W, C] to the branch that the block adds to its input: the `x +` of equations 4
and 8 is the block's own residual connection.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shoalrt_export.networks.glu_attention import ATTENTIONS, AttentionName, ChannelGate
from shoalrt_export.networks.norms import GroupNorm

NORM_GROUPS = 32


class ConvGLU(nn.Module):
    """Equations 3-4: TransNeXt's Convolutional GLU."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        # FC1 is two layers because splitting its output would copy the network's widest maps.
        # The first is a convolution, so that engines keep one layout through to the next.
        self.signal = nn.Conv2d(channels, hidden, 1)
        self.gate = nn.Linear(channels, hidden)
        self.depthwise = nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden)
        self.project = nn.Linear(hidden, channels)

    def convolved(self, x: Tensor) -> Tensor:
        """DWConv(x1), as [B, H, W, hidden]."""
        return self.depthwise(self.signal(x.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.project(F.gelu(self.convolved(x)) * self.gate(x))


class CDGLU(ConvGLU):
    """Equations 5-8: the Convolutional Dynamic Gated Linear Unit."""

    def __init__(self, channels: int, hidden: int, attention: AttentionName) -> None:
        super().__init__(channels, hidden)
        self.norm = GroupNorm(math.gcd(hidden, NORM_GROUPS), hidden)
        self.attention = ATTENTIONS[attention](hidden)
        # The paper gives no starting values. With these, neither disturbs a pretrained block.
        self.alpha = nn.Parameter(torch.zeros(1))
        self.beta = nn.Parameter(torch.ones(1))

    def attended(self, x: Tensor) -> Tensor:
        """Attn(GN(x))."""
        if isinstance(self.attention, ChannelGate):
            return self.norm(x, self.attention.gate)
        return self.attention(self.norm(x))

    def forward(self, x: Tensor) -> Tensor:
        signal = self.attended(self.convolved(x))
        gate = torch.sigmoid(self.gate(x) + self.alpha.to(signal.dtype) * signal)
        return self.beta * self.project(F.gelu(signal) * gate)

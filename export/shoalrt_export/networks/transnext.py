"""The TransNeXt encoder (Shi 2024), with a choice of channel mixer."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from shoalrt_export.networks.norms import LayerNorm
from shoalrt_export.networks.token_mixers import AggregatedAttention, GlobalAttention

STRIDES = (4, 8, 16, 32)
"""Image pixels per position in each stage. Every stage pools its keys to the last one's."""
MLP_RATIOS = (8, 8, 4, 4)
NORM_EPSILON = 1e-6

Mixer = Callable[[int, int], nn.Module]
"""Makes a channel mixer from its outer and its hidden width."""


class Block(nn.Module):
    def __init__(self, channels: int, attention: nn.Module, mixer: nn.Module) -> None:
        super().__init__()
        self.attention_norm = LayerNorm(channels, NORM_EPSILON)
        self.attention = attention
        self.mixer_norm = LayerNorm(channels, NORM_EPSILON)
        self.mixer = mixer

    def forward(self, x: Tensor) -> Tensor:  # [B, H, W, C]
        x = x + self.attention(self.attention_norm(x))
        return x + self.mixer(self.mixer_norm(x))


class Stage(nn.Module):
    """Overlapping patches of a [B, C, H, W] map, then blocks. `index` counts from 0."""

    def __init__(
        self, index: int, inputs: int, channels: int, depth: int, heads: int, mixer: Mixer
    ) -> None:
        super().__init__()
        stride, step = STRIDES[index], 2 if index else STRIDES[0]
        hidden = 2 * channels * MLP_RATIOS[index] // 3  # a GLU has three matrices to an MLP's two

        def attention() -> nn.Module:
            if stride == STRIDES[-1]:
                return GlobalAttention(channels, heads, stride)
            return AggregatedAttention(channels, heads, stride, STRIDES[-1] // stride)

        self.patches = nn.Conv2d(inputs, channels, 2 * step - 1, step, step - 1)
        self.patch_norm = LayerNorm(channels)
        self.blocks = nn.Sequential(
            *(Block(channels, attention(), mixer(channels, hidden)) for _ in range(depth))
        )
        self.norm = LayerNorm(channels, NORM_EPSILON)

    def forward(self, x: Tensor) -> Tensor:
        x = self.patch_norm(self.patches(x).permute(0, 2, 3, 1))
        return self.norm(self.blocks(x)).permute(0, 3, 1, 2)


class TransNeXt(nn.Module):
    """[B, 3, H, W] to a [B, width, H / stride, W / stride] map for each of `STRIDES`."""

    def __init__(
        self, widths: Sequence[int], depths: Sequence[int], heads: Sequence[int], mixer: Mixer
    ) -> None:
        super().__init__()
        sizes = zip((3, *widths[:-1]), widths, depths, heads, strict=True)
        self.stages = nn.ModuleList(Stage(i, *size, mixer) for i, size in enumerate(sizes))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> list[Tensor]:
        maps = [x]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]

"""Wide 3x3 convolutions with a quarter of the multiplications, for the graph that CPUs run.

ONNX Runtime convolves directly, and DMSNet's decoder has a third of its arithmetic in six such
layers. Winograd's F(4x4, 3x3) (Lavin and Gray 2016) computes the same values from 6x6 tiles.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from shoalrt_export.networks.norms import scale_and_shift

TILE = 4
PATCH = TILE + 2
"""A tile of the output, and the patch of the input that it depends on."""

# Evaluation at 0, 1, -1, 2, -2 and infinity, and interpolation from those points.
INPUT_TRANSFORM = (
    (4, 0, -5, 0, 1, 0),
    (0, -4, -4, 1, 1, 0),
    (0, 4, -4, -1, 1, 0),
    (0, -2, -1, 2, 1, 0),
    (0, 2, -1, -2, 1, 0),
    (0, 4, 0, -5, 0, 1),
)
KERNEL_TRANSFORM = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
OUTPUT_TRANSFORM = (
    (1, 1, 1, 1, 1, 0),
    (0, 1, -1, 2, -2, 0),
    (0, 1, 1, 4, 4, 0),
    (0, 1, -1, 8, -8, 1),
)


def winograd(x: Tensor, weight: Tensor) -> Tensor:
    """A 3x3 convolution with zero padding, by a weight of [outputs, C, 3, 3].

    x: [B, H, W, C], with sides that are multiples of `TILE`. Returns [B, H, W, outputs].
    """
    batch, height, width, channels = x.shape

    def transformed(matrix: tuple[tuple[float, ...], ...], tiles: Tensor) -> Tensor:
        """`matrix` along both axes of a tile, whose positions are the rows of `tiles`."""
        both = [[a * b for a in first for b in second] for first in matrix for second in matrix]
        return x.new_tensor(both) @ tiles

    def patch_indices(side: int) -> Tensor:  # [PATCH, tiles]
        starts = torch.arange(0, side, TILE, device=x.device)
        return torch.arange(PATCH, device=x.device)[:, None] + starts

    rows, columns = patch_indices(height), patch_indices(width)
    index = rows[:, None, :, None] * (width + 2) + columns[None, :, None, :]
    padded = F.pad(x, [0, 0, 1, 1, 1, 1]).flatten(1, 2)
    patches = padded.index_select(1, index.flatten()).reshape(batch, PATCH**2, -1)
    inputs = transformed(INPUT_TRANSFORM, patches).reshape(batch, PATCH**2, -1, channels)
    kernels = transformed(KERNEL_TRANSFORM, weight.permute(2, 3, 1, 0).reshape(9, -1))
    products = inputs @ kernels.reshape(PATCH**2, channels, -1)
    tiles = transformed(OUTPUT_TRANSFORM, products.flatten(2))
    tiles = tiles.reshape(batch, TILE, TILE, height // TILE, width // TILE, -1)
    return tiles.permute(0, 3, 1, 4, 2, 5).reshape(batch, height, width, -1)


class WideConv(nn.Module):
    """A 3x3 convolution, batch normalisation and ReLU, which an FP32 export writes as `winograd`.

    FP16 is too coarse for the transforms, and the GPU engines that run it pick their own method.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, x: Tensor) -> Tensor:
        tiled = x.shape[2] % TILE == 0 and x.shape[3] % TILE == 0
        for_cpu = torch.compiler.is_exporting() and x.dtype == torch.float32 and not self.training
        return self.by_tiles(x) if for_cpu and tiled else F.relu(self.norm(self.conv(x)))

    def by_tiles(self, x: Tensor) -> Tensor:
        scale, shift = scale_and_shift(self.norm)
        out = winograd(x.permute(0, 2, 3, 1), self.conv.weight * scale[:, None, None, None])
        return F.relu(out + shift).permute(0, 3, 1, 2)

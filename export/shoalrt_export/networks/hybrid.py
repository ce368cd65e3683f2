"""The counting paper's network: a three-column front end and a dilated back end."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Tensor, nn

from shoalrt_export.networks.base import DensityOutput, Network, NetworkConfig, Outputs
from shoalrt_export.networks.layers import SameConv, conv_norm

COLUMNS = (
    ((16, 32, 16, 8), (9, 7, 7, 7)),
    ((20, 40, 20, 10), (7, 5, 5, 5)),
    ((24, 48, 24, 12), (5, 3, 3, 3)),
)
"""Channels and kernel sizes of MCNN's columns (Zhang et al. 2016)."""


@dataclass(frozen=True)
class HybridConfig(NetworkConfig):
    width: int = 1280
    height: int = 720
    back_end: tuple[int, ...] = (256, 256, 256, 128, 64)
    batch_norm: bool = False
    """Not in the paper. It speeds training up, and engines fold it into the convolutions."""

    size_step: ClassVar[int] = 8


def _layer(inputs: int, outputs: int, kernel: int, dilation: int, *, norm: bool) -> nn.Sequential:
    if norm:
        return conv_norm(inputs, outputs, kernel, dilation=dilation)
    conv = SameConv(inputs, outputs, kernel, dilation, bias=True)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return nn.Sequential(conv, nn.ReLU())


def _column(channels: tuple[int, ...], kernels: tuple[int, ...], *, norm: bool) -> nn.Sequential:
    layers: list[nn.Module] = []
    for depth, (sizes, kernel) in enumerate(zip(pairwise((3, *channels)), kernels, strict=True)):
        # The first layer sees a normalised image already, and is the dearest to normalise.
        layers += [_layer(*sizes, kernel, 1, norm=norm and depth > 0), nn.MaxPool2d(2)]
    # Edge filters to start from: random ones answer mostly to the water's colour.
    first = layers[0].get_parameter("0.weight").data
    first -= first.mean((2, 3), keepdim=True)
    layers[0].get_parameter("0.bias").data.zero_()
    return nn.Sequential(*layers[:-1])


class Hybrid(Network):
    architecture = "hybrid"
    outputs = ("density",)

    def __init__(self, config: HybridConfig) -> None:
        super().__init__(config)
        norm = config.batch_norm
        self.columns = nn.ModuleList(_column(*column, norm=norm) for column in COLUMNS)
        widths = (sum(channels[-1] for channels, _ in COLUMNS), *config.back_end)
        self.back_end = nn.Sequential(*(_layer(*io, 3, 2, norm=norm) for io in pairwise(widths)))
        self.density_output = DensityOutput(widths[-1])

    def forward(self, image: Tensor) -> Outputs:
        x = self.normalise(image)
        merged = torch.cat([column(x) for column in self.columns], 1)
        return {"density": self.density_output(self.back_end(merged))}

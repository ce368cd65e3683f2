"""Small layers that several networks use."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class SameConv(nn.Conv2d):
    """A convolution that keeps the map's size."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, dilation: int, groups: int = 1, *, bias: bool
    ) -> None:
        super().__init__(
            inputs, outputs, kernel, 1, dilation * (kernel // 2), dilation, groups, bias
        )

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        spare = -self.in_channels % 16
        if self.training and spare and self.dilation[0] > 1 and self.groups == 1:
            # oneDNN's bfloat16 gradient of a dilated kernel is wrong for other numbers of channels.
            input, weight = (F.pad(tensor, (0, 0, 0, 0, 0, spare)) for tensor in (input, weight))
        return super()._conv_forward(input, weight, bias)


def conv_norm(
    inputs: int,
    outputs: int,
    kernel: int = 1,
    *,
    groups: int = 1,
    dilation: int = 1,
    activation: type[nn.Module] = nn.ReLU,
) -> nn.Sequential:
    """A size-preserving convolution, batch normalisation and an activation."""
    conv = SameConv(inputs, outputs, kernel, dilation, groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


def separable(inputs: int, outputs: int, *, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """A depth-wise 3x3 convolution, then a point-wise one."""
    depthwise = SameConv(inputs, inputs, 3, 1, inputs, bias=False)
    return nn.Sequential(depthwise, *conv_norm(inputs, outputs, activation=activation))


def resize_like(x: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(x, like.shape[2:], mode="bilinear")


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate computed from all the channels' means."""

    def __init__(self, channels: int, hidden: int, gate: type[nn.Module] = nn.Sigmoid) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.Conv2d(channels, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, channels, 1), gate()
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.gate(x.mean((2, 3), keepdim=True))


class Normalise(nn.Module):
    """[B, H, W, 3] uint8 RGB to [B, 3, H, W] in the network's type, by default as for ImageNet."""

    scale: Tensor
    shift: Tensor

    def __init__(
        self,
        means: Sequence[float] = (0.485, 0.456, 0.406),
        deviations: Sequence[float] = (0.229, 0.224, 0.225),
    ) -> None:
        super().__init__()
        mean, deviation = torch.tensor([means, deviations])
        self.register_buffer("scale", (1 / 255 / deviation).view(3, 1, 1), persistent=False)
        self.register_buffer("shift", (-mean / deviation).view(3, 1, 1), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        # TensorRT cannot transpose uint8, so the cast comes first.
        return image.to(self.scale.dtype).permute(0, 3, 1, 2) * self.scale + self.shift

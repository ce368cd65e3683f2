"""A faster backward pass on the CPU for MobileNet's 5x5 and strided depth-wise convolutions.

oneDNN has vectorised gradients only for 3x3 kernels at stride 1. The others take almost half of
a training step, so they are computed here as several of that kind.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def _gradients(grad: Tensor, x: Tensor, weight: Tensor, padding: int, wanted: int) -> Tensor:
    """The gradient of a stride-1 depth-wise convolution for its input (0) or its weight (1)."""
    settings = [1, 1], [padding] * 2, [1, 1], False, [0, 0], len(weight)
    mask = [index == wanted for index in range(3)]
    return torch.ops.aten.convolution_backward(grad, x, weight, None, *settings, mask)[wanted]


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return F.conv2d(x, weight, bias, stride, weight.shape[-1] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        (grad,), (x, weight), stride = grads, ctx.saved_tensors, ctx.stride
        kernel, (height, width) = weight.shape[-1], x.shape[2:]
        bias_grad = grad.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
        if stride > 1:  # a stride-1 convolution whose other outputs had no gradient
            spread = torch.zeros_like(x)
            spread[..., ::stride, ::stride] = grad
            grad = spread
        padded, weight_grad = F.pad(x, [kernel // 2] * 4), torch.empty_like(weight)
        corners = sorted({0, kernel - 3})
        for row in corners:
            for column in corners:
                window = padded[..., row : row + height + 2, column : column + width + 2]
                tile = (..., slice(row, row + 3), slice(column, column + 3))
                weight_grad[tile] = _gradients(grad, window, weight[tile], 0, wanted=1)
        return _gradients(grad, x, weight, kernel // 2, wanted=0), weight_grad, bias_grad, None


class DepthwiseConv(nn.Conv2d):
    """A 3x3 or 5x5 depth-wise `Conv2d` with half-kernel padding and no bias."""

    def __init__(self, like: nn.Conv2d) -> None:
        channels, kernel = like.in_channels, like.kernel_size[0]
        super().__init__(
            channels, channels, kernel, like.stride[0], kernel // 2, 1, channels, False
        )
        self.weight = like.weight

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        slow = self.kernel_size[0] > 3 or self.stride[0] > 1
        if slow and self.training and input.device.type == "cpu":
            bias = None if bias is None else bias.to(input.dtype)
            return _Depthwise.apply(input, weight.to(input.dtype), bias, self.stride[0])
        return super()._conv_forward(input, weight, bias)

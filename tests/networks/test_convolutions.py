"""The convolutions that are computed in a faster way, against PyTorch's own."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from shoalrt_export.networks.depthwise import DepthwiseConv
from shoalrt_export.networks.winograd import WideConv, winograd


@pytest.mark.parametrize("shape", [(8, 12), (7, 9), (2, 3)])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2)])
def test_depthwise_gradients(kernel, stride, shape):
    reference = nn.Conv2d(4, 4, kernel, stride, kernel // 2, groups=4, bias=False)
    x = torch.randn(2, 4, *shape).to(memory_format=torch.channels_last).requires_grad_()
    upstream = torch.randn_like(reference(x))

    def results(layer):
        out = layer(x)
        return out, *torch.autograd.grad(out, [x, layer.weight], upstream)

    torch.testing.assert_close(results(DepthwiseConv(copy.deepcopy(reference))), results(reference))


@pytest.mark.parametrize("shape", [(4, 4), (8, 12), (16, 4)])
def test_winograd_is_a_convolution(shape):
    x, weight = torch.randn(2, 3, *shape).double(), torch.randn(5, 3, 3, 3).double()
    found = winograd(x.permute(0, 2, 3, 1), weight).permute(0, 3, 1, 2)
    torch.testing.assert_close(found, F.conv2d(x, weight, padding=1))


def test_tiles_keep_fp32_precision_at_the_papers_width(scrambled):
    layer, x = scrambled(WideConv(256)), torch.randn(1, 256, 8, 12)
    torch.testing.assert_close(layer.by_tiles(x), layer(x), atol=1e-4, rtol=0)

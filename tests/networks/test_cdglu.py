"""The channel mixers against equations 3-8, and their attention modules against their papers."""

import pytest
import torch
from torch.nn import functional as F

from shoalrt_export.networks.cdglu import CDGLU, ConvGLU
from shoalrt_export.networks.glu_attention import ATTENTIONS, ECA
from shoalrt_export.networks.norms import GroupNorm, LayerNorm

HIDDEN = 96


def mlp(layer, x):
    return layer.mlp[2](layer.mlp[0](x).relu())


def eca(layer, x):
    (taps,), means = layer.conv.weight[0], x.mean((2, 3))
    padded = F.pad(means, [len(taps) // 2] * 2)
    mixed = sum(tap * padded[:, i : i + x.shape[1]] for i, tap in enumerate(taps))
    return x * torch.sigmoid(mixed)[..., None, None]


def se(layer, x):
    return x * torch.sigmoid(mlp(layer, x.mean((2, 3))))[..., None, None]


def cbam(layer, x):
    x = x * torch.sigmoid(mlp(layer, x.mean((2, 3))) + mlp(layer, x.amax((2, 3))))[..., None, None]
    pools = torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)
    return x * torch.sigmoid(F.conv2d(pools, layer.conv.weight, padding=3))


def simam(layer, x):
    variance, mean = torch.var_mean(x, (2, 3), keepdim=True)
    energy = 4 * (variance + 1e-4) / ((x - mean) ** 2 + 2 * variance + 2e-4)
    return x * torch.sigmoid(1 / energy)


LITERAL = {"eca": eca, "se": se, "cbam": cbam, "simam": simam}


def convolved_and_gate(layer, x):
    """DWConv(x1) and x2, as [B, C, H, W]."""
    weight = torch.cat([layer.signal.weight.flatten(1), layer.gate.weight])
    fc1 = F.linear(x, weight, torch.cat([layer.signal.bias, layer.gate.bias]))
    x1, x2 = fc1.permute(0, 3, 1, 2).chunk(2, 1)
    return F.conv2d(x1, layer.depthwise.weight, layer.depthwise.bias, 1, 1, 1, HIDDEN), x2


def test_convolutional_glu_matches_equations_3_and_4(scrambled):
    layer, x = scrambled(ConvGLU(8, HIDDEN)), torch.randn(2, 5, 7, 8)
    convolved, x2 = convolved_and_gate(layer, x)
    expected = layer.project((F.gelu(convolved) * x2).permute(0, 2, 3, 1))
    torch.testing.assert_close(layer(x), expected)


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_cdglu_matches_equations_5_to_8(scrambled, attention):
    layer, x = scrambled(CDGLU(8, HIDDEN, attention)), torch.randn(2, 5, 7, 8)
    convolved, x2 = convolved_and_gate(layer, x)
    normalised = F.group_norm(convolved, 32, layer.norm.weight, layer.norm.bias)
    tilde = LITERAL[attention](layer.attention, normalised)
    gate = torch.sigmoid(x2 + layer.alpha * tilde)
    expected = layer.beta * layer.project((F.gelu(tilde) * gate).permute(0, 2, 3, 1))
    torch.testing.assert_close(layer(x), expected)


@pytest.mark.parametrize("attention", ATTENTIONS)
def test_each_attention_matches_its_paper(scrambled, attention):
    layer, x = scrambled(ATTENTIONS[attention](HIDDEN)), torch.randn(2, HIDDEN, 5, 7)
    found = layer(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
    torch.testing.assert_close(found, LITERAL[attention](layer, x))


@pytest.mark.parametrize(("channels", "kernel"), [(64, 3), (384, 5), (1536, 5), (2048, 7)])
def test_ecas_kernel_grows_with_the_channels(channels, kernel):
    assert ECA(channels).conv.kernel_size == (kernel,)


@pytest.mark.parametrize("layer", [GroupNorm(2, 8), LayerNorm(8), ATTENTIONS["simam"](8)], ids=str)
def test_statistics_hold_fp16_values_whose_squares_overflow(layer):
    x = (20000 + 5000 * torch.randn(1, 16, 16, 8)).half()
    expected = layer(x.float()).half()
    torch.testing.assert_close(layer.half()(x), expected, atol=2e-3, rtol=2e-3)

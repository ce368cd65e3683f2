"""PCSA against section 2.2.4 of the DMSNet paper, as docs/networks.md reads it."""

import torch
from torch.nn import functional as F

from shoalrt_export.networks.pcsa import PCSA


def literal_channel_attention(layer, x):
    values, (first, _, second) = x.flatten(2), layer.mlp
    p = torch.log(1 + layer.raw_exponent.exp()) + 1
    gem = (values.clamp_min(1e-6) ** p[:, None]).mean(2) ** (1 / p)
    pools = gem, values.median(2).values, values.std(2, correction=0)
    fused = sum(second(F.silu(first(pool))) for pool in pools) / 3
    return x * torch.sigmoid(fused / 1.5)[:, :, None, None]


def literal_mobile_block(layer, x):
    def conv(parts, x, **settings):
        return parts[1](F.conv2d(x, parts[0].weight, **settings))

    def hard_sigmoid(x):
        return (x + 3).clamp(0, 6) / 6

    pointwise, depthwise, excite, last = layer.residual
    projected = conv(layer.project, x)
    y = conv(pointwise, projected)
    y = conv(depthwise, y * hard_sigmoid(y), padding=1, groups=y.shape[1])
    y = y * hard_sigmoid(y)
    y = y * hard_sigmoid(excite.gate[2](excite.gate[0](F.adaptive_avg_pool2d(y, 1)).relu()))
    return projected + conv(last, y)


def literal_axial_attention(layer, x):
    def gate(size, norm):
        profile = (F.adaptive_avg_pool2d(x, size) + F.adaptive_max_pool2d(x, size)).flatten(2)
        groups = []
        for group, conv, kernel in zip(profile.chunk(4, 1), layer.convs, (3, 5, 7, 9), strict=True):
            windows = F.pad(group, [kernel // 2] * 2).unfold(2, kernel, 1)
            y = (windows * conv.weight).sum(3) + conv.bias[:, None]
            groups.append(F.layer_norm(y, y.shape[1:]))
        normalised = torch.cat(groups, 1) * norm.weight[:, None] + norm.bias[:, None]
        return torch.sigmoid(normalised).unflatten(2, size)

    return x * gate((x.shape[2], 1), layer.row_norm) * gate((1, x.shape[3]), layer.column_norm)


def test_pcsa_matches_the_equations(scrambled):
    pcsa, x = scrambled(PCSA(12, 16)), torch.randn(2, 12, 6, 11)
    channels, block, axes = pcsa
    expected = literal_mobile_block(block, literal_channel_attention(channels, x))
    torch.testing.assert_close(pcsa(x), literal_axial_attention(axes, expected))

"""ACAF against section 2.2.3 of the DMSNet paper, as docs/networks.md reads it."""

import math
from itertools import product

import pytest
import torch
from torch.nn import functional as F

from shoalrt_export.networks.acaf import ACAF
from shoalrt_export.ops import agent_attention


def stretched(x, like):
    return F.interpolate(x, like.shape[2:], mode="bilinear", align_corners=False)


def literal_attention(query, key, value, key_bias, query_bias, grid):
    heads = len(key_bias)
    size = query.shape[1] // heads
    agents, out = F.adaptive_avg_pool2d(query, grid), torch.zeros_like(query)
    for b, h in product(range(len(query)), range(heads)):
        own = slice(h * size, (h + 1) * size)
        q, k, v, a = (x[b, own].flatten(1).T for x in (query, key, value, agents))
        b1 = stretched(key_bias, key)[h].flatten(1)
        b2 = stretched(query_bias, query)[h].flatten(1).T
        agent_features = torch.softmax(a @ k.T / math.sqrt(size) + b1, 1) @ v
        result = torch.softmax(q @ a.T / math.sqrt(size) + b2, 1) @ agent_features
        out[b, own] = result.T.unflatten(1, query.shape[2:])
    return out


def literal_positions(channels, height, width):
    quarter, codes = channels // 4, torch.zeros(channels, height, width)
    for i, y, x in product(range(quarter), range(height), range(width)):
        row, column = (
            2 * math.pi * share / 10000 ** (i / quarter)
            for share in ((y + 0.5) / height, (x + 0.5) / width)
        )
        waves = [math.sin(row), math.cos(row), math.sin(column), math.cos(column)]
        codes[i::quarter, y, x] = torch.tensor(waves)
    return codes


@pytest.mark.parametrize(
    ("fine", "coarse"), [((6, 9), (3, 5)), ((8, 10), (4, 5)), ((2, 4), (1, 2))]
)
def test_agent_attention_matches_the_equations(fine, coarse):
    tensors = (
        torch.randn(2, 8, *fine),
        *torch.randn(2, 2, 8, *coarse),
        *torch.randn(2, 2, 9, 7, 7),
    )
    torch.testing.assert_close(agent_attention(*tensors, grid=3), literal_attention(*tensors, 3))


def test_acaf_matches_the_prose(scrambled):
    def separable(parts, x):
        x = F.conv2d(x, parts[0].weight, padding=1, groups=8)
        return parts[2](F.conv2d(x, parts[1].weight))

    acaf = scrambled(ACAF(8, heads=2, grid=3))
    local, coarse = torch.randn(2, 8, 8, 10), torch.randn(2, 8, 4, 5)
    placed_local, placed = (x + literal_positions(*x.shape[1:]) for x in (local, coarse))
    attended = literal_attention(
        separable(acaf.query, placed_local),
        separable(acaf.key, placed),
        separable(acaf.value, placed),
        *(bias.block + bias.rows + bias.columns for bias in (acaf.key_bias, acaf.query_bias)),
        grid=3,
    )
    gated = local * torch.sigmoid(acaf.gate(attended))
    merged = gated + separable(acaf.upsampled, stretched(coarse, local))
    expected = acaf.fuse[1](F.conv2d(merged, acaf.fuse[0].weight)).relu()
    torch.testing.assert_close(acaf(local, coarse), expected)

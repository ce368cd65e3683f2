"""TransNeXt's attention layers, with the position bias worked out one pair at a time."""

import math
from itertools import product

import pytest
import torch
from torch.nn import functional as F

from benchmarks.plain_dmsnet import PlainAggregatedAttention
from shoalrt_export.networks.token_mixers import AggregatedAttention, GlobalAttention, PositionBias
from shoalrt_export.ops.aggregated_attention import spread_bias


def literal_bias(mlp, rows_apart, columns_apart, side_at_224):
    offset = [8 * apart / (side_at_224 - 1) for apart in (rows_apart, columns_apart)]
    spaced = torch.tensor([math.copysign(math.log2(abs(d) + 1) / 3, d) for d in offset])
    return mlp[2](mlp[0](spaced).relu())


@pytest.mark.parametrize(("stride", "ratio", "side_at_224"), [(4, 8, 56), (16, 2, 14), (32, 1, 7)])
def test_a_pooled_key_is_at_the_centre_of_its_cell(scrambled, stride, ratio, side_at_224):
    mlp, height, width = scrambled(PositionBias(2, stride)), ratio, 3 * ratio
    found = spread_bias(mlp.table(torch.empty(1, height, width, 1), ratio), ratio)
    centre = (ratio - 1) / 2
    expected = [
        literal_bias(mlp, y - centre, x - (key * ratio + centre), side_at_224)
        for y, x, key in product(range(height), range(width), range(3))
    ]
    torch.testing.assert_close(found.flatten(1).T, torch.stack(expected))


def test_global_attention_matches_the_equations(scrambled):
    layer, x = scrambled(GlobalAttention(8, heads=2, stride=32)), torch.randn(2, 2, 3, 8)
    query, (key, value) = layer.query(x), layer.key_value(x).chunk(2, -1)
    places, out = list(product(range(2), range(3))), torch.zeros_like(x)
    for b, h, (row, column) in product(range(2), range(2), places):
        own = slice(4 * h, 4 * h + 4)
        q = F.normalize(query[b, row, column, own], dim=0) + layer.query_embedding[h]
        scale = torch.log(1 + layer.raw_temperature[h].exp()) * math.log(6)
        scores = [
            scale * q @ F.normalize(key[b, r, c, own], dim=0)
            + literal_bias(layer.position_bias, row - r, column - c, 7)[h]
            for r, c in places
        ]
        out[b, row, column, own] = torch.stack(scores).softmax(0) @ value[b, ..., own].flatten(0, 1)
    torch.testing.assert_close(layer(x), layer.project(out))


@pytest.mark.parametrize(("height", "width", "ratio"), [(16, 8, 8), (8, 12, 4), (2, 2, 2)])
def test_aggregated_attention_matches_the_unfolded_form(scrambled, height, width, ratio):
    layer = scrambled(AggregatedAttention(12, heads=3, stride=32 // ratio, ratio=ratio))
    x = torch.randn(2, height, width, 12)
    torch.testing.assert_close(layer(x), PlainAggregatedAttention(layer)(x))

"""The fused attention of TransNeXt against a loop over its queries and keys."""

import math
from itertools import product

import pytest
import torch
from torch.nn import functional as F

from shoalrt_export.ops import aggregated_attention


def inputs(height, width, ratio, heads=2, size=4, batch=2):
    channels = heads * size
    return [
        torch.randn(batch, height, width, channels),
        torch.randn(batch, height, width, 2 * channels),
        torch.randn(batch, height // ratio, width // ratio, 2 * channels),
        0.3 * torch.randn(heads, size),
        1 + 3 * torch.rand(heads),
        torch.randn(heads, 9),
        torch.randn(heads, 2 * height - ratio, 2 * width - ratio),
        0.3 * torch.randn(heads, size, 9),
        0.3 * torch.randn(heads, 9),
    ]


def literal(query, fine, pooled, embedding, temperature, near_bias, far_bias, tokens, token_bias):
    (batch, height, width, channels), (heads, size) = query.shape, embedding.shape
    r = height // pooled.shape[1]
    out = torch.zeros_like(query)
    for b, h, y, x in product(range(batch), range(heads), range(height), range(width)):
        own = slice(h * size, (h + 1) * size)
        q = F.normalize(query[b, y, x, own], dim=0)
        seen = []  # each key and value, its bias, and the weight added after the softmax
        for i, (ky, kx) in enumerate(product((y - 1, y, y + 1), (x - 1, x, x + 1))):
            if 0 <= ky < height and 0 <= kx < width:
                extra = q @ tokens[h, :, i] + token_bias[h, i]
                seen.append((fine[b, ky, kx], near_bias[h, i], extra))
        for py, px in product(range(height // r), range(width // r)):
            bias = far_bias[h, y - r * py + height - r, x - r * px + width - r]
            seen.append((pooled[b, py, px], bias, 0.0))
        s = (q + embedding[h]) * temperature[h] * math.log(len(seen))
        scores = torch.stack([s @ F.normalize(kv[own], dim=0) + bias for kv, bias, _ in seen])
        for weight, (kv, _, extra) in zip(scores.softmax(0), seen, strict=True):
            out[b, y, x, own] += (weight + extra) * kv[channels:][own]
    return out


@pytest.mark.parametrize("shape", [(4, 6, 2), (8, 4, 4), (3, 6, 3), (2, 2, 2), (1, 3, 1)])
def test_matches_the_equations(shape):
    tensors = inputs(*shape)
    expected = literal(*tensors)
    torch.testing.assert_close(aggregated_attention(*tensors), expected, atol=2e-5, rtol=1e-4)


def test_every_input_gets_the_gradient_of_the_equations():
    tensors = [x.double().requires_grad_() for x in inputs(2, 4, 2, batch=1)]
    found = torch.autograd.grad(aggregated_attention(*tensors).square().sum(), tensors)
    expected = torch.autograd.grad(literal(*tensors).square().sum(), tensors)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("magnitude", [0.0, 1e-4, 1.0, 5000.0])
def test_fp16_holds_queries_and_keys_of_any_length(magnitude):
    tensors = inputs(4, 6, 2)
    for x in tensors[:3]:
        x[..., :8] *= magnitude
    halves = [x.half() for x in tensors]
    found = aggregated_attention(*halves)
    assert found.dtype == torch.float16
    expected = aggregated_attention(*(x.float() for x in halves))
    torch.testing.assert_close(found.float(), expected, atol=0.03, rtol=0.01)


@pytest.mark.parametrize("window_bias", [-200.0, 200.0])
def test_either_kind_of_key_can_take_all_the_weight(window_bias):
    tensors = inputs(4, 4, 2, size=8, batch=1)
    tensors[5] += window_bias
    expected = literal(*tensors)
    torch.testing.assert_close(aggregated_attention(*tensors), expected, atol=2e-4, rtol=1e-4)

"""The pools against their definitions."""

import math
import statistics

import pytest
import torch
from torch.nn import functional as F

from shoalrt_export.ops import axial_pool, gems_pool
from shoalrt_export.ops.adaptive_average import adaptive_average


def literal_gems(channel, exponent):
    values = channel.flatten().tolist()
    gem = statistics.fmean(max(value, 1e-6) ** exponent for value in values) ** (1 / exponent)
    return [gem, statistics.median_low(values), statistics.pstdev(values)]


def test_gems_by_hand():
    x = torch.tensor([[1.0, 7.0], [5.0, 5.0]])[None, None]
    found = gems_pool(x, torch.tensor([2.0]))
    assert found.flatten().tolist() == pytest.approx([5, 5, math.sqrt(4.75)])


@pytest.mark.parametrize("shape", [(1, 2), (3, 5), (4, 6)])
def test_gems_matches_its_definitions(shape):
    x, exponents = torch.randn(2, 3, *shape), [1.0, 3.0, 7.5]
    expected = [[literal_gems(c, p) for c, p in zip(image, exponents, strict=True)] for image in x]
    torch.testing.assert_close(gems_pool(x, torch.tensor(exponents)), torch.tensor(expected).mT)


@pytest.mark.parametrize("count", [7679, 7680, 7681, 15359, 15360, 16384])
def test_the_median_is_exact_past_the_limit_of_topk(count):
    distinct, tied = torch.randperm(count), torch.randint(3, (count,))
    two_halves = torch.randperm(count) >= count // 2
    x = torch.stack([distinct, tied, two_halves]).float()
    found = gems_pool(x[None, :, None], torch.ones(3))[0, 1]
    assert found.tolist() == [statistics.median_low(channel) for channel in x.tolist()]


def test_gems_holds_the_largest_fp16_values():
    x = (60000 * torch.rand(1, 1, 8, 8)).half()
    found = gems_pool(x, torch.tensor([20.0]))
    assert found.dtype == torch.float16
    assert found.flatten().tolist() == pytest.approx(literal_gems(x, 20), rel=1e-3)


@pytest.mark.parametrize("level", [-1.0, 0.0, 2.0])
def test_a_constant_map_has_finite_gradients(level):
    x = torch.full((1, 1, 3, 3), level, requires_grad=True)
    exponent = torch.tensor([3.0], requires_grad=True)
    found = gems_pool(x, exponent)
    assert found.flatten().tolist() == pytest.approx([max(level, 0), level, 0], abs=2e-4)
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(found.sum(), [x, exponent]))


def test_axial_pool_by_hand():
    x = torch.tensor([[1.0, 2.0, 6.0], [-3.0, -4.0, -2.0]])
    rows, columns = [3 + 6, -3 - 2], [-1 + 1, -1 + 2, 2 + 6]
    assert axial_pool(x[None, None]).tolist() == [[rows + columns]]


@pytest.mark.parametrize("shape", [(14, 8), (16, 9), (7, 4), (3, 2), (1, 1), (14, 9)])
def test_adaptive_average_is_pytorchs(shape):
    x = torch.randn(2, 3, *shape)
    found = adaptive_average(x.movedim(1, -1), 7, 4).movedim(-1, 1)
    torch.testing.assert_close(found, F.adaptive_avg_pool2d(x, (7, 4)))

"""Awkward sizes and values. These are small, because the memory checkers run them again."""

import pytest
import torch

from shoalrt.kernels import Kernels
from shoalrt_export.ops.pooling import GEM_FLOOR, VARIANCE_FLOOR
from tests.kernels.adapter import device_of, run, run_checked
from tests.kernels.cases import (
    SMALL_CASES,
    Case,
    agent_attention,
    aggregated_attention,
    axial_pool,
    gems_pool,
)

GEMS, AXIAL, AGENT, AGGREGATED = SMALL_CASES
LARGE = 60000.0  # near the top of FP16, so that any sum or square of two overflows it

AWKWARD_CASES = [
    gems_pool(2, (1, 1)),
    gems_pool(2, (1, 2)),
    gems_pool(5, (7, 9), batch=3),
    gems_pool(2, (6, 10)),  # wide loads in FP32 only
    gems_pool(2, (67, 69)),  # narrow loads, and more values than the registers keep
    gems_pool(2, (136, 131)),  # wide loads, likewise
    axial_pool(2, (1, 1)),
    axial_pool(3, (7, 9), batch=2),
    axial_pool(2, (37, 67)),  # three strips of narrow loads
    axial_pool(1, (4096, 4)),
    axial_pool(1, (3, 1024)),
    agent_attention(1, 1, (1, 1), grid=1, keys=(1, 1), table=1),
    agent_attention(2, 4, (4, 4), grid=7),  # more agents than queries
    agent_attention(3, 5, (7, 9), grid=3, keys=(3, 5), batch=2),
    agent_attention(1, 24, (19, 38), grid=7, keys=(23, 22), table=8),  # slices of two blocks
    agent_attention(1, 32, (6, 6), grid=7),  # an odd number of keys only
    agent_attention(2, 32, (6, 140), grid=4, table=2),  # two strips to pool
    agent_attention(1, 64, (9, 8), grid=8),
    agent_attention(1, 40, (40, 1), grid=2, keys=(33, 1)),  # a tile spans the whole table
    agent_attention(1, 8, (3, 38), grid=32, keys=(2, 3)),
    aggregated_attention(1, 1, (1, 1), ratio=1),
    aggregated_attention(3, 5, (7, 9), ratio=1, batch=2),
    aggregated_attention(2, 8, (8, 8), ratio=8),  # a single pooled key
    aggregated_attention(2, 24, (9, 33), ratio=3),  # one key, row and column too many for a tile
    aggregated_attention(2, 32, (4, 40), ratio=4),
    aggregated_attention(1, 27, (17, 1), ratio=1),
]


@pytest.mark.parametrize("case", AWKWARD_CASES, ids=str)
def test_awkward_size(kernels: Kernels, case: Case, dtype: torch.dtype) -> None:
    run_checked(kernels, case, case.inputs(dtype, device_of(kernels)))


@pytest.mark.parametrize("case", SMALL_CASES, ids=str)
def test_no_bit_depends_on_thread_order_or_old_memory(
    kernels: Kernels, case: Case, dtype: torch.dtype, monkeypatch: pytest.MonkeyPatch
) -> None:
    inputs = case.inputs(dtype, device_of(kernels))
    first = run_checked(kernels, case, inputs)
    for order, poison in [(1, 0x00), (2, 0x7B), (3, 0xFB)]:
        monkeypatch.setenv("SHOALRT_THREAD_ORDER", str(order))  # a GPU chooses its own
        again = run(kernels, case.op_type, inputs.values(), case.attributes, poison=poison)
        assert torch.equal(again, first)


@pytest.mark.parametrize("size", [(1, 2), (5, 7), (32, 32), (136, 131)], ids=str)
def test_median_is_exact(kernels: Kernels, size: tuple[int, int], dtype: torch.dtype) -> None:
    case, limits = gems_pool(7, size), torch.finfo(dtype)
    inputs = case.inputs(dtype, device_of(kernels))
    x = inputs["x"][0]
    x[1] = x[1].round()  # ties, with zeros of both signs
    x[2] = x[2].relu()
    x[3] = -x[3].abs()
    x[4] = 1 + (4 * x[4]).round() * limits.eps  # only the last byte differs
    x[5] = x[5].sign() * LARGE
    x[6] *= 1e-6  # subnormal in FP16
    output = run_checked(kernels, case, inputs)
    assert torch.equal(output[0, 1].float(), x.flatten(1).float().median(-1).values)


@pytest.mark.parametrize("value", [0.0, 0.1, -3.0, LARGE])
def test_statistics_of_a_constant_map(kernels: Kernels, value: float, dtype: torch.dtype) -> None:
    inputs = GEMS.inputs(dtype, device_of(kernels))
    inputs["x"].fill_(value)
    output = run(kernels, "GemsPool", inputs.values(), {}, poison=0xFF).cpu()
    expected = torch.tensor([max(value, GEM_FLOOR), value, VARIANCE_FLOOR**0.5]).to(dtype)
    torch.testing.assert_close(output, expected[:, None].expand_as(output), rtol=1e-5, atol=0)


def test_deviation_survives_a_large_mean(kernels: Kernels, dtype: torch.dtype) -> None:
    inputs = GEMS.inputs(dtype, device_of(kernels))
    inputs["x"] += 1000
    expected = inputs["x"].double().std((2, 3), correction=0)
    deviation = run_checked(kernels, GEMS, inputs)[:, 2]
    torch.testing.assert_close(deviation.double(), expected, rtol=1e-3, atol=0)


def test_gem_survives_a_large_exponent(kernels: Kernels, dtype: torch.dtype) -> None:
    inputs = GEMS.inputs(dtype, device_of(kernels))
    inputs["x"] *= 1000
    inputs["exponent"].fill_(50)
    run_checked(kernels, GEMS, inputs)


@pytest.mark.parametrize("case", SMALL_CASES, ids=str)
@pytest.mark.parametrize("value", [0.0, -2.0])
def test_constant_maps(kernels: Kernels, case: Case, value: float, dtype: torch.dtype) -> None:
    inputs = case.inputs(dtype, device_of(kernels))
    for name in inputs.keys() & {"x", "query", "key", "key_value", "pooled_key_value"}:
        inputs[name].fill_(value)
    run_checked(kernels, case, inputs)


@pytest.mark.parametrize(
    ("case", "names", "peak"),
    [
        (GEMS, ["x"], LARGE),
        (AXIAL, ["x"], LARGE / 2),  # its output adds two such values
        (AGENT, ["value"], LARGE),
        (AGGREGATED, ["query", "key_value", "pooled_key_value"], LARGE / 2),
    ],
    ids=[str(case) for case in SMALL_CASES],
)
def test_large_values(
    kernels: Kernels, case: Case, names: list[str], peak: float, dtype: torch.dtype
) -> None:
    inputs = case.inputs(dtype, device_of(kernels))
    for name in names:
        inputs[name] *= peak / inputs[name].abs().max().item()
    run_checked(kernels, case, inputs)


@pytest.mark.parametrize("sign", [1, -1])
def test_agent_scores_beyond_fp16(kernels: Kernels, sign: int, dtype: torch.dtype) -> None:
    """Powers of two keep every product exact, and one key of each head outscores the rest."""
    inputs = AGENT.inputs(dtype, device_of(kernels))
    inputs["query"].fill_(2048)
    inputs["query_bias"].zero_()
    inputs["key"].fill_(sign * 2048)
    inputs["key"][..., 3, 4] += 1024
    output = run_checked(kernels, AGENT, inputs)
    torch.testing.assert_close(output, inputs["value"][..., 3:4, 4:5].expand_as(output))


@pytest.mark.parametrize("name", ["window_bias", "pooled_bias"])
def test_one_kind_of_key_takes_all_the_attention(
    kernels: Kernels, name: str, dtype: torch.dtype
) -> None:
    inputs = AGGREGATED.inputs(dtype, device_of(kernels))
    inputs[name] += 120  # exp(120) overflows FP32
    run_checked(kernels, AGGREGATED, inputs)


@pytest.mark.parametrize("case", SMALL_CASES, ids=str)
def test_nan_shows_and_stays_in_its_image(kernels: Kernels, case: Case, dtype: torch.dtype) -> None:
    inputs = case.inputs(dtype, device_of(kernels))
    clean = run_checked(kernels, case, inputs)
    next(iter(inputs.values()))[1, 0, 0, 0] = torch.nan
    output = run(kernels, case.op_type, inputs.values(), case.attributes, poison=0)
    assert torch.equal(output[0], clean[0])
    assert output[1].isnan().any()


@pytest.mark.parametrize(("case", "maps"), [(GEMS, 1), (AGENT, 3), (AGGREGATED, 3)], ids=str)
def test_weights_may_start_at_any_element(
    kernels: Kernels, case: Case, maps: int, dtype: torch.dtype
) -> None:
    inputs = case.inputs(dtype, device_of(kernels))
    for name, x in list(inputs.items())[maps:]:
        inputs[name] = x.new_empty(x.numel() + 1)[1:].view_as(x).copy_(x)
        assert inputs[name].data_ptr() % 16 == x.element_size()
    run_checked(kernels, case, inputs)

"""The binding and the C interface: what they describe, and what they refuse."""

import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain
from pathlib import Path

import pytest
import torch

import shoalrt.kernels
from shoalrt.errors import BackendError
from shoalrt.kernels import KERNELS, Descriptor, Kernels, find_library
from shoalrt_export.ops import FUSED_OPS
from tests.kernels.adapter import describe, device_of, run_checked
from tests.kernels.cases import (
    MODEL_CASES,
    SMALL_CASES,
    Case,
    agent_attention,
    aggregated_attention,
    axial_pool,
    gems_pool,
)

GEMS, AXIAL, AGENT, AGGREGATED = SMALL_CASES


def descriptors(case: Case) -> list[Descriptor]:
    return [Descriptor("float32", shape) for shape in case.shapes.values()]


def reshaped(case: Case, **shapes: tuple[int, ...]) -> Case:
    return replace(case, shapes=case.shapes | shapes)


def test_every_fused_operation_has_a_kernel_with_its_signature() -> None:
    assert KERNELS.keys() == FUSED_OPS.keys()
    for op_type, kernel in KERNELS.items():
        parameters = inspect.signature(FUSED_OPS[op_type].definition).parameters
        assert tuple(parameters) == kernel.inputs + kernel.attributes


def test_output_shape_takes_symbolic_sizes() -> None:
    def shape(op_type: str) -> tuple[str, ...]:
        return KERNELS[op_type].output_shape(["BCHW"], constant=str, add="{}+{}".format)

    assert shape("GemsPool") == ("B", "3", "C")
    assert shape("AxialPool") == ("B", "C", "H+W")


@pytest.mark.parametrize(
    "case",
    [
        aggregated_attention(3, 24, (1024, 1024), ratio=8, batch=4),
        agent_attention(8, 32, (1024, 1024), grid=7, batch=4),
        gems_pool(72, (1024, 1024), batch=4),
        axial_pool(256, (1024, 1024), batch=4),
        *chain(*MODEL_CASES.values()),
    ],
    ids=str,
)
def test_workspace_is_smaller_than_the_inputs(kernels: Kernels, case: Case) -> None:
    """The first four are dmsnet at its largest input. A score matrix would be larger."""
    input_bytes = sum(4 * torch.Size(shape).numel() for shape in case.shapes.values())
    assert kernels.workspace_bytes(case.op_type, descriptors(case), case.attributes) < input_bytes


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (reshaped(GEMS, x=(2, 3, 4)), r"x must have the shape \[any, any, any, any\], not \[2, 3"),
        (reshaped(GEMS, exponent=(4,)), r"exponent must have the shape \[3\], not \[4\]"),
        (gems_pool(2, (0, 4)), "positive size"),
        (gems_pool(2, (4, 4), batch=-1), "positive size"),
        (gems_pool(1, (4097, 4096)), "positions in a map is 16781312, but"),
        (gems_pool(2**20, (2**30, 2**30)), "number of elements"),
        (axial_pool(1, (4097, 1)), "height is 4097, but the kernel takes at most 4096"),
        (reshaped(AXIAL, extra=(1,)), r"expected 1 input\(s\)"),
        (agent_attention(1, 65, (8, 8), grid=2), "head size is 65, but .* at most 64"),
        (agent_attention(1, 8, (8, 8), grid=33), "grid is 33"),
        (agent_attention(1, 8, (8, 8), grid=0), "grid must be positive"),
        (agent_attention(1, 8, (8, 8), grid=2, table=9), "bias table is 9"),
        (replace(AGENT, attributes={"grid": 4}), r"key_bias must have the shape \[any, 16,"),
        (replace(AGENT, attributes={}), r"takes the attributes \['grid'\]"),
        (reshaped(AGENT, value=(2, 32, 5, 7)), "value must have the shape"),
        (reshaped(AGENT, key_bias=(3, 25, 7, 7), query_bias=(3, 25, 7, 7)), "heads must divide"),
        (reshaped(AGENT, key_bias=(2, 25, 7, 6), query_bias=(2, 25, 7, 6)), "must be square"),
        (aggregated_attention(1, 33, (8, 8), ratio=2), "head size is 33, but .* at most 32"),
        (aggregated_attention(1, 8, (8, 9), ratio=2), "divided by a whole number"),
        (reshaped(AGGREGATED, query_embedding=(2, 16)), "as many channels"),
        (reshaped(AGGREGATED, pooled_bias=(2, 19, 35)), r"pooled_bias must .* \[2, 18, 34\]"),
        (Case("Softmax", {"x": (1,)}), "no kernel for"),
    ],
    ids=str,
)
def test_check_refuses(kernels: Kernels, case: Case, message: str) -> None:
    with pytest.raises(BackendError, match=message) as caught:
        kernels.workspace_bytes(case.op_type, descriptors(case), case.attributes)
    assert case.op_type in str(caught.value)


def test_check_refuses_the_wrong_type(kernels: Kernels) -> None:
    x, exponent = descriptors(GEMS)
    with pytest.raises(BackendError, match="exponent must be float32"):
        kernels.workspace_bytes("GemsPool", [x, replace(exponent, dtype="float16")], {})
    with pytest.raises(BackendError, match="not int8"):
        kernels.workspace_bytes("AxialPool", [Descriptor("int8", x.shape)], {})  # type: ignore[arg-type]


def test_launch_refuses_bad_memory(kernels: Kernels) -> None:
    tensors = list(AGENT.inputs(torch.float32, device_of(kernels)).values())
    result = torch.zeros_like(tensors[0])
    inputs, output = [describe(x) for x in tensors], describe(result)
    shifted = replace(inputs[0], pointer=inputs[0].pointer + 4)
    torn = replace(inputs[4], pointer=inputs[4].pointer + 2)
    for given, into, message in [
        ([*inputs[:4], torn], output, "input 4 must .* a multiple of 4"),
        (inputs, output, "the workspace must have a non-null address"),
        ([shifted, *inputs[1:]], output, "input 0 must .* a multiple of 16"),
        (inputs, replace(output, pointer=0), "the output must have a non-null address"),
        (inputs, replace(output, shape=(2, 32, 10, 11)), "the output must have the shape"),
        (inputs, replace(output, dtype="float16"), "the output must be float32"),
    ]:
        with pytest.raises(BackendError, match=message):
            kernels.launch("AgentAttention", given, into, AGENT.attributes, 0, 0)
    assert not result.any()


def test_threads_can_launch_at_once(kernels: Kernels) -> None:
    def output(case: Case) -> torch.Tensor:
        return run_checked(kernels, case, case.inputs(torch.float16, device_of(kernels)))

    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(output, SMALL_CASES))
    assert all(map(torch.equal, together, map(output, SMALL_CASES)))


def test_finding_the_library(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    library = tmp_path / shoalrt.kernels.LIBRARY_NAME
    monkeypatch.setattr(shoalrt.kernels.resources, "files", {"shoalrt": tmp_path}.get)
    monkeypatch.delenv("SHOALRT_KERNELS", raising=False)
    with pytest.raises(BackendError, match="SHOALRT_CUDA=1 pip install"):
        find_library()
    library.touch()
    assert find_library() == library

    monkeypatch.setenv("SHOALRT_KERNELS", str(tmp_path / "other.so"))
    with pytest.raises(BackendError, match=r"other\.so, which is not a file"):
        find_library()
    library.rename(tmp_path / "other.so")
    assert find_library() == tmp_path / "other.so"


def test_a_damaged_or_stale_library_is_refused(
    kernels: Kernels, monkeypatch: pytest.MonkeyPatch, tmp_path: Path
) -> None:
    (tmp_path / "damaged.so").write_text("not a library")
    with pytest.raises(BackendError, match="Cannot load the kernels"):
        Kernels(tmp_path / "damaged.so")
    monkeypatch.setattr(shoalrt.kernels, "INTERFACE_VERSION", 0)
    with pytest.raises(BackendError, match="but this shoalrt needs 0"):
        Kernels(kernels.path)


def test_the_binding_needs_only_the_standard_library() -> None:
    runtime = str(Path(shoalrt.kernels.__file__).parents[1])
    script = f"import sys; sys.path.append({runtime!r}); import shoalrt.kernels"
    done = subprocess.run([sys.executable, "-I", "-S", "-c", script], capture_output=True)
    assert done.returncode == 0, done.stderr

"""Runs the kernels on PyTorch tensors, for tests and benchmarks."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from shoalrt.kernels import KERNELS, Descriptor, DType, Kernels, find_library
from shoalrt_export.ops import FUSED_OPS
from tests.kernels.cases import Case
from tests.kernels.library import build

DTYPES: dict[torch.dtype, DType] = {torch.float32: "float32", torch.float16: "float16"}


def load_kernels() -> Kernels:
    """The library that SHOALRT_KERNELS names, or else a fresh build for the best device here."""
    if os.environ.get("SHOALRT_KERNELS"):
        return Kernels(find_library())
    return Kernels(build("cuda" if torch.cuda.is_available() else "cpu"))


def device_of(kernels: Kernels) -> str:
    return "cuda" if kernels.runs_on_gpu else "cpu"


def describe(tensor: Tensor) -> Descriptor:
    return Descriptor(DTYPES[tensor.dtype], tuple(tensor.shape), tensor.data_ptr())


def run(
    kernels: Kernels,
    op_type: str,
    inputs: Iterable[Tensor],
    attributes: Mapping[str, int],
    *,
    poison: int | None = None,
) -> Tensor:
    """The operation's output, computed on the current stream.

    `poison` is a byte to fill the output and the workspace with first; 0xFF makes NaNs.
    """
    dense = [x.contiguous() for x in inputs]
    descriptors = [describe(x) for x in dense]
    size = kernels.workspace_bytes(op_type, descriptors, attributes)
    output = dense[0].new_empty(KERNELS[op_type].output_shape([x.shape for x in dense]))
    workspace = output.new_empty(size, dtype=torch.uint8)
    if poison is not None:
        output.view(torch.uint8).fill_(poison)
        workspace.fill_(poison)
    stream = torch.cuda.current_stream().cuda_stream if kernels.runs_on_gpu else 0
    kernels.launch(op_type, descriptors, describe(output), attributes, workspace.data_ptr(), stream)
    return output


def run_checked(kernels: Kernels, case: Case, inputs: dict[str, Tensor]) -> Tensor:
    """`run` into poisoned memory. Raises AssertionError unless it matches the definition."""
    output = run(kernels, case.op_type, inputs.values(), case.attributes, poison=0xFF)
    case.check(output, inputs)
    return output


@contextmanager
def fused_kernels(kernels: Kernels) -> Iterator[None]:
    """Within this, networks run the kernels in place of the definitions. For inference only."""

    def kernel(op_type: str, *inputs: Tensor, **attributes: int) -> Tensor:
        return run(kernels, op_type, inputs, attributes)

    overrides = torch.library.Library("shoalrt", "IMPL")
    try:
        for op_type, op in FUSED_OPS.items():
            overrides.impl(op.operator, partial(kernel, op_type), device_of(kernels).upper())
        with torch.no_grad():
            yield
    finally:
        overrides._destroy()

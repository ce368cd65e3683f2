"""The binding to the library of fused kernels, whose interface is shoalrt_kernels.h."""

import ctypes
import operator
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from importlib import resources
from pathlib import Path
from typing import Any, Literal

from shoalrt.errors import BackendError

NAMESPACE, VERSION = "shoalrt", "1"
"""With a node's `op_type`, these are how TensorRT's ONNX parser finds its plugin."""
INTERFACE_VERSION = 1
LIBRARY_NAME = "shoalrt_kernels.dll" if sys.platform == "win32" else "libshoalrt_kernels.so"
_HOW_TO_BUILD = "With nvcc installed, run `SHOALRT_CUDA=1 pip install .` in shoalrt's source tree."
_MAX_RANK = 6

DType = Literal["float32", "float16"]
_DTYPES: tuple[DType, ...] = ("float32", "float16")

Extent = int | tuple[int, ...]
"""An axis of an output: a constant, or the axes of the first input whose sizes add up to it."""


@dataclass(frozen=True)
class Kernel:
    """The signature of a fused operation.

    The output and every input have the type of the first input, except for `float32_inputs`.
    """

    inputs: tuple[str, ...]
    output: tuple[Extent, ...]
    attributes: tuple[str, ...] = ()
    float32_inputs: tuple[str, ...] = ()

    def output_shape(
        self,
        shapes: Sequence[Sequence[Any]],
        *,
        constant: Callable[[int], Any] = int,
        add: Callable[[Any, Any], Any] = operator.add,
    ) -> tuple[Any, ...]:
        """The output's shape, from the inputs'. Symbolic sizes bring `constant` and `add`."""
        return tuple(
            constant(extent)
            if isinstance(extent, int)
            else reduce(add, (shapes[0][axis] for axis in extent))
            for extent in self.output
        )


KERNELS: dict[str, Kernel] = {
    "GemsPool": Kernel(("x", "exponent"), ((0,), 3, (1,)), float32_inputs=("exponent",)),
    "AxialPool": Kernel(("x",), ((0,), (1,), (2, 3))),
    "AgentAttention": Kernel(
        ("query", "key", "value", "key_bias", "query_bias"),
        ((0,), (1,), (2,), (3,)),
        attributes=("grid",),
    ),
    "AggregatedAttention": Kernel(
        (
            "query",
            "key_value",
            "pooled_key_value",
            "query_embedding",
            "temperature",
            "window_bias",
            "pooled_bias",
            "window_tokens",
            "window_token_bias",
        ),
        ((0,), (1,), (2,), (3,)),
    ),
}
"""Every fused operation, by the `op_type` of its node in a fused graph."""


@dataclass(frozen=True)
class Descriptor:
    """A contiguous tensor. `pointer`, for a map a multiple of 16, matters only to a launch."""

    dtype: DType
    shape: tuple[int, ...]
    pointer: int = 0


def find_library() -> Path:
    """The CUDA library: the one that SHOALRT_KERNELS names, or else the installed one."""
    if named := os.environ.get("SHOALRT_KERNELS"):
        if not Path(named).is_file():
            raise BackendError(f"SHOALRT_KERNELS names {named}, which is not a file.")
        return Path(named)
    installed = resources.files("shoalrt") / LIBRARY_NAME
    if not installed.is_file():
        raise BackendError(f"shoalrt was installed without its CUDA kernels. {_HOW_TO_BUILD}")
    return Path(str(installed))


class Kernels:
    """A loaded library. Loading it and checking shapes need no GPU; any thread may use it.

    `runs_on_gpu` is false for the CPU build, which is for tests and takes host pointers.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).absolute()
        try:
            self._library = library = ctypes.CDLL(str(self.path))
            version = library.shoalrt_interface_version()
        except (OSError, AttributeError) as error:
            raise BackendError(f"Cannot load the kernels: {error}. {_HOW_TO_BUILD}") from error
        if version != INTERFACE_VERSION:
            raise BackendError(
                f"{self.path} has interface version {version}, but this shoalrt needs "
                f"{INTERFACE_VERSION}. {_HOW_TO_BUILD}"
            )
        call, address = ctypes.POINTER(_Call), ctypes.c_void_p
        library.shoalrt_workspace_bytes.argtypes = [call, ctypes.POINTER(ctypes.c_size_t)]
        library.shoalrt_launch.argtypes = [call, ctypes.POINTER(_Tensor), address, address]
        library.shoalrt_last_error.restype = ctypes.c_char_p
        self.runs_on_gpu = bool(library.shoalrt_runs_on_gpu())

    def workspace_bytes(
        self, op_type: str, inputs: Sequence[Descriptor], attributes: Mapping[str, int]
    ) -> int:
        """The scratch memory that a launch needs. Raises if no kernel supports these inputs."""
        size = ctypes.c_size_t()
        self._check(self._library.shoalrt_workspace_bytes(_call(op_type, inputs, attributes), size))
        return size.value

    def launch(
        self,
        op_type: str,
        inputs: Sequence[Descriptor],
        output: Descriptor,
        attributes: Mapping[str, int],
        workspace_pointer: int,
        stream: int,
    ) -> None:
        """Queue the operation on a CUDA stream, without allocating or synchronising."""
        call = _call(op_type, inputs, attributes)
        self._check(self._library.shoalrt_launch(call, _tensor(output), workspace_pointer, stream))

    def _check(self, status: int) -> None:
        if status:
            raise BackendError(self._library.shoalrt_last_error().decode())


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * _MAX_RANK),
    )


class _Call(ctypes.Structure):
    _fields_ = (
        ("op_type", ctypes.c_char_p),
        ("inputs", ctypes.POINTER(_Tensor)),
        ("attributes", ctypes.POINTER(ctypes.c_int64)),
        ("input_count", ctypes.c_int32),
        ("attribute_count", ctypes.c_int32),
    )


def _tensor(tensor: Descriptor) -> _Tensor:
    shape = tuple(tensor.shape)
    if tensor.dtype not in _DTYPES or len(shape) > _MAX_RANK:
        raise BackendError(
            f"The kernels take float32 or float16 tensors of up to {_MAX_RANK} axes, "
            f"not {tensor.dtype} of shape {shape}."
        )
    return _Tensor(tensor.pointer, _DTYPES.index(tensor.dtype), len(shape), shape)


def _call(op_type: str, inputs: Sequence[Descriptor], attributes: Mapping[str, int]) -> _Call:
    if op_type not in KERNELS:
        raise BackendError(f"There is no kernel for {op_type}, only for {', '.join(KERNELS)}.")
    names = KERNELS[op_type].attributes
    if set(attributes) != set(names):
        raise BackendError(f"{op_type} takes the attributes {list(names)}, not {list(attributes)}.")
    return _Call(
        op_type.encode(),
        (_Tensor * len(inputs))(*map(_tensor, inputs)),
        (ctypes.c_int64 * len(names))(*(attributes[name] for name in names)),
        len(inputs),
        len(names),
    )

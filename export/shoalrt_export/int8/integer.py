"""Turns a prepared graph's convolutions, and the steps between them, into 8-bit operators.

ONNX Runtime's own quantiser leaves hard-swish in FP32 and these channels on slow kernels, and its
result is no faster than the graph that it started from.
"""

from collections.abc import Mapping
from itertools import dropwhile
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from shoalrt.arrays import Array
from shoalrt_export.int8.calibration import Seen
from shoalrt_export.int8.editing import (
    Editor,
    by_row,
    constant,
    is_conv,
    is_depthwise,
    only_user,
    shape,
    source,
    weights,
)
from shoalrt_export.int8.prepare import LANES

CONTRIB = "com.microsoft"
DENSE_LEVELS, DEPTHWISE_LEVELS = 63, 127
"""Without VNNI, x86 adds pairs of a dense kernel's products in 16 bits, which 127 overflows."""
CERTAIN = 4.0
COVERED = 0.9
"""The share of pictures in which a map is not clipped at all."""


class Grid(NamedTuple):
    """A byte b stands for (b - zero) * step."""

    step: np.float32
    zero: np.uint8

    @classmethod
    def over(cls, low: float, high: float) -> "Grid":
        low, high = min(low, 0), max(high, 1e-6)
        return cls(np.float32(step := (high - low) / 255), np.uint8(round(-low / step)))

    @classmethod
    def from_minus_three(cls, high: float) -> "Grid":
        """Byte 0 is exactly -3, below which hard-swish and hard-sigmoid are 0."""
        zero = int(np.clip(255 * 3 / (3 + max(high, 0)), 1, 127))
        return cls(np.float32(3 / zero), np.uint8(zero))


class Bytes(NamedTuple):
    value: ir.Value
    step: np.float32
    zero: np.uint8


def _is_wide_conv(node: ir.Node) -> bool:
    return is_conv(node) and shape(node.outputs[0])[1] > LANES


def _diffused(kernel: Array) -> Array:
    """Rounds a kernel over groups of RGB pixels, carrying each error to its colour's next weight.

    Their sum then holds, so that an edge detector stays blind to the colour of the water.
    """
    by_colour = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1, 3)
    rounded = np.diff(by_colour.cumsum(1, np.float64).round(), axis=1, prepend=0)
    rounded = rounded.clip(-DENSE_LEVELS, DENSE_LEVELS)
    return rounded.reshape(len(kernel), *kernel.shape[2:], -1).transpose(0, 3, 1, 2)


class Lowering:
    def __init__(self, seen: Mapping[ir.Value, Seen]) -> None:
        self._seen = seen
        self._bytes: dict[ir.Value, Bytes] = {}
        self._from_float: set[ir.Value] = set()
        self._pixels: ir.Value | None = None

    def run(self, model: ir.Model) -> None:
        model.opset_imports[CONTRIB] = 1
        for node in model.graph:
            if node.op_type == "DequantizeLinear":  # the picture's own bytes
                step, zero = (constant(x).item() for x in node.inputs[1:])
                self._pixels = node.outputs[0]
                self._bytes[self._pixels] = Bytes(source(node), np.float32(step), np.uint8(zero))
        # The first, narrow layers amplify faint edges, which 8 bits would lose.
        for node in dropwhile(lambda n: not _is_wide_conv(n), list(model.graph)):
            if node.outputs[0] in self._seen and node.outputs[0] not in self._bytes:
                self._lower(node)
        for value, held in self._bytes.items():
            if (maker := value.producer()) is not None and value not in self._from_float:
                restored = Editor(maker).op("DequantizeLinear", *held)
                restored.name, value.name = value.name, f"{value.name}_unused"
                restored.shape, restored.type = value.shape, value.type
                value.replace_all_uses_with(restored, replace_graph_outputs=True)

    def _lower(self, node: ir.Node) -> None:
        kind, output = node.op_type, node.outputs[0]
        self._edit = Editor(node)
        if is_conv(node):
            result, grid = self._target(output)
            self._bytes[result] = self._conv(node, grid)
        elif not any(value in self._bytes for value in node.inputs) or shape(output)[1] < LANES:
            return
        elif kind in ("Add", "Mul") and all(value in self._seen for value in node.inputs):
            result, grid = self._target(output)
            first, second = (self._quantised(source(node, index)) for index in (0, 1))
            if kind == "Mul" and shape(source(node, 1))[2:] == (1, 1):
                self._bytes[result] = self._gated(first, second, shape(output)[1], grid)
            else:
                self._bytes[result] = self._contrib(f"QLinear{kind}", grid, *first, *second)
        elif kind in ("Sigmoid", "GlobalAveragePool"):
            given = self._bytes[source(node)]
            self._bytes[output] = self._contrib(f"QLinear{kind}", self._grid(output), *given)
        elif kind in ("HardSwish", "HardSigmoid") and only_user(source(node), kind):
            # On a grid that starts at -3, the gate is the same bytes clipped and read more finely.
            given = self._bytes[source(node)]
            clipped = self._edit.op("Clip", given.value, np.uint8(0), np.uint8(2 * given.zero))
            gate = Bytes(clipped, np.float32(given.step / 6), np.uint8(0))
            self._bytes[output] = (
                self._contrib("QLinearMul", self._grid(output), *given, *gate)
                if kind == "HardSwish"
                else gate
            )

    def _range(self, value: ir.Value) -> tuple[float, float]:
        seen = self._seen[value]
        low = np.quantile(seen.low.min(1), 1 - COVERED)
        return float(low), float(np.quantile(seen.high.max(1), COVERED))

    def _grid(self, value: ir.Value) -> Grid:
        return Grid.over(*self._range(value))

    def _target(self, output: ir.Value) -> tuple[ir.Value, Grid]:
        """The value that an operator's bytes will stand for. Their range does a ReLU for free."""
        if relu := only_user(output, "Relu", "Clip"):
            return relu.outputs[0], self._grid(relu.outputs[0])
        if only_user(output, "HardSwish"):
            return output, Grid.from_minus_three(self._range(output)[1])
        if only_user(output, "HardSigmoid"):
            return output, Grid.from_minus_three(3)
        if shape(output)[1] < LANES and shape(output)[2] > 1:
            # Logits must be able to say "fish", however few the pictures had.
            high = max(float(self._seen[output].high.max()), CERTAIN)
            return output, Grid.over(self._range(output)[0], high)
        return output, self._grid(output)

    def _quantised(self, value: ir.Value) -> Bytes:
        if value not in self._bytes:
            grid = self._grid(value)
            self._from_float.add(value)
            rounded = (
                self._edit.op("QuantizeLinear", value, *grid)
                if self._bytes
                else self._first(value, grid)
            )
            self._bytes[value] = Bytes(rounded, *grid)
        return self._bytes[value]

    def _first(self, value: ir.Value, grid: Grid) -> ir.Value:
        """Rounds with the channels last, as the kernels on both sides hold them.

        ONNX Runtime then drops both transposes. Without `Flatten`, it would round before the first.
        """
        op, (batch, channels, *size) = self._edit.op, shape(value)
        flat = op("Flatten", op("Transpose", value, perm=[0, 2, 3, 1]))
        last = op("Reshape", op("QuantizeLinear", flat, *grid), np.array([batch, *size, channels]))
        return op("Transpose", last, perm=[0, 3, 1, 2])

    def _contrib(self, kind: str, grid: Grid, *inputs: Any) -> Bytes:
        return Bytes(self._edit.op(kind, *inputs, *grid, domain=CONTRIB), *grid)

    def _gated(self, given: Bytes, gate: Bytes, channels: int, grid: Grid) -> Bytes:
        """A 1x1 depth-wise convolution uses every thread, where a broadcast product uses one."""
        kernel = self._edit.op("Reshape", gate.value, np.array([channels, 1, 1, 1]))
        inputs = *given, kernel, gate.step, gate.zero, *grid
        return Bytes(self._edit.op("QLinearConv", *inputs, group=channels), *grid)

    def _conv(self, node: ir.Node, grid: Grid) -> Bytes:
        given, (kernel, bias) = self._quantised(source(node)), weights(node)
        levels = DEPTHWISE_LEVELS if is_depthwise(node) else DENSE_LEVELS
        # The floor keeps the bias of an almost dead channel within 32 bits.
        floor = (np.abs(bias) + 1e-3) / given.step / 2**24
        steps = np.maximum(np.abs(kernel).max((1, 2, 3)) / levels, floor).astype(np.float32)
        rounded = kernel / by_row(steps)
        rounded = _diffused(rounded) if source(node) is self._pixels else rounded.round()
        # The bias takes back what rounding adds to the mean.
        means = self._seen[source(node)].mean.mean(0).reshape(-1, kernel.shape[1])
        bias = bias + ((kernel - rounded * by_row(steps)).sum((2, 3)) * means).sum(1)
        value = self._edit.op(
            "QLinearConv",
            *given,
            *(rounded.astype(np.int8), steps, np.int8(0)),
            *grid,
            (bias / steps / given.step).round().astype(np.int32),
            **{name: attribute.value for name, attribute in node.attributes.items()},
        )
        return Bytes(value, *grid)

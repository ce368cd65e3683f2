"""Reading and changing a graph in place."""

from itertools import count
from typing import Any

import numpy as np
import onnx_ir as ir

from shoalrt.arrays import Array

_NAMES = count()


class Editor:
    """Adds nodes and constants in front of one node."""

    def __init__(self, before: ir.Node) -> None:
        assert before.graph is not None
        self._before, self._graph = before, before.graph

    def op(
        self, kind: str, *inputs: ir.Value | Array | np.generic, domain: str = "", **attributes: Any
    ) -> ir.Value:
        given = [x if isinstance(x, ir.Value) else self.constant(x) for x in inputs]
        node = ir.node(kind, given, attributes, domain=domain)
        self._graph.insert_before(self._before, node)
        return node.outputs[0]

    def constant(self, array: Array | np.generic) -> ir.Value:
        tensor = ir.tensor(np.asarray(array, order="C"))
        value = ir.val(f"c{next(_NAMES)}", const_value=tensor)
        self._graph.register_initializer(value)
        return value


def constant(value: ir.Value | None) -> Array:
    """A stored tensor, seen through the cast that widens a weight from FP16."""
    assert value is not None
    if (cast := value.producer()) is not None:
        return constant(cast.inputs[0]).astype(np.float32)
    assert value.const_value is not None
    return value.const_value.numpy()


def source(node: ir.Node, index: int = 0) -> ir.Value:
    value = node.inputs[index]
    assert value is not None
    return value


def shape(value: ir.Value) -> tuple[int, ...]:
    return value.shape.numpy() if value.shape is not None else ()


def only_user(value: ir.Value, *kinds: str) -> ir.Node | None:
    """The node that uses a value, if there is just one and it is of one of these kinds."""
    users = value.consumers()
    alone = len(users) == 1 and not value.is_graph_output()
    return users[0] if alone and users[0].op_type in kinds else None


def is_conv(node: ir.Node) -> bool:
    return node.op_type == "Conv" and len(shape(node.outputs[0])) == 4


def is_depthwise(node: ir.Node) -> bool:
    return is_conv(node) and node.attributes.get_int("group", 1) == shape(node.outputs[0])[1] > 1


def weights(conv: ir.Node) -> tuple[Array, Array]:
    kernel = constant(conv.inputs[1])
    has_bias = len(conv.inputs) > 2 and conv.inputs[2] is not None
    return kernel, constant(conv.inputs[2]) if has_bias else np.zeros(len(kernel), np.float32)


def set_weights(conv: ir.Node, kernel: Array, bias: Array) -> None:
    conv.resize_inputs(3)
    for index, array in enumerate((kernel, bias), 1):
        conv.replace_input_with(index, Editor(conv).constant(array.astype(np.float32)))


def by_row(factors: Array) -> Array:
    """Shaped to scale the first axis of a kernel."""
    return factors[:, None, None, None]

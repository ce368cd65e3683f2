"""Runs a fused graph on the CPU: ONNX Runtime between the plugin nodes, and a callback at each."""

from collections.abc import Callable, Sequence
from itertools import groupby
from pathlib import Path

import onnx
import torch
from onnx import helper, numpy_helper

from shoalrt.arrays import Array, Image
from shoalrt.backends.onnx_runtime import load_graph
from shoalrt.backends.session import INPUT, Outputs
from shoalrt_export.export.graph import DOMAIN, PLUGIN
from shoalrt_export.ops import FUSED_OPS

NodeRunner = Callable[[onnx.NodeProto, list[Array]], Array]


def run_definition(node: onnx.NodeProto, inputs: list[Array]) -> Array:
    """Compute a plugin node by its PyTorch definition, in FP32 as the kernels accumulate."""
    attributes = {a.name: a.i for a in node.attribute if a.name not in PLUGIN}
    tensors = [torch.tensor(array, dtype=torch.float32) for array in inputs]
    output = FUSED_OPS[node.op_type].definition(*tensors, **attributes)
    return output.numpy().astype(inputs[0].dtype, order="C")


def run_fused(path: Path, image: Image, run_node: NodeRunner = run_definition) -> Outputs:
    model = onnx.load(path)
    nodes = list(model.graph.node)
    outputs = [output.name for output in model.graph.output]
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    values: dict[str, Array] = {INPUT: image[None]}
    done = 0
    for is_plugin, group in groupby(nodes, lambda node: node.domain == DOMAIN):
        stretch = list(group)
        done += len(stretch)
        needed = {name for node in nodes[done:] for name in node.input}.union(outputs)
        if is_plugin:
            for node in stretch:
                inputs = [
                    values[name] if name in values else numpy_helper.to_array(constants[name])
                    for name in node.input
                ]
                values[node.output[0]] = run_node(node, inputs)
        else:
            values |= _run_stretch(model, stretch, constants, values, needed)
        values = {name: array for name, array in values.items() if name in needed}
    return values


def _run_stretch(
    model: onnx.ModelProto,
    nodes: Sequence[onnx.NodeProto],
    constants: dict[str, onnx.TensorProto],
    values: dict[str, Array],
    needed: set[str],
) -> dict[str, Array]:
    """The values that these standard nodes make and later nodes need."""
    used = {name for node in nodes for name in node.input}
    made = [name for node in nodes for name in node.output if name in needed]
    feed = {name: values[name] for name in used & values.keys()}
    graph = helper.make_graph(
        nodes,
        "stretch",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in feed.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in made],
        [constants[name] for name in used & constants.keys()],
    )
    part = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    session = load_graph(part.SerializeToString())
    return dict(zip(made, session.run(made, feed), strict=True))

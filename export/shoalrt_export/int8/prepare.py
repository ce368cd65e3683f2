"""Rewrites of the FP32 graph that make it suit 8-bit kernels."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from shoalrt.arrays import Array
from shoalrt_export.int8.editing import (
    Editor,
    by_row,
    constant,
    is_conv,
    is_depthwise,
    only_user,
    set_weights,
    shape,
    source,
    weights,
)

LANES = 16
"""ONNX Runtime's depth-wise kernels are four times as slow for other multiples of channels."""
CHANNELWISE = {"Relu", "Clip", "HardSwish", "HardSigmoid", "Mul", "GlobalAveragePool"}
MEDIAN_FROM, MEDIAN_SAMPLES = 200, 128
"""TopK is slow, so a median of so many values is taken from about so many, evenly spread."""


def prepare(model: ir.Model) -> None:
    for rewrite in (_fold_batch_norm, _read_pixels, _name_pooling, _thin_median, _widen):
        for node in list(model.graph):
            rewrite(node)
        RemoveUnusedNodesPass()(model)


def _fold_batch_norm(conv: ir.Node) -> None:
    """onnxscript's rule for this passes over a kernel that is cast from FP16, as ours are."""
    if is_conv(conv) and (norm := only_user(conv.outputs[0], "BatchNormalization")):
        gain, shift, mean, variance = map(constant, norm.inputs[1:])
        gain = gain / np.sqrt(variance + norm.attributes.get_float("epsilon", 1e-5))
        kernel, bias = weights(conv)
        set_weights(conv, kernel * by_row(gain), (bias - mean) * gain + shift)
        norm.outputs[0].replace_all_uses_with(conv.outputs[0])


def _read_pixels(conv: ir.Node) -> None:
    """The first convolution takes the picture as it lies in memory."""
    if not is_conv(conv) or shape(source(conv))[1] != 3:
        return
    steps = [source(conv).producer()]  # `Normalise`, backwards
    while steps[-1] is not None and (earlier := source(steps[-1]).producer()):
        steps.append(earlier)
    if [step and step.op_type for step in steps] != ["Add", "Mul", "Transpose", "Cast"]:
        return
    add, mul, _, cast = filter(None, steps)
    shift, scale = constant(add.inputs[1]), constant(mul.inputs[1])
    kernel, bias = weights(conv)
    zeros = -(shift / scale).ravel()
    if np.ptp(zeros) == 0:
        kernel = _in_groups(conv, source(cast), np.uint8(zeros[0].round()), kernel * scale)
    else:
        kernel = _in_rows(conv, cast.outputs[0], zeros, kernel * scale)
    set_weights(conv, kernel, bias)
    conv.attributes.pop("kernel_shape", None)


def _in_groups(conv: ir.Node, image: ir.Value, zero: np.uint8, kernel: Array) -> Array:
    """Reads the bytes themselves, with a stride's pixels as the channels of one. Twice as fast."""
    (*_, height, width), edit = shape(source(conv)), Editor(conv)
    stride, pad = (conv.attributes[name].as_ints()[0] for name in ("strides", "pads"))
    groups = edit.op("Reshape", image, np.array([1, height, width // stride, 3 * stride]))
    read = edit.op(
        "DequantizeLinear", edit.op("Transpose", groups, perm=[0, 3, 1, 2]), np.float32(1), zero
    )
    read.shape, read.dtype = ir.Shape([1, 3 * stride, height, width // stride]), ir.DataType.FLOAT
    conv.replace_input_with(0, read)
    conv.attributes["strides"] = ir.AttrInt64s("strides", [stride, 1])
    conv.attributes["pads"] = ir.AttrInt64s("pads", [pad, 1, pad, 0])
    kernel = np.pad(kernel, [(0, 0)] * 3 + [(stride - pad, 0)]).transpose(0, 2, 3, 1)
    return kernel.reshape(*kernel.shape[:2], 2, -1).transpose(0, 3, 1, 2)


def _in_rows(conv: ir.Node, image: ir.Value, zeros: Array, kernel: Array) -> Array:
    """Reads each row of RGB triples as one wide channel, in FP32."""
    (*_, height, width), edit = shape(source(conv)), Editor(conv)
    rows = edit.op("Reshape", image, np.array([1, 1, height, 3 * width]))
    conv.replace_input_with(0, edit.op("Add", rows, np.tile(-zeros, width)))
    for name in ("strides", "pads"):  # both alternate between rows and columns
        stretched = np.reshape(conv.attributes[name].as_ints(), (-1, 2)) * [1, 3]
        conv.attributes[name] = ir.AttrInt64s(name, stretched.ravel().tolist())
    return kernel.transpose(0, 2, 3, 1).reshape(len(kernel), 1, kernel.shape[2], -1)


def _name_pooling(node: ir.Node) -> None:
    if node.op_type == "ReduceMean" and shape(node.outputs[0]) == (*shape(source(node))[:2], 1, 1):
        node.op_type = "GlobalAveragePool"
        node.resize_inputs(1)
        node.attributes.clear()


def _thin_median(node: ir.Node) -> None:
    if node.op_type != "TopK" or (length := shape(source(node))[-1]) < MEDIAN_FROM:
        return
    if constant(node.inputs[1]).item() == length // 2 + 1:
        step = max(length // MEDIAN_SAMPLES | 1, 3)
        edit, kept = Editor(node), range(0, length, step)
        bounds = np.array([[0], [length], [-1], [step]])
        node.replace_input_with(0, edit.op("Slice", source(node), *bounds))
        node.replace_input_with(1, edit.constant(np.array([len(kept) // 2 + 1])))
        for output in node.outputs:
            output.shape = None


def _widen(depthwise: ir.Node) -> None:
    """Add empty channels to a depth-wise convolution, and to all that shares its channels."""
    if not is_depthwise(depthwise) or not (spare := -shape(depthwise.outputs[0])[1] % LANES):
        return
    if not (values := channel_group(depthwise.outputs[0])):
        return
    for value in values:
        if (maker := value.producer()) and is_conv(maker):
            kernel, bias = weights(maker)
            if is_depthwise(maker):
                maker.attributes["group"] = ir.AttrInt64("group", len(kernel) + spare)
            set_weights(
                maker, np.pad(kernel, [(0, spare), *[(0, 0)] * 3]), np.pad(bias, (0, spare))
            )
        for user in value.consumers():
            if is_conv(user) and user.attributes.get_int("group", 1) == 1:
                kernel, bias = weights(user)
                set_weights(user, np.pad(kernel, [(0, 0), (0, spare), (0, 0), (0, 0)]), bias)
    for value in values:
        batch, channels, *size = shape(value)
        value.shape = ir.Shape([batch, channels + spare, *size])


def channel_group(start: ir.Value) -> list[ir.Value]:
    """The maps that share a map's channels. Empty unless only plain convolutions bound them."""
    values = [start]
    for value in values:
        maker = value.producer()
        if maker is None or value.is_graph_output():
            return []
        for node in (maker, *value.consumers()):
            if node.op_type in CHANNELWISE or is_depthwise(node):
                linked = [
                    *(node.inputs if node.op_type == "Mul" else [source(node)]),
                    *node.outputs,
                ]
                values += [v for v in dict.fromkeys(linked) if v is not None and v not in values]
            elif not is_conv(node) or node.attributes.get_int("group", 1) > 1:
                return []
    return values

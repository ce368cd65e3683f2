"""Evens out the ranges of a map's channels, which share one 8-bit grid."""

import numpy as np
import onnx_ir as ir

from shoalrt_export.int8.calibration import Seen
from shoalrt_export.int8.editing import (
    by_row,
    is_conv,
    is_depthwise,
    only_user,
    set_weights,
    source,
    weights,
)

MAX_GAIN = 16
"""A channel that was quiet in calibration may be louder in use."""
HEADROOM = 0.7
"""The share of the largest channel's range to which the others are raised, for the same reason."""


def equalise(model: ir.Model, seen: dict[ir.Value, Seen]) -> None:
    """Scales channels up in the convolution that makes them, and down in those that use them."""
    for conv in filter(is_conv, model.graph):
        relu = only_user(made := conv.outputs[0], "Relu")
        scaled = _proportional(relu.outputs[0] if relu else made)
        users = [user for value in scaled for user in value.consumers() if is_conv(user)]
        if not users:
            continue
        peaks = np.maximum(seen[scaled[0]].high, -seen[scaled[0]].low).max(0) + 1e-6
        gains = (HEADROOM * peaks.max() / peaks).clip(1, MAX_GAIN)
        if not all(map(is_depthwise, users)):
            gains = np.sqrt(gains)  # a dense kernel's columns share a grid too
        kernel, bias = weights(conv)
        set_weights(conv, kernel * by_row(gains), bias * gains)
        for user in users:
            kernel, bias = weights(user)
            set_weights(
                user, kernel / (by_row(gains) if is_depthwise(user) else gains[:, None, None]), bias
            )
        for value in scaled:
            seen[value] = Seen(*(part * gains for part in seen[value]))


def _proportional(start: ir.Value) -> list[ir.Value]:
    """A map, its mean and its gated copy. Empty if anything else but convolutions uses them."""
    values = [start]
    for value in values:
        for user in value.consumers():
            if user.op_type in ("GlobalAveragePool", "Mul") and source(user) is value:
                values.append(user.outputs[0])
            elif not is_conv(user):
                return []
    return [] if any(value.is_graph_output() for value in values) else values

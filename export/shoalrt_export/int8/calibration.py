"""The values that each map of a graph takes on real pictures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from shoalrt.arrays import Floats, Image
from shoalrt.backends.onnx_runtime import load_graph
from shoalrt.backends.session import INPUT
from shoalrt_export.int8.editing import shape


class Seen(NamedTuple):
    """Each is [pictures, channels]."""

    low: Floats
    high: Floats
    mean: Floats


def observe(model: ir.Model, pictures: Sequence[Image]) -> dict[ir.Value, Seen]:
    """Every FP32 value that is shaped like a map."""
    graph, kept = model.graph, list(model.graph.outputs)
    maps = [
        value
        for node in graph
        for value in node.outputs
        if value.dtype == ir.DataType.FLOAT and len(shape(value)) == 4 and shape(value)[0] == 1
    ]
    graph.outputs[:] = maps
    probed = ir.to_proto(model).SerializeToString()
    graph.outputs[:] = kept
    session = load_graph(probed)
    found: list[list[Floats]] = [[] for _ in maps]
    for picture in pictures:
        for rows, array in zip(found, session.run(None, {INPUT: picture[None]}), strict=True):
            values = array.reshape(array.shape[1], -1)
            rows.append(np.stack([values.min(1), values.max(1), values.mean(1)]))
    return {value: Seen(*np.stack(rows, 1)) for value, rows in zip(maps, found, strict=True)}

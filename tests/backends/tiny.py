"""A real bundle that builds and runs in no time: each output is a pooled mix of the colours."""

import numpy as np
import onnx.parser

from shoalrt.backends import open_sessions
from shoalrt.bundle import MANIFEST, Bundle, File, Graph, Manifest, sha256
from shoalrt.files import write_json

SHAPE = (32, 48, 3)
GRAPH = """
<ir_version: 10, opset_import: ["": 20]>
tiny (uint8[1,32,48,3] image) => (float[1,1,16,24] mask, float[1,1,8,12] density)
<float[1,3,1,1] mix = {0.01, 0.02, -0.015}>
{
    values = Cast <to = 1> (image)
    planes = Transpose <perm = [0, 3, 1, 2]> (values)
    mixed = Conv (planes, mix)
    mask = OPERATOR <kernel_shape = [2, 2], strides = [2, 2]> (mixed)
    density = MaxPool <kernel_shape = [4, 4], strides = [4, 4]> (mixed)
}
"""


def write_tiny(folder, fp16_operator="AveragePool"):
    folder.mkdir()
    graphs = []
    for precision, operator in (("fp32", "AveragePool"), ("fp16", fp16_operator)):
        path = folder / f"{precision}.onnx"
        onnx.save(onnx.parser.parse_model(GRAPH.replace("OPERATOR", operator)), path)
        graphs.append(Graph(file=path.name, sha256=sha256(path), precision=precision))
    (weights := folder / "weights").write_bytes(b"")
    manifest = Manifest(
        name="tiny",
        architecture="tiny",
        width=SHAPE[1],
        height=SHAPE[0],
        outputs=("mask", "density"),
        classes=("background", "fish"),
        weights=File(file=weights.name, sha256=sha256(weights)),
        graphs=tuple(graphs),
        trained=False,
    )
    write_json(folder / MANIFEST, manifest.model_dump(mode="json"))
    return Bundle.open(folder)


def picture(seed):
    return np.random.default_rng(seed).integers(0, 256, SHAPE, np.uint8)


def open_one(bundle, backend):
    (session,) = open_sessions([bundle], backend).sessions
    return session

"""From a bundle's FP32 graph to its 8-bit one."""

from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
from onnx_ir.passes import common as passes

from shoalrt.arrays import Image
from shoalrt_export.int8.calibration import observe
from shoalrt_export.int8.equalise import equalise
from shoalrt_export.int8.integer import Lowering
from shoalrt_export.int8.prepare import prepare


def quantise(fp32: Path, pictures: Sequence[Image]) -> ir.Model:
    """`pictures` are of the graph's input size. The result holds its own weights."""
    model = ir.external_data.load_to_model(ir.load(fp32))
    prepare(model)
    seen = observe(model, pictures)
    equalise(model, seen)
    Lowering(seen).run(model)
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(), passes.DeduplicateInitializersPass(), passes.NameFixPass()
    )(model)
    return model

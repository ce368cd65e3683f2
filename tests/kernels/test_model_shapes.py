"""The kernels against their definitions, at the sizes that the networks use."""

from importlib.util import find_spec
from itertools import chain

import pytest
import torch
from torch.overrides import TorchFunctionMode

from shoalrt.kernels import KERNELS, Kernels
from shoalrt_export.networks import build
from shoalrt_export.ops import FUSED_OPS
from tests.kernels.adapter import device_of, run_checked
from tests.kernels.cases import MODEL_CASES, Case


@pytest.mark.parametrize("case", list(chain(*MODEL_CASES.values())), ids=str)
def test_matches_the_definition(kernels: Kernels, case: Case, dtype: torch.dtype) -> None:
    run_checked(kernels, case, case.inputs(dtype, device_of(kernels)))


@pytest.mark.parametrize("architecture", MODEL_CASES if find_spec("timm") else ["dmsnet"])
def test_these_are_the_shapes_that_the_networks_use(architecture: str) -> None:
    op_types = {op.operator: op_type for op_type, op in FUSED_OPS.items()}
    used: dict[str, Case] = {}

    class Recorder(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            op_type = op_types.get(function)
            if not op_type:
                return function(*args, **(kwargs or {}))
            kernel, shapes = KERNELS[op_type], [tuple(x.shape) for x in args]
            case = Case(op_type, dict(zip(kernel.inputs, shapes, strict=True)), kwargs or {})
            used[str(case)] = case
            return args[0].new_empty(kernel.output_shape(shapes))

    with torch.device("meta"):
        size = {"width": 896, "height": 512} if architecture == "precise" else {}
        network = build(architecture, **size).eval()
        image = torch.empty(1, network.config.height, network.config.width, 3, dtype=torch.uint8)
    with torch.no_grad(), Recorder():
        network(image)
    assert used == {str(case): case for case in MODEL_CASES[architecture]}

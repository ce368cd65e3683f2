"""What only a GPU can show."""

import pytest
import torch

from shoalrt.kernels import Kernels
from tests.kernels.adapter import run
from tests.kernels.cases import SMALL_CASES, Case

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]


@pytest.mark.parametrize("case", SMALL_CASES, ids=str)
def test_a_cuda_graph_replays_on_new_inputs(
    kernels: Kernels, case: Case, dtype: torch.dtype
) -> None:
    """Capture fails if a launch allocates, synchronises or strays from its stream."""
    inputs = case.inputs(dtype, "cuda")
    run(kernels, case.op_type, inputs.values(), case.attributes)  # loads the kernels' module
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = run(kernels, case.op_type, inputs.values(), case.attributes)
    for seed in (1, 2):
        for name, fresh in case.inputs(dtype, "cuda", seed).items():
            inputs[name].copy_(fresh)
        graph.replay()
        case.check(output, inputs)

"""The kernels against their definitions, at the sizes that the networks use."""

from itertools import chain

import pytest
import torch

from shoalrt.kernels import Kernels
from tests.kernels.adapter import device_of, run_checked
from tests.kernels.cases import MODEL_CASES, Case


@pytest.mark.parametrize("case", list(chain(*MODEL_CASES.values())), ids=str)
def test_matches_the_definition(kernels: Kernels, case: Case, dtype: torch.dtype) -> None:
    run_checked(kernels, case, case.inputs(dtype, device_of(kernels)))

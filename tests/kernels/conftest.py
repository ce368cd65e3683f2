import os

import pytest
import torch

from shoalrt.kernels import Kernels
from tests.kernels.adapter import load_kernels
from tests.kernels.library import MissingToolchain


@pytest.fixture(scope="session")
def kernels() -> Kernels:
    """The build under test."""
    gpu_required = os.environ.get("SHOALRT_REQUIRE_GPU")
    if gpu_required and not torch.cuda.is_available():
        pytest.fail("SHOALRT_REQUIRE_GPU is set, but PyTorch finds no GPU.")
    try:
        loaded = load_kernels()
    except MissingToolchain as error:
        pytest.skip(str(error))
    if gpu_required and not loaded.runs_on_gpu:
        pytest.fail(f"SHOALRT_REQUIRE_GPU is set, but {loaded.path} is a CPU build.")
    return loaded


@pytest.fixture(params=["float16", "float32"])
def dtype(request: pytest.FixtureRequest) -> torch.dtype:
    return getattr(torch, request.param)

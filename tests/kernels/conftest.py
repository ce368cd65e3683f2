"""Chooses the build under test."""

import os

import pytest
import torch

from shoalrt.kernels import Kernels, find_library
from tests.kernels.library import build_or_skip


@pytest.fixture(scope="session")
def kernels() -> Kernels:
    """The library that SHOALRT_KERNELS names, or else a fresh build for the best device here."""
    gpu = torch.cuda.is_available()
    if os.environ.get("SHOALRT_REQUIRE_GPU") and not gpu:
        pytest.fail("SHOALRT_REQUIRE_GPU is set, but PyTorch finds no GPU.")
    named = os.environ.get("SHOALRT_KERNELS")
    loaded = Kernels(find_library() if named else build_or_skip("cuda" if gpu else "cpu"))
    if os.environ.get("SHOALRT_REQUIRE_GPU") and not loaded.runs_on_gpu:
        pytest.fail(f"SHOALRT_REQUIRE_GPU is set, but {loaded.path} is a CPU build.")
    return loaded


@pytest.fixture(params=["float16", "float32"])
def dtype(request: pytest.FixtureRequest) -> torch.dtype:
    return getattr(torch, request.param)

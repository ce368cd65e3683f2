"""A tiny real model, the real bindings, and a machine with a fake GPU (see fakes.py)."""

import ctypes
import os
from functools import cache
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

TENSORRT_MODULES = ["tensorrt_rtx", *(["tensorrt"] if find_spec("tensorrt") else [])]
"""CI cannot install full TensorRT. Where it is installed, its bindings are tested as well."""


@pytest.fixture(autouse=True)
def engine_cache(tmp_path, monkeypatch):
    folder = tmp_path / "宁德 网箱" / "ø [cache]"
    monkeypatch.setenv("SHOALRT_CACHE", str(folder))
    return folder


@pytest.fixture
def without_gpu():
    """The environment of a process that sees no GPU, on any machine."""
    return os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}


@pytest.fixture(scope="session", params=TENSORRT_MODULES)
def trt(request):
    return pytest.importorskip(request.param)


@pytest.fixture(scope="session")
def cpu_kernels():
    from shoalrt.kernels import Kernels
    from tests.kernels.library import build_or_skip

    return Kernels(build_or_skip("cpu"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    pytest.importorskip("onnx")
    from tests.backends.tiny import write_tiny

    return write_tiny(tmp_path_factory.mktemp("models") / "鱼 ø")


@pytest.fixture
def driver(monkeypatch):
    """Makes this process find a fake GPU."""
    from shoalrt.backends import cuda, gpu
    from shoalrt.backends.tensorrt import build
    from tests.backends.fakes import GPU, Driver

    real = pytest.importorskip("cuda.bindings.driver")
    try:
        rehearse = not ctypes.CDLL(gpu.DRIVER)  # a real driver must never get fake handles
    except OSError:
        rehearse = True
    fake = Driver(real, rehearse)
    monkeypatch.setattr(cuda, "driver", lambda: fake)
    monkeypatch.setattr(cuda, "_primary_context", cache(cuda._primary_context.__wrapped__))
    for module in (gpu, build):
        monkeypatch.setattr(module, "find_gpu", lambda: GPU)
    return fake


@pytest.fixture
def machine(driver, trt, tiny, monkeypatch):
    """Both TensorRT backends on fakes, whose engines compute `tiny`. `builds` lists the plans."""
    from shoalrt.backends.onnx_runtime import open_cpu
    from shoalrt.backends.tensorrt import backend
    from shoalrt.backends.tensorrt.flavours import Flavour
    from tests.backends.fakes import TensorRt
    from tests.backends.tiny import SHAPE

    cpu, builds = open_cpu(tiny), []
    full = TensorRt(trt, driver, cpu, SHAPE)
    rtx = TensorRt(pytest.importorskip("tensorrt_rtx"), driver, cpu, SHAPE)

    def compile_engine(recipe):
        builds.append(f"plan {len(builds)}".encode())
        return builds[-1]

    monkeypatch.setattr(Flavour, "bindings", lambda flavour: rtx if flavour.rtx else full)
    monkeypatch.setattr(backend, "compile_engine", compile_engine)
    fakes = {"tensorrt": full, "tensorrt-rtx": rtx}
    return SimpleNamespace(driver=driver, cpu=cpu, builds=builds, fakes=fakes)

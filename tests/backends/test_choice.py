"""Which backend is taken, and what is said of the others."""

import ctypes
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from shoalrt import BackendError
from shoalrt.backends import GPU_BACKENDS, gpu, open_sessions
from shoalrt.backends.tensorrt.flavours import RTX
from shoalrt.bundle import Bundle
from tests.backends.fakes import GPU


@pytest.mark.parametrize("backend", GPU_BACKENDS)
def test_a_named_backend_fails_plainly_with_no_gpu(cli, tmp_path, without_gpu, backend):
    done = cli("demo", "--backend", backend, "-o", tmp_path / "out", status=1, env=without_gpu)
    (line,) = done.stderr.splitlines()
    assert f"The {backend} backend needs a GPU" in line and not (tmp_path / "out").exists()


def test_auto_loads_nothing_of_nvidias_with_no_gpu(tiny, without_gpu):
    script = """
import sys, shoalrt.backends
assert not {"numpy", "onnxruntime"} & set(sys.modules)
pipeline = shoalrt.Pipeline(sys.argv[1])
nvidias = [name for name in sys.modules if "tensorrt" in name or name.startswith("cuda")]
print(pipeline.backend, pipeline.passed_over, nvidias)
"""
    command = [sys.executable, "-c", script, tiny.folder]
    done = subprocess.run(command, capture_output=True, text=True, env=without_gpu)
    assert (done.stdout, done.stderr) == ("cpu {} []\n", "")


def test_auto_says_why_it_passed_over_each_better_backend(machine, tiny, monkeypatch):
    def choose():
        choice = open_sessions([tiny, tiny], "auto")
        for session in choice.sessions:
            session.close()
        return choice.backend, choice.passed_over

    assert choose() == ("tensorrt", {})
    machine.fakes["tensorrt"].compute = None  # stands for an error of a type that nobody expects
    backend, reasons = choose()
    assert (backend, list(reasons)) == ("tensorrt-rtx", ["tensorrt"])
    with pytest.raises(BackendError, match="did not start"):
        open_sessions([tiny], "tensorrt")

    machine.driver.failing = {"cuMemAlloc"}
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    backend, reasons = choose()
    assert (backend, tuple(reasons)) == ("cpu", GPU_BACKENDS)
    assert "OUT_OF_MEMORY" in reasons["tensorrt-rtx"] and "onnxruntime-gpu" in reasons["cuda"]
    assert not machine.driver.live


def test_a_fused_model_refuses_the_cpu_build_of_the_kernels(
    machine, tiny, cpu_kernels, monkeypatch
):
    monkeypatch.setenv("SHOALRT_KERNELS", str(cpu_kernels.path))
    with pytest.raises(BackendError, match="CPU build"):
        open_sessions([tiny, Bundle.open("edge")], "tensorrt")
    assert len(machine.builds) == 1 and not machine.driver.live  # the first was closed again


def test_an_old_driver_is_refused_before_tensorrt_can_crash_on_it(machine, tiny, monkeypatch):
    monkeypatch.setattr(gpu, "find_gpu", lambda: replace(GPU, cuda=(11, 8)))
    with pytest.raises(BackendError, match=r"driver is too old: it runs CUDA 11\.8"):
        open_sessions([tiny], "tensorrt-rtx")
    assert not machine.driver.calls


def test_missing_and_old_packages_say_what_to_install():
    pytest.importorskip("tensorrt_rtx")
    with pytest.raises(gpu.Unavailable, match=r'pip install "\.\[no-such-flavour\]"'):
        replace(RTX, name="no-such-flavour").bindings()
    with pytest.raises(gpu.Unavailable, match=r"too old\. Install 99\.0"):
        replace(RTX, oldest=(99, 0)).bindings()


@pytest.fixture
def library(monkeypatch):
    """A stand-in for the driver's library, with the numbers of NVIDIA's own enums."""
    real = pytest.importorskip("cuda.bindings.driver")
    attributes = {
        real.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: 8,
        real.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: 9,
    }
    fake = SimpleNamespace(
        cuInit=lambda flags: 0,
        cuDeviceGet=lambda out, ordinal: out.__setitem__(0, ordinal),
        cuDeviceGetName=lambda out, size, device: setattr(out, "value", GPU.name.encode()),
        cuDeviceGetAttribute=lambda out, which, device: out.__setitem__(0, attributes[which]),
        cuDeviceTotalMem_v2=lambda out, device: out.__setitem__(0, GPU.memory_mib << 20),
        cuDriverGetVersion=lambda out: out.__setitem__(0, 12080),
        statuses=real.CUresult,
    )
    load = ctypes.CDLL
    monkeypatch.setattr(
        ctypes, "CDLL", lambda name, **more: fake if name == gpu.DRIVER else load(name, **more)
    )
    return fake


def test_the_gpu_is_described(library):
    assert gpu.find_gpu() == replace(GPU, cuda=(12, 8))


@pytest.mark.parametrize(
    ("status", "passed_over"),
    [("NO_DEVICE", ()), ("STUB_LIBRARY", ()), ("SYSTEM_DRIVER_MISMATCH", GPU_BACKENDS)],
)
def test_a_broken_driver_is_reported_and_an_absent_gpu_is_not(library, tiny, status, passed_over):
    library.cuInit = lambda flags: int(getattr(library.statuses, f"CUDA_ERROR_{status}"))
    choice = open_sessions([tiny], "auto")
    assert (choice.backend, tuple(choice.passed_over)) == ("cpu", passed_over)

"""Finding the GPU. It asks the driver directly, so it needs no package and costs little."""

import ctypes
import sys
from dataclasses import dataclass

from shoalrt.errors import BackendError

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
ORDINAL = 0
"""The first GPU that CUDA_VISIBLE_DEVICES leaves."""
_STUB_LIBRARY, _NO_DEVICE = 34, 100
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


class Unavailable(BackendError):
    """A backend lacks something that it needs. Any other error means that it tried, and failed."""


class NoGpu(Unavailable):
    """There is no NVIDIA GPU to use."""


@dataclass(frozen=True)
class Gpu:
    name: str
    architecture: str
    """Its compute capability, such as `sm89`."""
    memory_mib: int
    cuda: tuple[int, int]
    """The newest CUDA version that its driver runs."""


def find_gpu() -> Gpu:
    """Ask this first: TensorRT crashes without a GPU, and ONNX Runtime quietly takes the CPU."""
    advice = "Use the cpu backend, or see `shoalrt doctor`."
    try:
        driver = ctypes.CDLL(DRIVER)
    except OSError as error:
        raise NoGpu(f"No NVIDIA GPU was found: there is no NVIDIA driver. {advice}") from error

    def ask(function: str, *arguments: object) -> None:
        status = getattr(driver, function)(*arguments)
        if status in (_STUB_LIBRARY, _NO_DEVICE):
            raise NoGpu(f"No NVIDIA GPU was found: the driver lists none. {advice}")
        if status:
            raise BackendError(
                f"The NVIDIA driver does not work ({function} gave CUDA error {status}). "
                "Restart the computer if the driver was just updated, or else reinstall it."
            )

    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    name, memory = ctypes.create_string_buffer(256), ctypes.c_size_t()
    ask("cuInit", 0)
    ask("cuDeviceGet", ctypes.pointer(device), ORDINAL)
    ask("cuDeviceGetName", name, len(name), device)
    ask("cuDeviceGetAttribute", ctypes.pointer(major), _CAPABILITY_MAJOR, device)
    ask("cuDeviceGetAttribute", ctypes.pointer(minor), _CAPABILITY_MINOR, device)
    ask("cuDeviceTotalMem_v2", ctypes.pointer(memory), device)
    ask("cuDriverGetVersion", ctypes.pointer(version))
    return Gpu(
        name.value.decode(errors="replace"),
        f"sm{major.value}{minor.value}",
        memory.value >> 20,
        (version.value // 1000, version.value % 1000 // 10),
    )


def require_driver(gpu: Gpu, package: str, cuda_major: int) -> None:
    if gpu.cuda[0] < cuda_major:
        raise BackendError(
            f"{package} is built for CUDA {cuda_major}, but the driver is too old: it runs CUDA "
            f"{gpu.cuda[0]}.{gpu.cuda[1]}. Update the driver, or install a build for CUDA "
            f"{gpu.cuda[0]}."
        )

"""TensorRT and TensorRT for RTX: two products with nearly one interface, and separate engines."""

from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module, metadata
from typing import Any

from shoalrt.backends.gpu import Gpu, Unavailable, require_driver
from shoalrt.errors import BackendError

CUDA_MAJORS = (12, 13)
"""Those that NVIDIA publishes wheels for."""


@dataclass(frozen=True)
class Flavour:
    name: str
    """Of the backend, of NVIDIA's package and of our extra."""
    oldest: tuple[int, int]
    rtx: bool
    """RTX takes no plugins, builds without a GPU, and compiles its kernels when an engine loads."""

    def bindings(self) -> Any:
        module = self.name.replace("-", "_")
        try:
            trt = import_module(module)
        except (ImportError, OSError) as error:
            if isinstance(error, ModuleNotFoundError) and error.name == module:
                raise Unavailable(
                    f'{self.name} is not installed. Run `pip install ".[{self.name}]"` in '
                    "shoalrt's source tree."
                ) from error
            raise BackendError(f"{self.name} does not load ({error}). Reinstall it.") from error
        if tuple(map(int, trt.__version__.split(".")[:2])) < self.oldest:
            raise Unavailable(
                f"{self.name} {trt.__version__} is too old. "
                f"Install {self.oldest[0]}.{self.oldest[1]} or later."
            )
        return trt

    def check_driver(self, gpu: Gpu) -> None:
        """With too old a driver, TensorRT crashes where it could have raised."""
        for major in CUDA_MAJORS:
            with suppress(metadata.PackageNotFoundError):
                metadata.distribution(f"{self.name}-cu{major}-libs")
                require_driver(gpu, self.name, major)
                return


TENSORRT = Flavour("tensorrt", (10, 8), rtx=False)
RTX = Flavour("tensorrt-rtx", (1, 7), rtx=True)
FLAVOURS = {flavour.name: flavour for flavour in (TENSORRT, RTX)}


def require_rtx_target(architecture: str) -> None:
    names = RTX.bindings().ComputeCapability.__members__
    if architecture not in (known := [name.lower() for name in names if name[:2] == "SM"]):
        raise Unavailable(f"TensorRT for RTX builds for {', '.join(known)}, not {architecture}.")


@cache
def logger(trt: Any) -> Any:
    """A logger that prints nothing. TensorRT keeps the first that it is given, for good."""
    errors: deque[str] = deque(maxlen=3)

    def log(_: object, severity: Any, message: str) -> None:
        if int(severity) <= int(trt.ILogger.Severity.ERROR):
            errors.append(" ".join(message.split()))

    return type("Logger", (trt.ILogger,), {"log": log, "errors": errors})()


def failure(trt: Any, what: str) -> BackendError:
    """TensorRT fails by returning None or False, and tells only its logger why."""
    errors = logger(trt).errors
    reasons = "; ".join(list(errors)) or "it gave no reason"
    errors.clear()
    return BackendError(f"TensorRT could not {what}: {reasons}")

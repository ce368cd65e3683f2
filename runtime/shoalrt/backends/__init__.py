"""Choosing what runs the models. A backend's own library is imported only when it is chosen."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, NamedTuple

from shoalrt.errors import BackendError, ShoalError

if TYPE_CHECKING:
    from shoalrt.backends.session import Session
    from shoalrt.bundle import Bundle

GPU_BACKENDS = ("tensorrt", "tensorrt-rtx", "cuda")
CPU_BACKENDS = ("cpu", "cpu-fp32")
BACKENDS = (*GPU_BACKENDS, *CPU_BACKENDS)
"""The best first."""


class Choice(NamedTuple):
    backend: str
    sessions: list[Session]
    passed_over: dict[str, str]


def open_sessions(bundles: Sequence[Bundle], backend: str) -> Choice:
    """One session for each bundle, all on one backend. A named backend never falls back."""
    from shoalrt.backends.gpu import NoGpu

    if backend in BACKENDS:
        return Choice(backend, _open_all(bundles, backend), {})
    if backend != "auto":
        raise BackendError(f"Unknown backend {backend!r}. Choose auto, {', '.join(BACKENDS)}.")
    passed_over: dict[str, str] = {}
    for name in GPU_BACKENDS:
        try:
            return Choice(name, _open_all(bundles, name), passed_over)
        except NoGpu:
            break
        except ShoalError as error:
            passed_over[name] = str(error)
    return Choice("cpu", _open_all(bundles, "cpu"), passed_over)


def _open_all(bundles: Sequence[Bundle], backend: str) -> list[Session]:
    with ExitStack() as opened:
        sessions = [opened.enter_context(closing(_open(bundle, backend))) for bundle in bundles]
        opened.pop_all()
    return sessions


def _open(bundle: Bundle, backend: str) -> Session:
    from shoalrt.backends.gpu import NoGpu, find_gpu
    from shoalrt.backends.onnx_runtime import open_cpu

    if backend in CPU_BACKENDS:
        return open_cpu(bundle, int8=backend == "cpu")
    try:
        gpu = find_gpu()
        if backend == "cuda":
            from shoalrt.backends.onnx_cuda import open_cuda

            return open_cuda(bundle, gpu)
        from shoalrt.backends.tensorrt.backend import open_tensorrt

        return open_tensorrt(bundle, backend, gpu)
    except NoGpu as error:
        raise NoGpu(f"The {backend} backend needs a GPU. {error}") from error
    except ShoalError:
        raise
    except Exception as error:  # NVIDIA's libraries raise many types, and `auto` must go on
        raise BackendError(f"The {backend} backend did not start: {error!r}") from error

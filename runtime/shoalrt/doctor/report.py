"""The whole examination, as JSON that is fit to send to a stranger. See docs/gpu.md."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from shoalrt.backends import BACKENDS, GPU_BACKENDS
from shoalrt.backends.agreement import TOLERANCE
from shoalrt.backends.gpu import Gpu, NoGpu, Unavailable, find_gpu
from shoalrt.backends.isolation import isolated
from shoalrt.backends.tensorrt.cache import cache_folder
from shoalrt.backends.tensorrt.plugins import gpu_kernels
from shoalrt.benchmark import machine
from shoalrt.bundle import Bundle
from shoalrt.doctor import installation, trials
from shoalrt.errors import BackendError, ShoalError

FORMAT = 1
SETTINGS = ("CUDA_VISIBLE_DEVICES", "SHOALRT_CACHE", "SHOALRT_KERNELS")
"""The only environment variables that are reported."""
QUESTION_LIMIT_S = 120
TRIAL_LIMIT_S = 3600
"""Long enough for TensorRT to build the largest network on a small GPU."""


def examine(bundle: Bundle, seconds: float, starting: Callable[[str], None]) -> dict[str, Any]:
    """`starting` is told each backend before its trial. `problems` is empty if all is well."""
    gpu, problems = _gpu()
    packages = installation.packages()
    problems += installation.clashes(packages, gpu)
    backends = {}
    for name in BACKENDS:
        if gpu is None and name in GPU_BACKENDS:
            backends[name] = {"status": "unavailable", "reason": "There is no NVIDIA GPU to use."}
        else:
            starting(name)
            backends[name] = _trial(bundle, name, seconds)
    problems += [f"{n}: {b['reason']}" for n, b in backends.items() if b["status"] == "failed"]
    if gpu and all(backends[name]["status"] == "unavailable" for name in GPU_BACKENDS):
        problems.append(f"No backend is installed for the {gpu.name}, so the CPU does the work.")
    report = {
        "format": FORMAT,
        "machine": machine(),
        "gpu": gpu and asdict(gpu),
        "packages": packages,
        "kernels": _kernels(),
        "hevc_decoder": _hevc_decoder() if gpu else "CPU",
        "cache": str(cache_folder()),
        "settings": {name: os.environ[name] for name in SETTINGS if name in os.environ},
        "model": bundle.manifest.name,
        "backends": backends,
        "auto": next((name for name in BACKENDS if backends[name]["status"] == "ok"), None),
        "problems": problems,
    }
    return _without_home(report)


def _gpu() -> tuple[Gpu | None, list[str]]:
    try:
        return isolated(find_gpu, "The NVIDIA driver", QUESTION_LIMIT_S), []
    except NoGpu:
        return None, []
    except BackendError as error:
        return None, [str(error)]


def _trial(bundle: Bundle, backend: str, seconds: float) -> dict[str, Any]:
    trial = partial(trials.try_backend, bundle.folder, backend, seconds)
    try:
        found = isolated(trial, f"The {backend} backend", TRIAL_LIMIT_S + 10 * seconds)
    except ShoalError as error:
        status = "unavailable" if isinstance(error, Unavailable) else "failed"
        return {"status": status, "reason": str(error)}
    if found["error"] > TOLERANCE["int8" if backend == "cpu" else "fp16"]:
        wrong = f"is off by {found['error']:.1%}" if math.isfinite(found["error"]) else "is invalid"
        return {"status": "failed", "reason": f"After repeated runs, its result {wrong}."}
    return {"status": "ok", **found}


def _kernels() -> str:
    try:
        return str(gpu_kernels().path)
    except BackendError as error:
        return str(error)


def _hevc_decoder() -> str:
    try:
        on_gpu = isolated(trials.decodes_hevc_on_gpu, "The trial of NVDEC", QUESTION_LIMIT_S)
    except ShoalError as error:
        return str(error)
    return "GPU" if on_gpu else "CPU"


def _without_home(value: Any) -> Any:
    """Paths, also those in messages, would give away the user's name."""
    if isinstance(value, dict):
        return {key: _without_home(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_home(item) for item in value]
    with suppress(RuntimeError):  # there may be no home
        if isinstance(value, str) and (home := Path.home()).name:
            return value.replace(f"{home}{os.sep}", f"~{os.sep}")
    return value

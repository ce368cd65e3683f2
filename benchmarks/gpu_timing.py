"""What the GPU benchmarks share: clocks, the machine's description and the JSON report.

The clocks also accept the CPU, so that tests can run the benchmarks on the kernels' CPU build.
"""

import platform
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import torch

from shoalrt.files import write_json
from shoalrt.kernels import Kernels
from tests.kernels.adapter import load_kernels

WARM_UP = 3
HEAD_START_CYCLES = 20_000_000
"""About 10 ms, in which the host queues a whole call before the GPU reaches it.

An eager call can be 200 operations, and any wait for the host would be counted against it.
"""


def exit_without_gpu() -> None:
    if not torch.cuda.is_available():
        sys.exit("This needs an NVIDIA GPU, and PyTorch finds none. Check `nvidia-smi`.")


def gpu_kernels_or_exit() -> Kernels:
    exit_without_gpu()
    kernels = load_kernels()
    if not kernels.runs_on_gpu:
        sys.exit(f"This needs the CUDA build of the kernels, and {kernels.path} is a CPU build.")
    return kernels


def latency_us(call: Callable[[], object], device: str, repeats: int) -> float:
    """The median time from the start of a call until its result is ready, as a caller sees it."""

    def once() -> float:
        start = time.perf_counter()
        call()
        torch.get_device_module(device).synchronize()
        return (time.perf_counter() - start) * 1e6

    return _median_when_warm(once, repeats)


def cold_device_time_us(call: Callable[[], object], device: str, repeats: int) -> float:
    """The median time that a call keeps the GPU busy, with none of its inputs in the cache."""
    if device == "cpu":
        return latency_us(call, device, repeats)
    # Reading evicts the inputs without leaving dirty lines for the call to write back.
    eviction = torch.ones(torch.cuda.get_device_properties(device).L2_cache_size, device=device)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def once() -> float:
        torch.cuda._sleep(HEAD_START_CYCLES)
        eviction.sum()
        start.record()
        call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3

    return _median_when_warm(once, repeats)


def _median_when_warm(once: Callable[[], float], repeats: int) -> float:
    warm_up = min(WARM_UP, repeats)
    return median([once() for _ in range(warm_up + repeats)][warm_up:])


def hardware(device: str) -> dict[str, Any]:
    software = {"system": platform.platform(), "torch": torch.__version__}
    if device == "cpu":
        return {"device": "none: the CPU build of the kernels", **software}
    gpu = torch.cuda.get_device_properties(device)
    return {
        "device": gpu.name,
        "compute_capability": f"{gpu.major}.{gpu.minor}",
        "multiprocessors": gpu.multi_processor_count,
        "l2_bytes": gpu.L2_cache_size,
        "cuda": torch.version.cuda,
        **software,
    }


def save(report: dict[str, Any], path: Path | None) -> None:
    if path:
        write_json(path, report)

"""Builds the kernels with CMake, into build/ in the source tree."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Literal

from shoalrt.kernels import LIBRARY_NAME

if sys.platform != "win32":
    import fcntl

ROOT = Path(__file__).resolve().parents[2]

Variant = Literal["cpu", "sanitized", "cuda", "strict"]
_OPTIONS: dict[Variant, list[str]] = {
    "cpu": ["-DSHOALRT_CPU=ON"],
    "sanitized": ["-DSHOALRT_CPU=ON", "-DSHOALRT_SANITIZE=ON"],
    "cuda": ["-DSHOALRT_STRICT=OFF"],
    "strict": ["-DSHOALRT_STRICT=ON"],
}


class MissingToolchain(Exception):
    """A program that the build needs is not installed."""


def library_path(variant: Variant) -> Path:
    return ROOT / "build" / f"kernels-{variant}" / LIBRARY_NAME


@cache
def build(variant: Variant = "cpu") -> Path:
    """Bring a build up to date, and return its library. The CPU builds take host pointers.

    CMake's own variables apply, such as CUDAARCHS and CMAKE_BUILD_PARALLEL_LEVEL.
    """
    folder, options = library_path(variant).parent, list(_OPTIONS[variant])
    on_cpu = "-DSHOALRT_CPU=ON" in options
    compiler = "g++" if on_cpu else os.environ.get("CUDACXX", "nvcc")
    if missing := [tool for tool in ("cmake", compiler) if not shutil.which(tool)]:
        raise MissingToolchain(f"The {variant} build of the kernels needs {' and '.join(missing)}.")
    if on_cpu:
        options.append(f"-DCMAKE_CXX_COMPILER={compiler}")
    elif architectures := os.environ.get("CUDAARCHS"):  # CMake reads it only the first time
        options.append(f"-DCMAKE_CUDA_ARCHITECTURES={architectures}")
    else:
        options.append("-UCMAKE_CUDA_ARCHITECTURES")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        if sys.platform != "win32":
            fcntl.flock(lock, fcntl.LOCK_EX)  # test processes may share the folder
        _cmake("-S", ROOT, "-B", folder, *options)
        _cmake("--build", folder, "--config", "Release")
    return library_path(variant)


def build_or_skip(variant: Variant = "cpu") -> Path:
    """`build`, for a test that should be skipped where there is no toolchain."""
    import pytest

    try:
        return build(variant)
    except MissingToolchain as error:
        pytest.skip(str(error))


def _cmake(*arguments: str | Path) -> None:
    done = subprocess.run(["cmake", *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"The kernels did not build:\n{done.stdout}{done.stderr}")

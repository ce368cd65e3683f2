"""Checks that each need a build of their own, and no GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from shoalrt.kernels import Descriptor, Kernels
from tests.kernels.cases import SMALL_CASES
from tests.kernels.library import ROOT, build_or_skip


def test_nvcc_builds_without_warnings_or_spills(kernels: Kernels) -> None:
    """The strict build fails on either. Its checks then work even with no driver."""
    strict = Kernels(build_or_skip("strict"))
    assert strict.runs_on_gpu
    for case in SMALL_CASES:
        call = case.op_type, [Descriptor("float32", s) for s in case.shapes.values()]
        expected = kernels.workspace_bytes(*call, case.attributes)
        assert strict.workspace_bytes(*call, case.attributes) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="preloads AddressSanitizer as Linux does")
def test_no_access_is_out_of_bounds_or_misaligned() -> None:
    library = build_or_skip("sanitized")
    # AddressSanitizer must load first, and must find the C++ runtime there already.
    preload = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = os.environ | {
        "LD_PRELOAD": " ".join(preload),
        # Wide red zones catch an access that is a whole row too far.
        "ASAN_OPTIONS": "detect_leaks=0:redzone=256:malloc_context_size=0",
        "CUDA_VISIBLE_DEVICES": "",
        "SHOALRT_KERNELS": str(library),
        "SHOALRT_REQUIRE_GPU": "",
    }
    tests = Path(__file__).with_name("test_edge_cases.py")
    command = [sys.executable, "-m", "pytest", "-qxs", "-p", "no:cacheprovider", str(tests)]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

"""Fixtures for every test. The top of this file imports only pytest and the standard library."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"

if find_spec("hypothesis"):
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50)
    settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _required((yield), needs_gpu=item.get_closest_marker("gpu") is not None)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _required((yield), needs_gpu=False)


def _required(report, needs_gpu):
    """Users may lack what a test needs. CI may lack only a GPU, and a GPU run nothing."""
    strict = os.environ.get("SHOALRT_REQUIRE_GPU") or (os.environ.get("CI") and not needs_gpu)
    if report.skipped and strict:
        report.outcome, report.longrepr = "failed", f"Required here, but {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def shared():
    """The folder of real images and clips beside the checkout, which cannot be distributed."""
    if not (SHARED / "data").is_dir():
        pytest.skip("there is no ../shared folder")
    return SHARED


@pytest.fixture(scope="session")
def cli():
    """Runs `shoalrt` as a process, and checks its exit status and that it shows no traceback."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "shoalrt", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stderr
        return done

    return run

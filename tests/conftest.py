"""Fixtures for every test. The top of this file imports only pytest and the standard library."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"

if "PYTEST_XDIST_WORKER" in os.environ:  # or each worker's PyTorch spins on every core
    os.environ["OMP_NUM_THREADS"] = "1"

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


@pytest.fixture(scope="session")
def pipeline():
    from shoalrt import Pipeline

    with Pipeline(backend="cpu") as pipeline:
        yield pipeline


@pytest.fixture(scope="session")
def backbone():
    """The folder of `precise`'s backbone."""
    from shoalrt import ShoalError
    from shoalrt_export.networks import dinov2_checkpoint

    try:
        return dinov2_checkpoint.download().parent
    except ShoalError:
        pytest.skip("the model hub cannot be reached")


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    """A browser tab. Any script error, or anything that a page's policy blocks, fails the test."""
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda said: "Content Security" in said.text and errors.append(said))
        yield page
    assert not errors


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """A set of 24 small simulated scenes, with masks and points."""
    import numpy as np

    from benchmarks.simulated_scenes import write_set
    from shoalrt_export.simulator.bodies import procedural_body
    from shoalrt_export.simulator.school import simulate

    rng = np.random.default_rng(0)
    bodies = [procedural_body(rng) for _ in range(8)]
    scenes = ((f"dive{n // 3}_{n:06}", simulate(bodies, 256, 160, rng)) for n in range(24))
    return write_set(tmp_path_factory.mktemp("data") / "scenes", scenes)


@pytest.fixture(scope="session")
def narrow():
    """The options of `shoalrt train` for a small network of each of the papers' architectures."""
    settings = {
        "dmsnet": "width=128 height=96 encoder_widths=24,24,48,48 encoder_depths=1,1,1,1 "
        "encoder_heads=1,1,2,2 channels=32 heads=2 agent_grid=3",
        "hybrid": "width=128 height=96 back_end=16,16",
    }
    return {
        name: ["--arch", name, *(f"--set={setting}" for setting in text.split())]
        for name, text in settings.items()
    }


@pytest.fixture(scope="session")
def narrow_dmsnet(_briefly_trained):
    return _briefly_trained("dmsnet")


@pytest.fixture(scope="session")
def narrow_hybrid(_briefly_trained):
    return _briefly_trained("hybrid")


@pytest.fixture(scope="session")
def _briefly_trained(cli, labelled, narrow, tmp_path_factory):
    """Takes a narrow network through `train` and `export`, and returns its `Bundle`."""
    from shoalrt.bundle import Bundle

    def make(architecture):
        run = tmp_path_factory.mktemp(architecture)
        cli("train", labelled, "-o", run, *narrow[architecture], "--recipe=edge", "--epochs=4")
        cli("export", run, "-o", run / architecture)
        return Bundle.open(run / architecture)

    return make

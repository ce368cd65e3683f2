"""Which backends, and which of their tests, benchmarks/gpu.py runs on an incomplete machine."""

import subprocess
from importlib import metadata

import pytest

from benchmarks import gpu

pytest.importorskip("tensorrt_rtx")


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Its commands by name and its notes, given the GPU and the one thing that is missing."""

    def make(architecture="89", missing=None):
        monkeypatch.setattr(gpu, "find_spec", lambda module: module != missing)
        monkeypatch.setattr(gpu, "_installed", lambda package: package != missing)
        if missing == "shoalrt":
            monkeypatch.setattr(metadata, "entry_points", lambda group: metadata.EntryPoints())
        steps, notes = gpu.plan(tmp_path, architecture)
        return {step.name: step.command for step in steps}, " ".join(notes)

    return make


def selected(commands):
    command = [*commands["backend-tests"], "--collect-only"]
    return subprocess.check_output(command, cwd=gpu.ROOT, text=True)


def test_a_complete_machine_runs_everything(plan):
    commands, _ = plan()
    assert "backend-tensorrt-rtx-hybrid" in commands
    assert "deselected" not in (tests := selected(commands))
    assert "narrow_dmsnet-tensorrt-rtx" in tests and "built_ahead" in tests


def test_rtx_is_left_out_on_a_gpu_that_it_has_no_target_for(plan):
    commands, notes = plan("90")
    assert "backend-cuda-edge" in commands and not any("rtx" in name for name in commands)
    assert "not sm90" in notes and "tensorrt-rtx" not in selected(commands)


@pytest.mark.parametrize("missing", ["shoalrt", "onnx"])
def test_tests_that_would_fail_for_want_of_the_exporter_are_left_out(plan, missing):
    commands, notes = plan(missing=missing)
    tests = selected(commands)
    assert "edge-tensorrt-rtx" in tests and "narrow" not in tests and "export extra" in notes
    assert ("built_ahead" in tests) == (missing != "onnx") == ("onnx is not" not in notes)

"""`shoalrt doctor`."""

import json
import os
from dataclasses import replace

import pytest
from click.testing import CliRunner

from shoalrt.backends import GPU_BACKENDS
from shoalrt.backends.gpu import Unavailable
from shoalrt.backends.isolation import isolated
from shoalrt.cli import shoalrt
from shoalrt.doctor import installation, report, trials
from tests.backends.fakes import GPU


def test_a_healthy_machine_with_no_gpu(cli, tiny, tmp_path, without_gpu):
    home, file = tmp_path / "jane", tmp_path / "report.json"
    private = {"HOME": str(home), "USERPROFILE": str(home), "SHOALRT_TOKEN": "hunter2"}
    environment = without_gpu | private | {"SHOALRT_CACHE": str(home / "engines")}
    done = cli("doctor", "--model", tiny.folder, "--seconds", 0.01, "--json", file, env=environment)
    found = json.loads(file.read_text())
    assert (found["gpu"], found["auto"], found["problems"]) == (None, "cpu", [])
    assert {found["backends"][name]["status"] for name in GPU_BACKENDS} == {"unavailable"}
    assert found["backends"]["cpu"]["benchmark"]["model"]["fps"] > 0 and "av" in found["packages"]
    assert "No problems" in done.stdout and "FPS" in done.stdout
    assert not any(secret in file.read_text() + done.stdout for secret in ("jane", "hunter2"))


@pytest.fixture
def doctor(tiny, tmp_path, monkeypatch):
    """Runs it on a machine with a fake GPU, given what stands in for each backend's trial."""

    def run(**outcomes):
        def trial(function, what, timeout_s):
            if function is trials.decodes_hevc_on_gpu:
                return function()
            return outcomes.get(function.args[1].replace("-", "_"), missing)(function)

        def missing(_):
            raise Unavailable("Not installed.")

        monkeypatch.setattr(report, "_gpu", lambda: (GPU, []))
        monkeypatch.setattr(report, "isolated", trial)
        monkeypatch.chdir(tmp_path)
        arguments = ["doctor", "--model", str(tiny.folder), "--seconds", "0.01", "--json", "report"]
        done = CliRunner().invoke(shoalrt, arguments, catch_exceptions=False)
        return done, json.loads((tmp_path / "report").read_text())

    return run


def test_a_crash_or_a_wrong_result_does_not_end_the_report(doctor, machine):
    done, found = doctor(
        tensorrt=lambda _: isolated(os.abort, "It"),
        tensorrt_rtx=lambda trial: trial(),
        cuda=lambda _: {"error": float("inf")},
    )
    statuses = [backend["status"] for backend in found["backends"].values()]
    assert statuses == ["failed", "ok", "failed", "unavailable", "unavailable"]
    assert (done.exit_code, found["auto"], len(found["problems"])) == (1, "tensorrt-rtx", 2)
    assert "Problem: tensorrt: It crashed" in done.stdout and GPU.name in done.stdout


def test_an_unused_gpu_is_a_problem(doctor):
    done, found = doctor()
    assert done.exit_code == 1 and found["problems"][0].startswith("No backend is installed")


@pytest.mark.parametrize(
    ("names", "cuda", "expected"),
    [
        ("onnxruntime onnxruntime-extensions opencv-python tensorrt-cu13-libs", 13, []),
        ("tensorrt-cu12-libs tensorrt-rtx-cu13-libs", 13, []),
        ("onnxruntime onnxruntime-gpu", 13, ["pip uninstall onnxruntime onnxruntime-gpu"]),
        ("opencv-contrib-python opencv-python-headless", 13, ["overwrite"]),
        ("tensorrt-rtx-cu12-libs tensorrt-rtx-cu13-libs", 12, ["overwrite", "too old"]),
    ],
)
def test_clashes(names, cuda, expected):
    found = installation.clashes(dict.fromkeys(names.split(), "1"), replace(GPU, cuda=(cuda, 0)))
    assert all(words in problem for words, problem in zip(expected, found, strict=True))

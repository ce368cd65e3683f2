"""The benchmarks, on shapes too small for their times to mean anything."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

from benchmarks import fused_models, gpu
from benchmarks.kernels import Benchmark, Timing, measure, native_definitions, table
from shoalrt.kernels import KERNELS, Kernels
from shoalrt_export.networks import Network, build
from shoalrt_export.ops import FUSED_OPS
from tests.kernels import adapter
from tests.kernels.cases import SMALL_CASES, Case


def test_kernel_benchmark(
    kernels: Kernels, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    # Tracing is what a definition could break. Generating code would take minutes.
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager", fullgraph=True))
    benchmark = Benchmark(kernels, torch.float16, repeats=1, copy_bytes=1 << 16)
    hurried = measure(benchmark, SMALL_CASES[:1], 0, None)
    assert hurried["kernels"][0]["compiled_us"] is None

    report = measure(benchmark, SMALL_CASES, 600, tmp_path / "kernels.json")
    assert json.loads((tmp_path / "kernels.json").read_text()) == report
    assert report["kernels"][0]["bytes_moved"] == 2 * (2 * 3 * 36 * 40 + 2 * 3 * 3) + 4 * 3
    for case, row in zip(SMALL_CASES, report["kernels"], strict=True):
        assert min(row["kernel_us"], row["eager_us"], row["compiled_us"], row["floor_us"]) > 0
        assert str(case) in table(report)
    assert report["hardware"]["device"] in table(hurried)


def test_kernel_benchmark_outlives_a_broken_compiler(
    kernels: Kernels, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> None:
    def broken(graph, inputs):
        raise OSError("no code generator")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=broken))
    benchmark = Benchmark(kernels, torch.float32, repeats=1, copy_bytes=1 << 16)
    (row,) = measure(benchmark, SMALL_CASES[:1], 600, None)["kernels"]
    assert row["kernel_us"] > 0 and row["compiled_us"] is None
    assert "no code generator" in capsys.readouterr().err


@pytest.mark.parametrize("case", SMALL_CASES, ids=str)
def test_the_baseline_computes_the_definition(case: Case) -> None:
    inputs = case.inputs(torch.float32, "cpu")
    with native_definitions():
        output = FUSED_OPS[case.op_type].definition(*inputs.values(), **case.attributes)
    case.check(output, inputs)


@pytest.mark.parametrize(
    ("floor_us", "eager_us", "compiled_us", "met"),
    [
        (8, 10, 10, True),
        (1, 30, 20, True),
        (1, 29, 20, False),
        (1, 30, 19, False),
        (1, 30, None, None),
    ],
)
def test_the_speed_goal(
    floor_us: int, eager_us: int, compiled_us: int | None, met: bool | None
) -> None:
    assert Timing("", 1, floor_us, 10, eager_us, compiled_us).meets_goal is met


@pytest.fixture
def network() -> Network:
    torch.manual_seed(0)
    encoder = {"encoder_widths": (24, 24, 32, 32), "encoder_depths": (1, 1, 1, 1)}
    return build(
        "dmsnet", width=96, height=64, channels=16, heads=2, encoder_heads=(1, 1, 2, 2), **encoder
    )


def test_a_whole_network_runs_on_the_kernels(
    kernels: Kernels, network: Network, monkeypatch: pytest.MonkeyPatch
) -> None:
    launched, launch = set(), kernels.launch

    def recording_launch(op_type, *arguments):
        launched.add(op_type)
        launch(op_type, *arguments)

    monkeypatch.setattr(kernels, "launch", recording_launch)
    result = fused_models.measure(kernels, network, repeats=1)
    assert launched == KERNELS.keys()
    assert result["agrees"]
    assert result["relative_error"]["float16"] < 0.05
    assert "fused float16" in fused_models.table(result)

    launched.clear()
    network(torch.zeros(1, 64, 64, 3, dtype=torch.uint8))
    assert not launched


@pytest.mark.parametrize("wrong", KERNELS)
def test_a_wrong_kernel_spoils_the_agreement(
    kernels: Kernels, network: Network, wrong: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    run = adapter.run

    def faulty_run(kernels, op_type, *arguments):
        output = run(kernels, op_type, *arguments)
        return -output if op_type == wrong else output

    monkeypatch.setattr(adapter, "run", faulty_run)
    assert not fused_models.measure(kernels, network, repeats=1)["agrees"]


def python_step(name: str, code: str, limit_s: float = 60, *, essential: bool = False) -> gpu.Step:
    return gpu.Step(name, [sys.executable, "-c", code], limit_s, essential=essential)


def test_steps_report_every_outcome(tmp_path: Path) -> None:
    steps = [
        python_step("good", "import shoalrt.kernels, os; print(os.environ['SHOALRT_REQUIRE_GPU'])"),
        python_step("slow", "import time; time.sleep(60)", 0.1),
        python_step("bad", "raise SystemExit(1)"),
        python_step("build", "raise SystemExit(1)", essential=True),
        python_step("later", "pass"),
    ]
    run = partial(gpu.run_steps, environment=gpu.step_environment("89"), output=tmp_path)
    outcomes = run(steps, seconds=600)
    assert list(outcomes.values()) == ["passed", "timed out", "failed", "failed", "not run"]
    assert (tmp_path / "good.log").read_text() == "1\n"
    slow = python_step("slow", "import time; time.sleep(60)")
    assert run([slow, steps[0]], seconds=0.1) == {"slow": "timed out", "good": "not run"}


def test_the_plan_follows_what_is_installed(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(gpu, "_compute_sanitizer", lambda: None)
    monkeypatch.setattr(gpu, "find_spec", lambda module: module != "av")
    steps, notes = gpu.plan(tmp_path, "89")
    assert [step.name for step in steps] == ["build", "kernel-tests", "models", "kernels"]
    assert "compute-sanitizer" in notes[0] and "lacks av" in notes[1]

    monkeypatch.setattr(gpu, "_compute_sanitizer", lambda: "compute-sanitizer")
    monkeypatch.setattr(gpu, "find_spec", lambda module: True)
    monkeypatch.setattr(gpu, "_installed", lambda package: package == "onnxruntime-gpu")
    steps, notes = gpu.plan(tmp_path, "89", [tmp_path / "edge"])
    commands = {step.name: " ".join(step.command) for step in steps}
    assert "--tool racecheck" in commands["racecheck"]
    assert list(commands)[-6:] == [
        "models",
        *(f"backend-cuda-{model}" for model in ("edge", "hybrid", "1-edge")),
        "backend-tests",
        "kernels",
    ]
    assert f"--backend cuda --model {tmp_path / 'edge'} --json" in commands["backend-cuda-1-edge"]
    assert "tensorrt is not installed" in notes[0]
    longer, _ = gpu.plan(tmp_path, "89", [tmp_path / "edge"], 3 * gpu.MINUTES)
    assert [step.limit_s for step in longer] == [3 * step.limit_s for step in steps]


def test_running_out_of_time_in_compilation_keeps_the_table(
    kernels: Kernels, tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    benchmark = Benchmark(kernels, torch.float16, repeats=1, copy_bytes=1 << 16)
    file, seen = tmp_path / "kernels.json", []

    def compile_case(case: Case) -> float:
        seen.append(file.read_text())
        return 1

    benchmark.time_compiled = compile_case  # type: ignore[method-assign]
    measure(benchmark, SMALL_CASES[:2], 600, file)
    before_compiling = json.loads(seen[0])
    assert [row["eager_us"] > 0 for row in before_compiling["kernels"]] == [True, True]

    def outcome(code: str, limit_s: float) -> str:
        step = replace(python_step("kernels", code, limit_s), kernel_report=file)
        return gpu.run_steps([step], dict(os.environ), tmp_path, 600)["kernels"]

    write = f"import pathlib; pathlib.Path({str(file)!r}).write_text({seen[0]!r})"
    assert outcome("import time; time.sleep(60)", 0.1) == "timed out"  # despite the older report
    assert outcome(f"{write}; raise SystemExit(1)", 60) == "failed"
    assert outcome(f"{write}; import time; time.sleep(60)", 3) == "cut short"
    assert table(before_compiling) in capsys.readouterr().out


def test_the_command_says_when_there_is_no_gpu(tmp_path: Path) -> None:
    command = [sys.executable, str(gpu.ROOT / "benchmarks" / "gpu.py"), "-o", "out"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "needs an NVIDIA GPU" in done.stderr and "Traceback" not in done.stderr
    assert not (tmp_path / "out").exists()

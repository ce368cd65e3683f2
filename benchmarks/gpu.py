"""Builds the kernels, then runs every GPU test and benchmark, within eight minutes.

python benchmarks/gpu.py -o results/gpu

It runs from the source tree, uninstalled and offline, and needs nvcc, CMake, PyTorch and pytest.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCES = [str(ROOT / folder) for folder in (".", "runtime", "export")]
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
RUNTIME_MODULES = (
    "av",
    "click",
    "cv2",
    "filelock",
    "onnxruntime",
    "platformdirs",
    "pydantic",
    "tqdm",
)
BACKEND_PACKAGES = {
    "tensorrt": "tensorrt",
    "tensorrt-rtx": "tensorrt-rtx",
    "cuda": "onnxruntime-gpu",
}
SANITIZERS = ("memcheck", "racecheck", "synccheck")


@dataclass(frozen=True)
class Step:
    name: str
    command: Sequence[str]
    limit_s: float
    environment: dict[str, str] = field(default_factory=dict)
    essential: bool = False  # the later steps are pointless if it fails
    prints_table: bool = False


def plan(output: Path) -> tuple[list[Step], list[str]]:
    """The steps that this machine can run, the most valuable first, and notes on the others."""

    def benchmark(name: str, limit_s: float, *arguments: str) -> Step:
        command = [sys.executable, "-m", *arguments, "--json", str(output / f"{name}.json")]
        return Step(name, command, limit_s, prints_table=True)

    build = [sys.executable, "-c", "from tests.kernels.library import build; build('cuda')"]
    tests = [*PYTEST, "tests/kernels", "--ignore=tests/kernels/test_builds.py"]
    steps = [Step("build", build, 120, essential=True), Step("kernel-tests", tests, 120)]
    notes = []
    if sanitizer := _compute_sanitizer():
        steps += [_sanitized(sanitizer, tool) for tool in SANITIZERS]
    else:
        notes.append("compute-sanitizer is not installed.")
    steps.append(benchmark("models", 90, "benchmarks.fused_models"))
    steps.append(benchmark("kernels", 170, "benchmarks.kernels", "--compile-seconds=110"))

    if missing := [module for module in RUNTIME_MODULES if not find_spec(module)]:
        return steps, [*notes, f"No backend is run, since the runtime lacks {', '.join(missing)}."]
    backends = [name for name, package in BACKEND_PACKAGES.items() if _installed(package)]
    notes += [
        f"The {name} backend is not run, since {package} is not installed."
        for name, package in BACKEND_PACKAGES.items()
        if name not in backends
    ]
    for name in backends:
        steps.append(benchmark(f"backend-{name}", 150, "shoalrt", "bench", "--backend", name))
    if backends and (files := _other_gpu_tests()):
        steps.append(Step("backend-tests", [*PYTEST, "-m", "gpu", *files], 240))
    return steps, notes


def _compute_sanitizer() -> str | None:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin"
    return shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)


def _sanitized(sanitizer: str, tool: str) -> Step:
    # Only our kernels, and no complaints about the API calls with which PyTorch probes a device.
    options = ["--kernel-name", "kns=shoalrt", "--report-api-errors", "no", "--error-exitcode", "1"]
    command = [sanitizer, "--tool", tool, *options, *PYTEST, "tests/kernels/test_edge_cases.py"]
    # PyTorch's pool would hide an overflow from one tensor into the next.
    return Step(tool, command, 90, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})


def _installed(package: str) -> bool:
    return any(metadata.distributions(name=package))


def _other_gpu_tests() -> list[str]:
    """Naming the files spares the others' imports, which this machine may not satisfy."""
    files = sorted((ROOT / "tests").rglob("test_*.py"))
    others = [file for file in files if file.parent != ROOT / "tests" / "kernels"]
    return [str(file) for file in others if "mark.gpu" in file.read_text(encoding="utf-8")]


def run_steps(
    steps: Sequence[Step], environment: dict[str, str], output: Path, seconds: float
) -> dict[str, str]:
    """Each step's outcome: passed, failed, timed out or not run. Logs go into `output`."""
    deadline = time.monotonic() + seconds
    outcomes = dict.fromkeys((step.name for step in steps), "not run")
    for step in steps:
        start, log = time.monotonic(), output / f"{step.name}.log"
        if start >= deadline:
            break
        outcome = _run(step, environment, log, min(step.limit_s, deadline - start))
        outcomes[step.name] = outcome
        print(f"== {step.name}: {outcome} after {time.monotonic() - start:.0f} s", flush=True)
        if step.prints_table or outcome != "passed":
            print(*log.read_text(errors="replace").splitlines()[-30:], sep="\n", flush=True)
        if step.essential and outcome != "passed":
            break
    return outcomes


def _run(step: Step, environment: dict[str, str], log: Path, limit_s: float) -> str:
    with log.open("w") as file:
        process = subprocess.Popen(
            step.command,
            cwd=ROOT,
            env=environment | step.environment,
            stdout=file,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        return "failed" if process.wait(limit_s) else "passed"
    except subprocess.TimeoutExpired:
        return "timed out"
    finally:
        if process.poll() is None:
            if sys.platform == "win32":
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGKILL)  # with the compilers that it started
            process.wait()


def step_environment(architecture: str) -> dict[str, str]:
    """`architecture` is the GPU's, as CMake writes it: "89" for an RTX 4060."""
    from tests.kernels.library import library_path

    defaults = {"CUDAARCHS": architecture, "CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count() or 1)}
    inherited = filter(None, [os.environ.get("PYTHONPATH")])
    return {
        **defaults,
        **os.environ,
        "PYTHONPATH": os.pathsep.join([*SOURCES, *inherited]),
        "PYTHONUNBUFFERED": "1",
        "SHOALRT_KERNELS": str(library_path("cuda")),
        "SHOALRT_REQUIRE_GPU": "1",
    }


def main() -> None:
    start = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "results" / "gpu")
    parser.add_argument("--minutes", type=float, default=8, help="stop after this long")
    options = parser.parse_args()
    if missing := [module for module in ("torch", "pytest") if not find_spec(module)]:
        sys.exit(f"This needs {' and '.join(missing)}: pip install {' '.join(missing)}")

    sys.path[:0] = SOURCES  # the tree is not installed, so its imports must wait for this
    import torch

    from benchmarks.gpu_timing import exit_without_gpu, hardware, save

    exit_without_gpu()
    output = options.output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    steps, notes = plan(output)
    environment = step_environment("{}{}".format(*torch.cuda.get_device_capability()))
    outcomes = run_steps(
        steps, environment, output, 60 * options.minutes - (time.monotonic() - start)
    )
    save({"hardware": hardware("cuda"), "steps": outcomes, "notes": notes}, output / "summary.json")
    print(*notes, f"Logs and figures are in {output}.", sep="\n")
    if bad := [f"{name} ({outcome})" for name, outcome in outcomes.items() if outcome != "passed"]:
        sys.exit(f"Did not pass: {', '.join(bad)}.")


if __name__ == "__main__":
    main()

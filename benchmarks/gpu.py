"""Builds the kernels, then runs every GPU test and benchmark, within eight minutes.

python benchmarks/gpu.py -o results/gpu

It runs from the source tree, uninstalled and offline, and needs nvcc, CMake, PyTorch and pytest.
"""

import argparse
import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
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
SHIPPED_MODELS = ("edge", "hybrid")
MINUTES = 8
"""The default time, for which the steps' own limits are set."""
GOOD_OUTCOMES = ("passed", "cut short")


@dataclass(frozen=True)
class Step:
    name: str
    command: Sequence[str]
    limit_s: float
    environment: dict[str, str] = field(default_factory=dict)
    essential: bool = False  # the later steps are pointless if it fails
    prints_table: bool = False
    kernel_report: Path | None = None  # once this is written, running out of time is no failure


def plan(
    output: Path, architecture: str, bundles: Sequence[Path] = (), minutes: float = MINUTES
) -> tuple[list[Step], list[str]]:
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

    backends = _backends(architecture, notes)
    models = {name: name for name in SHIPPED_MODELS}
    models |= {f"{n}-{folder.name}": str(folder) for n, folder in enumerate(bundles, 1)}
    for label, model in models.items():
        for name in backends:
            bench = "shoalrt", "bench", "--backend", name, "--model", model
            steps.append(benchmark(f"backend-{name}-{label}", 150, *bench))
    if backends:
        steps.append(Step("backend-tests", _backend_tests(backends, notes), 240))
    # Last, since torch.compile can use whatever time is left.
    kernels = benchmark("kernels", math.inf, "benchmarks.kernels")
    steps.append(replace(kernels, kernel_report=output / "kernels.json"))
    stretch = max(1, minutes / MINUTES)
    return [replace(step, limit_s=step.limit_s * stretch) for step in steps], notes


def _backends(architecture: str, notes: list[str]) -> list[str]:
    """Those that can run here. The others are explained in `notes`."""
    if missing := [module for module in RUNTIME_MODULES if not find_spec(module)]:
        notes.append(f"No backend is run, since the runtime lacks {', '.join(missing)}.")
        return []
    obstacles = {name: _obstacle(name, architecture) for name in BACKEND_PACKAGES}
    notes += [f"The {name} backend is not run: {why}" for name, why in obstacles.items() if why]
    return [name for name, why in obstacles.items() if not why]


def _obstacle(backend: str, architecture: str) -> str | None:
    from shoalrt.backends.gpu import Unavailable
    from shoalrt.backends.tensorrt.flavours import RTX, require_rtx_target
    from shoalrt.errors import BackendError

    if not _installed(package := BACKEND_PACKAGES[backend]):
        return f"{package} is not installed."
    if backend == RTX.name:
        try:
            require_rtx_target(f"sm{architecture}")
        except BackendError as error:  # a broken installation is left to fail its steps
            return str(error) if isinstance(error, Unavailable) else None
    return None


def _backend_tests(backends: Sequence[str], notes: list[str]) -> list[str]:
    """A skip is a failure here, so the tests that cannot run are deselected and put in `notes`."""
    unwanted = [] if "tensorrt-rtx" in backends else ["tensorrt-rtx"]
    if not _can_train_and_export():
        unwanted.append("narrow_")
        notes.append(
            "The backends are not tested on the narrow dmsnet and hybrid, which need shoalrt "
            "installed with its export extra."
        )
    if not find_spec("onnx"):
        unwanted.append("built_ahead")
        notes.append("Building an engine ahead is not tested, since onnx is not installed.")
    selection = " and ".join(f"not {word}" for word in unwanted)
    return [*PYTEST, "-m", "gpu", "-k", selection, *_other_gpu_tests()]


def _can_train_and_export() -> bool:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extra = [re.split(r"[^\w.-]", line)[0] for line in project["optional-dependencies"]["export"]]
    commands = metadata.entry_points(group="shoalrt.commands").names
    return {"train", "export"} <= commands and all(map(_installed, extra))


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
    """Each step's outcome: passed, cut short, failed, timed out or not run. Logs go to `output`."""
    deadline = time.monotonic() + seconds
    outcomes = dict.fromkeys((step.name for step in steps), "not run")
    for step in steps:
        start, log = time.monotonic(), output / f"{step.name}.log"
        if start >= deadline:
            break
        if report := step.kernel_report:
            report.unlink(missing_ok=True)
        outcome = _run(step, environment, log, min(step.limit_s, deadline - start))
        if outcome == "timed out" and report and report.exists():
            outcome = "cut short"
            _append_table(report, log)
        outcomes[step.name] = outcome
        print(f"== {step.name}: {outcome} after {time.monotonic() - start:.0f} s", flush=True)
        if step.prints_table or outcome != "passed":
            print(*log.read_text(errors="replace").splitlines()[-30:], sep="\n", flush=True)
        if step.essential and outcome != "passed":
            break
    return outcomes


def _append_table(kernel_report: Path, log: Path) -> None:
    """What the step would have printed at its end."""
    from benchmarks.kernels import table

    with log.open("a") as file:
        print(table(json.loads(kernel_report.read_text())), file=file)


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
    parser.add_argument("--minutes", type=float, default=MINUTES, help="stop after this long")
    parser.add_argument(
        "--model",
        type=Path,
        action="append",
        default=[],
        metavar="BUNDLE",
        help="also time this bundle on each backend; may be repeated",
    )
    options = parser.parse_args()
    bundles = [folder.resolve() for folder in options.model]
    for folder in bundles:
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder. Make a bundle with `shoalrt export`.")
    if missing := [module for module in ("torch", "pytest") if not find_spec(module)]:
        sys.exit(f"This needs {' and '.join(missing)}: pip install {' '.join(missing)}")

    sys.path[:0] = SOURCES  # the tree is not installed, so its imports must wait for this
    import torch

    from benchmarks.gpu_timing import exit_without_gpu, hardware, save

    exit_without_gpu()
    output = options.output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    architecture = "{}{}".format(*torch.cuda.get_device_capability())
    steps, notes = plan(output, architecture, bundles, options.minutes)
    environment = step_environment(architecture)
    outcomes = run_steps(
        steps, environment, output, 60 * options.minutes - (time.monotonic() - start)
    )
    save({"hardware": hardware("cuda"), "steps": outcomes, "notes": notes}, output / "summary.json")
    print(*notes, f"Logs and figures are in {output}.", sep="\n")
    if bad := {name: outcome for name, outcome in outcomes.items() if outcome not in GOOD_OUTCOMES}:
        listed = ", ".join(f"{name} ({outcome})" for name, outcome in bad.items())
        advice = " A larger --minutes gives every step more time." * ("timed out" in bad.values())
        sys.exit(f"Did not pass: {listed}.{advice}")


if __name__ == "__main__":
    main()

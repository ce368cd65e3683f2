"""Times each fused kernel beside eager PyTorch and torch.compile, at the networks' shapes.

python -m benchmarks.kernels --json results/kernels.json
"""

import argparse
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from importlib import import_module
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._dynamo.exc import TorchDynamoException
from torch.nn import functional as F

from benchmarks.gpu_timing import cold_device_time_us, gpu_kernels_or_exit, hardware, save
from shoalrt.kernels import KERNELS, Kernels
from shoalrt_export.ops import FUSED_OPS
from tests.kernels.adapter import DTYPES, device_of, run, run_checked
from tests.kernels.cases import MODEL_CASES, Case


@dataclass
class Timing:
    case: str
    bytes_moved: int  # each input read once and the output written once
    floor_us: float  # to move them as fast as this device copies
    kernel_us: float
    eager_us: float
    compiled_us: float | None = None

    @property
    def gigabytes_per_s(self) -> float:
        return self.bytes_moved / self.kernel_us / 1e3

    @property
    def meets_goal(self) -> bool | None:
        """3x eager and 2x compiled, or within 30% of the floor. None if it cannot be told."""
        if self.kernel_us <= 1.3 * self.floor_us:
            return True
        if self.eager_us < 3 * self.kernel_us:
            return False
        return None if self.compiled_us is None else self.compiled_us >= 2 * self.kernel_us


@contextmanager
def native_definitions() -> Iterator[None]:
    """Undo the definitions' detours for the sake of export, which would flatter the kernels."""
    pooling, agent = (
        import_module(f"shoalrt_export.ops.{name}") for name in ("pooling", "agent_attention")
    )

    def pooled(x: Tensor, *to: int) -> Tensor:
        return F.adaptive_avg_pool2d(x.movedim(-1, 1), to).movedim(1, -1)

    with (
        mock.patch.object(pooling, "_lower_median", lambda x: x.median(-1).values),
        mock.patch.object(agent, "adaptive_average", pooled),
    ):
        yield


class Benchmark:
    def __init__(
        self, kernels: Kernels, dtype: torch.dtype, *, repeats: int = 30, copy_bytes: int = 1 << 29
    ) -> None:
        self.kernels, self.dtype, self.device = kernels, dtype, device_of(kernels)
        self.time_us = partial(cold_device_time_us, device=self.device, repeats=repeats)
        source = torch.rand(copy_bytes // 4, device=self.device)
        target = torch.empty_like(source)
        self.bytes_per_us = 2 * copy_bytes / self.time_us(partial(target.copy_, source))
        self.smallest_launch_us = self.time_us(target[:1].zero_)

    def time_kernel_and_eager(self, case: Case) -> Timing:
        """Raises AssertionError if the kernel's result is wrong."""
        inputs = case.inputs(self.dtype, self.device)
        output = run_checked(self.kernels, case, inputs)
        moved = sum(x.nbytes for x in (output, *inputs.values()))
        kernel = partial(run, self.kernels, case.op_type, inputs.values(), case.attributes)
        eager_us = self._time_pytorch(FUSED_OPS[case.op_type].definition, case)
        return Timing(str(case), moved, moved / self.bytes_per_us, self.time_us(kernel), eager_us)

    def time_compiled(self, case: Case) -> float:
        torch.compiler.reset()  # or it gives up on a function after a few shapes
        definition = FUSED_OPS[case.op_type].definition
        return self._time_pytorch(torch.compile(definition, dynamic=False), case)

    def _time_pytorch(self, function: Any, case: Case) -> float:
        inputs = case.inputs(self.dtype, self.device).values()
        with native_definitions(), torch.no_grad():
            return self.time_us(partial(function, *inputs, **case.attributes))

    def report(self, timings: Sequence[Timing]) -> dict[str, Any]:
        return {
            "hardware": hardware(self.device),
            "dtype": DTYPES[self.dtype],
            "copy_gigabytes_per_s": self.bytes_per_us / 1e3,
            "smallest_launch_us": self.smallest_launch_us,
            "kernels": [
                asdict(t) | {"gigabytes_per_s": t.gigabytes_per_s, "meets_goal": t.meets_goal}
                for t in timings
            ],
        }


def measure(
    benchmark: Benchmark, cases: Sequence[Case], compile_s: float, json_file: Path | None
) -> dict[str, Any]:
    """Compiling is slow, so it comes last, takes the operations in turn, and may be cut short."""
    timings = [benchmark.time_kernel_and_eager(case) for case in cases]
    save(benchmark.report(timings), json_file)
    by_op = [[i for i, case in enumerate(cases) if case.op_type == op] for op in KERNELS]
    deadline = time.monotonic() + compile_s
    for index in chain(*zip_longest(*by_op)):
        if index is None or time.monotonic() >= deadline:
            continue
        try:
            timings[index].compiled_us = benchmark.time_compiled(cases[index])
        except TorchDynamoException as error:  # no Triton, for example
            print(f"torch.compile failed on {cases[index]}: {error}", file=sys.stderr)
        save(benchmark.report(timings), json_file)
    return benchmark.report(timings)


def table(report: dict[str, Any]) -> str:
    columns = ("kernel_us", "eager_us", "compiled_us", "floor_us", "gigabytes_per_s")
    lines = [
        f"{report['hardware']['device']}, {report['dtype']}: copies "
        f"{report['copy_gigabytes_per_s']:.0f} GB/s, smallest launch "
        f"{report['smallest_launch_us']:.1f} us",
        f"{'':<36}{'kernel us':>11}{'eager':>11}{'compiled':>11}{'floor':>11}{'GB/s':>11}  goal",
    ]
    for row in report["kernels"]:
        cells = ("-" if row[name] is None else f"{row[name]:.1f}" for name in columns)
        goal = {True: "met", False: "missed", None: "-"}[row["meets_goal"]]
        lines.append(f"{row['case']:<36}{''.join(f'{cell:>11}' for cell in cells)}  {goal}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--dtype", choices=DTYPES.values(), default="float16")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument(
        "--compile-seconds", type=float, default=600, help="start no compilation after this long"
    )
    options = parser.parse_args()
    benchmark = Benchmark(gpu_kernels_or_exit(), getattr(torch, options.dtype))
    cases = list(chain(*MODEL_CASES.values()))
    print(table(measure(benchmark, cases, options.compile_seconds, options.json)))


if __name__ == "__main__":
    main()

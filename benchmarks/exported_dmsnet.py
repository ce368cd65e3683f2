"""An exported DMSNet beside plain eager PyTorch with the same weights, on the CPU.

shoalrt export --untrained dmsnet -o BUNDLE
python -m benchmarks.exported_dmsnet BUNDLE [--json FILE]
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.plain_dmsnet import plain
from shoalrt.arrays import Image
from shoalrt.backends.agreement import relative_error
from shoalrt.backends.onnx_runtime import open_cpu
from shoalrt.backends.session import Outputs
from shoalrt.benchmark import machine, time_calls
from shoalrt.bundle import Bundle
from shoalrt.demo import demo_picture
from shoalrt.files import write_json
from shoalrt_export.checkpoint import Checkpoint

SECONDS = 10


Run = Callable[[Image], Outputs]


def eager(load: Callable[[], Checkpoint]) -> Run:
    checkpoint = load()
    if checkpoint.network.architecture == "dmsnet":
        checkpoint.network = plain(checkpoint.network)
    return checkpoint.predict


def measure(load: Callable[[], Run], width: int, height: int) -> tuple[float, Outputs]:
    run, picture = load(), demo_picture(width, height)
    return time_calls(partial(run, picture), SECONDS)["median_ms"], run(picture)


def in_new_process(load: Callable[[], Run], width: int, height: int) -> tuple[float, Outputs]:
    """Eager PyTorch's speed depends on what the heap held before."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        return pool.submit(measure, load, width, height).result()


def compare(bundle: Bundle) -> dict[str, float]:
    size = bundle.manifest.width, bundle.manifest.height
    eager_ms, expected = in_new_process(
        partial(eager, partial(Checkpoint.load, bundle.folder)), *size
    )
    exported_ms, found = in_new_process(partial(open_cpu, bundle), *size)
    return {
        "eager_ms": eager_ms,
        "exported_ms": exported_ms,
        "speed_up": eager_ms / exported_ms,
        "relative_error": relative_error(found, expected),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    figures = compare(Bundle.open(arguments.bundle))
    print(
        "Eager {eager_ms:.0f} ms, exported {exported_ms:.0f} ms: {speed_up:.2f} times as fast, "
        "with a relative error of {relative_error:.0e}".format(**figures)
    )
    if arguments.json:
        write_json(arguments.json, {"hardware": machine(), **figures})


if __name__ == "__main__":
    main()

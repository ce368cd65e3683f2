"""An exported DMSNet beside plain eager PyTorch with the same weights, on the CPU.

shoalrt export --untrained dmsnet -o BUNDLE
python -m benchmarks.exported_dmsnet BUNDLE [--json FILE]
"""

import argparse
import statistics
import time
from pathlib import Path

import torch

from benchmarks.plain_dmsnet import plain
from shoalrt.backends.agreement import relative_error
from shoalrt.backends.onnx_runtime import open_cpu
from shoalrt.benchmark import machine
from shoalrt.bundle import Bundle
from shoalrt.demo import demo_picture
from shoalrt.files import write_json
from shoalrt_export.checkpoint import Checkpoint

WARM_UP, RUNS = 2, 7


@torch.inference_mode()
def compare(bundle: Bundle) -> dict[str, float]:
    """The two take turns, so that a change in the machine's speed affects both."""
    picture = demo_picture(bundle.manifest.width, bundle.manifest.height)
    eager, session = plain(Checkpoint.load(bundle.folder).network).eval(), open_cpu(bundle)
    eager_s, exported_s = [], []
    for _ in range(WARM_UP + RUNS):
        start = time.perf_counter()
        expected = eager(torch.from_numpy(picture)[None])
        middle = time.perf_counter()
        found = session(picture)
        exported_s.append(time.perf_counter() - middle)
        eager_s.append(middle - start)
    eager_ms, exported_ms = (1000 * statistics.median(s[WARM_UP:]) for s in (eager_s, exported_s))
    return {
        "eager_ms": eager_ms,
        "exported_ms": exported_ms,
        "speed_up": eager_ms / exported_ms,
        "relative_error": relative_error(found, {k: v.numpy() for k, v in expected.items()}),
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

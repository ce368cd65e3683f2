"""Times whole networks at batch 1 in plain PyTorch, and in PyTorch with the fused kernels.

python -m benchmarks.fused_models --json results/models.json

Weights are random, the image is already on the device, and the result stays there.
"""

import argparse
import copy
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from benchmarks.gpu_timing import gpu_kernels_or_exit, hardware, latency_us, save
from benchmarks.plain_dmsnet import plain
from shoalrt.backends.agreement import relative_error
from shoalrt.kernels import Kernels
from shoalrt_export.networks import ARCHITECTURES, Network, build
from tests.kernels.adapter import DTYPES, device_of, fused_kernels

AGREEMENT = 1e-3
"""The largest relative error of fused against plain FP32."""


def measure(kernels: Kernels, network: Network, repeats: int = 30) -> dict[str, Any]:
    """Milliseconds for each way to run the network. "plain float32" is how the paper timed it."""
    device, config = device_of(kernels), network.config
    image = torch.randint(256, (1, config.height, config.width, 3), device=device).byte()
    network = copy.deepcopy(network).to(device)
    # With their initial statistics the batch norms let the signal die out, and any two runs agree.
    update_bn([image], network)
    times: dict[str, float] = {}

    def time(name: str, call: Callable[[], object]) -> None:
        times[name] = latency_us(call, device, repeats) / 1e3

    errors = {}
    for dtype, name in DTYPES.items():
        ours = copy.deepcopy(network).to(dtype).eval()
        baseline = plain(ours) if network.architecture == "dmsnet" else ours
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            expected = baseline(image)
            with fused_kernels(kernels):
                errors[name] = _relative_error(ours(image), expected)
        with torch.no_grad():
            time(f"plain {name}", partial(baseline, image))
        with fused_kernels(kernels):
            time(f"fused {name}", partial(ours, image))
            if kernels.runs_on_gpu:
                time(f"fused {name}, CUDA graph", _captured(ours, image).replay)
    return {
        "network": network.architecture,
        "width": config.width,
        "height": config.height,
        "milliseconds": times,
        "relative_error": errors,
        "agrees": errors["float32"] is not None and errors["float32"] < AGREEMENT,
    }


def _captured(network: nn.Module, image: Tensor) -> torch.cuda.CUDAGraph:
    """The network's launches, recorded so that they replay without Python."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):  # cuBLAS and cuDNN set themselves up once for each stream
        network(image)
    with torch.cuda.graph(graph, stream=stream):
        network(image)
    return graph


def _relative_error(outputs: dict[str, Tensor], expected: dict[str, Tensor]) -> float | None:
    """Of the worst output, or None if one is not finite."""
    arrays = ({k: x.float().numpy(force=True) for k, x in d.items()} for d in (outputs, expected))
    return error if (error := relative_error(*arrays)) < float("inf") else None


def table(result: dict[str, Any]) -> str:
    lines = [
        "{network} at {width}x{height}, fused against plain: {relative_error}".format(**result),
        *(
            f"  {name:<28}{ms:>9.2f} ms{1e3 / ms:>9.1f} FPS"
            for name, ms in result["milliseconds"].items()
        ),
    ]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    kernels = gpu_kernels_or_exit()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    machine, results = hardware(device_of(kernels)), []
    print(machine["device"])
    for architecture in ARCHITECTURES:
        if architecture in ("edge", "precise") and not find_spec("timm"):
            print(f"{architecture} is not timed, since timm is not installed.")
            continue
        results.append(measure(kernels, build(architecture)))
        print(table(results[-1]))
        save({"hardware": machine, "networks": results}, options.json)
    if wrong := [result["network"] for result in results if not result["agrees"]]:
        sys.exit(f"The fused kernels change the FP32 result of {' and '.join(wrong)}.")


if __name__ == "__main__":
    main()

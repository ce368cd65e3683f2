"""Prints the size of every network, and of DMSNet's ablations beside the paper's tables 7 and 8.

python -m benchmarks.model_sizes
"""

from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.plain_dmsnet import plain
from shoalrt_export.networks import ARCHITECTURES, build


class Size(NamedTuple):
    million_parameters: float
    billion_multiply_adds: float


BARE = {"pcsa": False, "acaf": False}
ABLATIONS: dict[str, tuple[dict[str, Any], Size]] = {
    "7a": (BARE | {"cdglu": False}, Size(32.17, 62.31)),
    "7b, 8a": (BARE, Size(32.72, 64.0)),
    "7c": ({"acaf": False}, Size(33.12, 68.0)),
    "7d": ({}, Size(35.51, 71.03)),
    "8b": (BARE | {"cdglu_attention": "se"}, Size(32.72, 75.39)),
    "8c": (BARE | {"cdglu_attention": "cbam"}, Size(32.73, 77.30)),
    "8d": (BARE | {"cdglu_attention": "simam"}, Size(32.75, 64.0)),
}
"""The settings of each row of the paper's tables, and the size that it reports."""


def size(architecture: str, **settings: Any) -> Size:
    """Counts the convolutions and matrix products of one image, without computing them."""
    with torch.device("meta"):
        network = build(architecture, **settings).eval().requires_grad_(False)
        image = torch.empty(1, network.config.height, network.config.width, 3, dtype=torch.uint8)
    with FlopCounterMode(display=False) as counter:
        # In our form of attention, the counter would see the padding and miss the windows.
        (plain(network) if architecture == "dmsnet" else network)(image)
    parameters = sum(weight.numel() for weight in network.parameters())
    return Size(parameters / 1e6, counter.get_total_flops() / 2e9)


def main() -> None:
    print("| Network | Parameters (M) | Multiply-adds (G) |\n|---|---|---|")
    for architecture in ARCHITECTURES:
        parameters, multiply_adds = size(architecture)
        print(f"| `{architecture}` | {parameters:.2f} | {multiply_adds:.2f} |")
    print("\n| Row | Settings | Parameters (M) | Paper | Multiply-adds (G) | Paper |")
    print("|---" * 6 + "|")
    for row, (settings, paper) in ABLATIONS.items():
        named = " ".join(f"`{key}={value}`" for key, value in settings.items()) or "the defaults"
        pairs = zip(size("dmsnet", **settings), paper, strict=True)
        print(f"| {row} | {named} |", *(f"{ours:.2f} | {theirs:.2f} |" for ours, theirs in pairs))


if __name__ == "__main__":
    main()

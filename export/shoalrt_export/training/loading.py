"""Brings batches to the device. For a GPU, every other core makes them."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence

import cv2
import torch

from shoalrt.hardware import usable_cores
from shoalrt_export.data.sample import Sample
from shoalrt_export.networks import NetworkConfig
from shoalrt_export.training.batches import Batch, Batches, Span
from shoalrt_export.training.recipe import Recipe

MAX_LOADERS = 16
"""Each holds two batches, and its own decoded pictures."""


def loaded(
    samples: Sequence[Sample],
    config: NetworkConfig,
    recipe: Recipe,
    spans: Iterable[Span],
    device: torch.device,
) -> Iterator[Batch]:
    on_gpu = device.type == "cuda"
    loaders = min(usable_cores() - 1, MAX_LOADERS) if on_gpu else 0
    loader = torch.utils.data.DataLoader(
        Batches(samples, config, recipe, max(loaders, 1)),
        None,
        sampler=spans,
        num_workers=loaders,
        pin_memory=on_gpu,
        worker_init_fn=_make_way,
    )
    if loaders:
        cv2.setNumThreads(0)  # a forked loader would inherit the pool without its threads
    return (batch.to(device) for batch in loader)


def _make_way(_: int) -> None:
    """The GPU waits whenever the process that drives it does."""
    cv2.setNumThreads(0)
    if sys.platform != "win32":
        os.nice(10)

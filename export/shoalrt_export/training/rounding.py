"""Readies MobileNet for 8 bits while it trains.

All the channels of a map share one 8-bit grid. As published, a few hard-swish ones are fifty
times as large as the rest, which then have almost no levels; and unlike ReLU's, they cannot
be rescaled afterwards.
"""

from typing import Any

import torch
from torch import Tensor, nn

from shoalrt_export.networks import Network

STEP = 1 / 16
EXPANDED_PEAK, FILTERED_PEAK = 9, 16
SHRINK, SHRINK_EVERY = 0.985, 4
ROUND_FROM = 0.63
"""Rounding slows a step by a sixth, so it waits until this share of the run is done."""


class Rounding:
    """Shrinks each channel that passes a peak, and rounds what depth-wise layers will amplify."""

    def __init__(self, network: Network) -> None:
        self._steps, self._rounds = 0, False
        self._too_large: list[tuple[nn.BatchNorm2d, Tensor]] = []
        for block in network.modules():
            if isinstance(getattr(getattr(block, "bn2", None), "act", None), nn.Hardswish):
                self._attach(block)
        for stage in network.early_layers()[-1:]:
            for block in stage.children():
                block.register_forward_hook(lambda _, given, x: self._round_at_times(x))

    def _attach(self, block: Any) -> None:
        """`block` is one of timm's inverted residuals."""
        block.bn1.act.register_forward_pre_hook(lambda _, given: self._round(given[0]))
        block.bn1.register_forward_hook(lambda _, given, x: self._round(x))
        for norm, peak in ((block.bn1, EXPANDED_PEAK), (block.bn2, FILTERED_PEAK)):
            norm.register_forward_hook(lambda norm, _, x, peak=peak: self._watch(norm, x, peak))

    def _watch(self, norm: nn.BatchNorm2d, x: Tensor, peak: float) -> None:
        if self._steps % SHRINK_EVERY == 0:
            self._too_large.append((norm, x.detach().amax((0, 2, 3)) > peak))

    def begin(self, progress: float, steps_done: int) -> None:
        self._steps, self._rounds = steps_done, progress >= ROUND_FROM

    @torch.no_grad()
    def shrink(self, rate_factor: float) -> None:
        """After the optimiser's step. The shrinking slows with its rate, so that it can keep up."""
        for norm, channels in self._too_large:
            for weight in (norm.weight, norm.bias):
                weight.mul_(torch.where(channels, SHRINK**rate_factor, 1))
        self._too_large.clear()

    def _round_at_times(self, x: Tensor) -> None:
        """The first maps' faint detail suffers most. Counts must agree with and without that."""
        if self._steps % 2:
            step = (x.data.amax() - x.data.amin()) / 255 + 1e-9
            x.data.div_(step).round_().mul_(step)

    def _round(self, x: Tensor) -> None:
        """In place and unseen by autograd, so that gradients pass straight through."""
        if self._rounds:
            x.data.mul_(1 / STEP).round_().mul_(STEP)

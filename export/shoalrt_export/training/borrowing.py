"""Blends what each example's channel gates know of the whole picture with another example's.

Sets differ in whether faint fish are labelled. A network learns to tell the sets apart by its
pooled statistics, and then its count on new footage leaps as it takes a frame for one or another.
"""

import numpy as np
from torch import Tensor, nn

from shoalrt_export.networks.layers import SqueezeExcite
from shoalrt_export.networks.pcsa import GemsChannelAttention


class Borrowing:
    def __init__(self, network: nn.Module, most: float, seed: int) -> None:
        """Each example borrows a share from 0 to `most`, the same in every layer."""
        self._most, self._seed = most, seed
        self.steps = 0
        """Which, with the seed, decides the shares."""
        for layer in network.modules():
            if most and (reader := _reader_of_pooled(layer)):
                reader.register_forward_pre_hook(lambda _, given: self._blend(given[0]))

    def _blend(self, pooled: Tensor) -> Tensor:
        draws = np.random.default_rng([self._seed, 4, self.steps]).random(len(pooled))
        shares = pooled.new_tensor(self._most * draws).view(-1, *[1] * (pooled.ndim - 1))
        return pooled.lerp(pooled.roll(1, 0), shares)


def _reader_of_pooled(layer: nn.Module) -> nn.Module | None:
    if isinstance(layer, GemsChannelAttention):
        return layer.mlp
    if isinstance(layer, SqueezeExcite):
        return layer.gate
    return getattr(layer, "conv_reduce", None)  # timm's squeeze-and-excitation

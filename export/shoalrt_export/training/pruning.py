"""Narrows `edge`'s backbone to the channels that matter most on a data set.

The layers that read a dropped channel are refitted, by least squares, to infer it from the rest.
A dropped gate is replaced by its mean.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from shoalrt.errors import InputError
from shoalrt_export.data.sample import Sample
from shoalrt_export.data.splits import evenly
from shoalrt_export.networks import NetworkConfig
from shoalrt_export.networks.edge import Edge, EdgeConfig, keep_channels
from shoalrt_export.networks.norms import scale_and_shift
from shoalrt_export.training.patches import fit_patches

PICTURES, PLACES = 300, 120
"""How many pictures are studied, and how many places in each."""
RIDGE, POOLED_RIDGE = 1e-3, 0.1
"""Shares of the mean variance. A pooled map gives one sample for a picture, so it needs more."""


class Spread(NamedTuple):
    """Of the channels that enter a layer."""

    mean: Tensor
    covariance: Tensor

    @classmethod
    def of(cls, rows: Sequence[Tensor], ridge: float) -> "Spread":
        values = torch.cat([*rows]).double()
        covariance = values.T.cov(correction=0)
        floor = ridge * covariance.diag().mean() + 1e-9
        return cls(values.mean(0), covariance + floor * torch.eye(len(covariance)))


@torch.no_grad()
def prune(network: Edge, narrow: NetworkConfig, samples: Sequence[Sample]) -> None:
    config = network.config
    assert isinstance(config, EdgeConfig) and isinstance(narrow, EdgeConfig)
    if any(wanted > had for wanted, had in zip(narrow.expanded, config.expanded, strict=True)):
        widths = ",".join(map(str, config.expanded))
        raise InputError(f"expanded can only narrow a model, and this one has {widths}.")
    if narrow.gates > config.gates:
        raise InputError(f"gates can only be dropped, and this model has {config.gates}.")
    if config.patches and not narrow.patches:
        raise InputError(
            "patches cannot be turned off, as this model has lost the layers it needs."
        )
    if narrow.gates < config.gates:
        _drop_gates(network, narrow.gates, samples)
    if narrow.expanded != config.expanded:
        _drop_channels(network, narrow.expanded, samples)
    if narrow.patches and not config.patches:
        fit_patches(network, samples)
    network.config = narrow


def _drop_gates(network: Edge, count: int, samples: Sequence[Sample]) -> None:
    dropped = network.encoder.early_gated_blocks(count)
    seen = _inputs(network, [block.se.gate for block in dropped], samples)
    for block in dropped:
        mean = block.se.gate(torch.cat(seen[block.se.gate])).mean(0)
        block.conv_pwl.weight *= mean[:, None, None]
        block.se = nn.Identity()


def _drop_channels(network: Edge, counts: Sequence[int], samples: Sequence[Sample]) -> None:
    blocks = network.encoder.expanding_blocks()
    readers = [x for b in blocks for x in (b.conv_pwl, getattr(b.se, "conv_reduce", None)) if x]
    seen = _inputs(network, readers, samples)
    for block, count in zip(blocks, counts, strict=True):
        spread = Spread.of(seen[block.conv_pwl], RIDGE)
        gain, _ = scale_and_shift(block.bn3)
        kept = _most_needed(gain[:, None] * block.conv_pwl.weight.flatten(1), spread, count)
        block.bn3.running_mean -= _refit(block.conv_pwl, spread, kept)
        if squeeze := getattr(block.se, "conv_reduce", None):
            squeeze.bias += _refit(squeeze, Spread.of(seen[squeeze], POOLED_RIDGE), kept)
        keep_channels(block, kept)


def _inputs(
    network: Edge, readers: Sequence[nn.Module], samples: Sequence[Sample]
) -> dict[nn.Module, list[Tensor]]:
    """[places, channels] from each picture, for each of these layers of the backbone."""
    seen: dict[nn.Module, list[Tensor]] = defaultdict(list)
    generator = torch.Generator().manual_seed(0)

    def note(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        rows = given[0][0].flatten(1).T
        seen[layer].append(rows[torch.randperm(len(rows), generator=generator)[:PLACES]])

    hooks = [layer.register_forward_pre_hook(note) for layer in readers]
    for sample in evenly(samples, PICTURES):
        picture = sample.load().resized(network.config.width, network.config.height).image
        network.encoder.eval()(network.normalise(torch.from_numpy(picture)[None]))
    for hook in hooks:
        hook.remove()
    return seen


def _most_needed(weight: Tensor, spread: Spread, count: int) -> Tensor:
    """Drops the channel whose loss the others can best make up, until `count` are left."""
    weight, inverse = weight.double(), spread.covariance.inverse()
    kept = torch.ones(len(inverse), dtype=torch.bool)
    for _ in range(len(kept) - count):
        least = torch.where(kept, weight.square().sum(0) / inverse.diag(), torch.inf).argmin()
        row = inverse[least] / inverse[least, least]
        weight, inverse = (x - x[:, least].outer(row) for x in (weight, inverse))
        kept[least] = False
    return kept.nonzero()[:, 0]


def _refit(conv: nn.Conv2d, spread: Spread, kept: Tensor) -> Tensor:
    """Rewrites the kept channels' weights. Returns what is then missing from the output's mean."""
    weight, covariance = conv.weight.flatten(1).double(), spread.covariance
    fitted = torch.linalg.solve(covariance[kept][:, kept], covariance[kept] @ weight.T).T
    conv.weight[:, kept, 0, 0] = fitted.float()
    return (weight @ spread.mean - fitted @ spread.mean[kept]).float()

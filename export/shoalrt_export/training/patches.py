"""Swaps `edge`'s half-size layers for one convolution of patches, fitted to give what they gave."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import parametrize

from shoalrt_export.data.augment import field
from shoalrt_export.data.sample import Sample
from shoalrt_export.data.splits import evenly
from shoalrt_export.networks.edge import PATCH, Edge

PICTURES, CROPS_EACH, CROP_PX = 600, 8, 96
STEPS, BATCH, RATE = 8000, 8, 1e-2
NORMS_LEARN = 0.7
"""The share of the steps after which batch norm keeps its statistics."""
NOISE = 2 * 6 / 255
"""Twice what 8 bits will add to the new maps, so that these learn to use their whole range."""


class _Whitened(nn.Module):
    """Scales a kernel against the patches' spread, so that it learns detail as fast as colour."""

    def __init__(self, pictures: Tensor) -> None:
        super().__init__()
        patches = F.unfold(pictures, PATCH, stride=2 * PATCH).mT.flatten(0, 1)
        variances, axes = torch.linalg.eigh(patches.T.cov())
        self._matrix = axes * (variances + 1e-3).rsqrt() @ axes.T

    def forward(self, kernel: Tensor) -> Tensor:
        return (kernel.flatten(1) @ self._matrix).view(kernel.shape)


@torch.no_grad()
def fit_patches(network: Edge, samples: Sequence[Sample]) -> None:
    crops, old = _crops(network, samples), nn.Sequential(*network.early_layers()).eval()
    wanted = torch.cat([old(network.normalise(part)) for part in crops.split(BATCH)])
    spread = wanted.std((0, 2, 3), keepdim=True) + 1e-6

    network.read_patches()
    first = network.encoder.expanding_blocks()[0]
    for layer in (first.bn1, first.conv_dw, first.bn2, first.conv_pwl):
        layer.reset_parameters()
    first.conv_dw.weight.mul_(0.3)[..., 1, 1] += 0.5  # near to passing its input on
    whitened = _Whitened(network.normalise(crops[::CROPS_EACH]))
    parametrize.register_parametrization(first.conv_pw, "weight", whitened)
    noisy = [
        norm.act.register_forward_hook(lambda act, _, x: x + NOISE * (torch.rand_like(x) - 0.5))
        for norm in (first.bn1, first.bn2)
    ]

    new = nn.Sequential(*network.early_layers())
    optimiser = torch.optim.Adam(new.parameters(), betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, RATE, STEPS, pct_start=0.05, cycle_momentum=False
    )
    for step in range(STEPS):
        rows = torch.randint(len(crops), (BATCH,))
        with torch.enable_grad():
            found = new.train(step < NORMS_LEARN * STEPS)(network.normalise(crops[rows]))
            # Each crop's root, so that faint ones count beside those with hard edges.
            loss = (((found - wanted[rows]) / spread).square().mean((1, 2, 3)) + 1e-4).sqrt().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
    parametrize.remove_parametrizations(first.conv_pw, "weight")
    for hook in noisy:
        hook.remove()


def _crops(network: Edge, samples: Sequence[Sample]) -> Tensor:
    rng, config, crops = np.random.default_rng(0), network.config, []
    for sample in evenly(samples, PICTURES):
        example = sample.load().resized(config.width, config.height)
        crops += [field(example, (CROP_PX, CROP_PX), rng).image for _ in range(CROPS_EACH)]
    return torch.from_numpy(np.array(crops))

"""The loss of a batch. Each head learns only from the examples that have its kind of label."""

import torch
from torch import Tensor
from torch.nn import functional as F

from shoalrt_export.networks.base import Outputs
from shoalrt_export.training.batches import Batch
from shoalrt_export.training.recipe import Recipe

POISSON_WEIGHT = 0.2
"""Brings the density loss to about the size of the mask loss."""
COUNT_WEIGHT = 0.5


def batch_loss(outputs: Outputs, batch: Batch, recipe: Recipe) -> Tensor:
    losses = []
    if "mask" in outputs:
        losses.append(mask_loss(outputs["mask"], batch.mask, dice=recipe.dice))
    if "density" in outputs:
        measure = poisson_loss if recipe.density_loss == "poisson" else squared_loss
        each = measure(outputs["density"].flatten(1), batch.density.flatten(1))
        losses.append((each * batch.counted).sum() / batch.counted.sum().clamp_min(1))
    return torch.stack(losses).sum()


def mask_loss(scores: Tensor, mask: Tensor, *, dice: bool) -> Tensor:
    """Cross-entropy over the labelled pixels, each scored by the cell that it lies in."""
    log_shares = F.pad(scores, (0, 0, 0, 0, 1, 0)).log_softmax(1)  # the background's logit is 0
    ids = torch.arange(log_shares.shape[1], device=mask.device, dtype=mask.dtype)
    truth = F.avg_pool2d(
        (mask[:, None] == ids[:, None, None]).float(), mask.shape[2] // scores.shape[3]
    )
    loss = -(truth * log_shares).sum() / truth.sum().clamp_min(1)
    if dice:
        found = log_shares[:, 1:].exp() * truth.sum(1, keepdim=True)
        overlap, total = (
            (found * truth[:, 1:]).sum((0, 2, 3)),
            (found + truth[:, 1:]).sum((0, 2, 3)),
        )
        loss = loss + 1 - ((2 * overlap + 1) / (total + 1)).mean()
    return loss


def squared_loss(density: Tensor, truth: Tensor) -> Tensor:
    """Summed over the map. A mean trains the same under Adam, until it sinks below epsilon."""
    return (density - truth).square().sum(1)


def poisson_loss(density: Tensor, truth: Tensor) -> Tensor:
    """Poisson deviance plus the count's error. Unlike a squared error, it punishes a faint haze."""
    deviance = (density - truth + truth * ((truth + 1e-8) / (density + 1e-8)).log()).sum(1)
    miscount = (density - truth).sum(1).abs()
    return POISSON_WEIGHT * (deviance + COUNT_WEIGHT * miscount) / (1 + truth.sum(1)).sqrt()

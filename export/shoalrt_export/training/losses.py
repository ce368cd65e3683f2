"""The loss of a batch. Each output is judged only on the examples that have its kind of label."""

import torch
from torch import Tensor
from torch.nn import functional as F

from shoalrt_export.networks.base import Outputs, with_background
from shoalrt_export.training.batches import Batch
from shoalrt_export.training.recipe import Recipe

POISSON_WEIGHT = 0.2
"""Brings the density loss to about the size of the mask loss."""
COUNT_WEIGHT = 0.5
EMPTY_WEIGHT = 2.0
"""Where nothing is clearly a fish, doubtful things should add up to none."""
TEACHER_SHARE = 0.4


def batch_loss(outputs: Outputs, batch: Batch, recipe: Recipe) -> Tensor:
    """With a lesson, each target lies between the labels and the teacher, or is the teacher's."""
    losses, lesson = [], batch.lesson
    if (scores := outputs.get("mask")) is not None:
        truth = class_shares(batch.mask, scores)
        if lesson and lesson.mask is not None:
            labels = truth[lesson.rows]
            kept = (1 - TEACHER_SHARE * lesson.mask.sum(1, keepdim=True)) * labels
            truth[lesson.rows] = kept + (1 - kept.sum(1, keepdim=True)) * lesson.mask
        losses.append(mask_loss(scores, truth, dice=recipe.dice))
    if (density := outputs.get("density")) is not None:
        truth, counted = batch.density.clone(), batch.counted.clone()
        if lesson and lesson.density is not None:
            labels, known = truth[lesson.rows], counted[lesson.rows, None, None, None]
            # The teacher says where the fish are, and the labels how many.
            counts = [(x + 1e-8).sum((2, 3), keepdim=True) for x in (labels, lesson.density)]
            placed = (lesson.density + 1e-8) * counts[0] / counts[1]
            truth[lesson.rows] = torch.where(
                known, labels.lerp(placed, TEACHER_SHARE), lesson.density
            )
            counted[lesson.rows] = True
        measure = poisson_loss if recipe.density_loss == "poisson" else squared_loss
        each = measure(density.flatten(1), truth.flatten(1))
        losses.append((each * counted).sum() / counted.sum().clamp_min(1))
    return torch.stack(losses).sum()


def class_shares(mask: Tensor, scores: Tensor) -> Tensor:
    """[B, classes, h, w]: how much of each of the scores' cells is labelled as each class."""
    ids = torch.arange(scores.shape[1] + 1, device=mask.device, dtype=mask.dtype)
    is_class = (mask[:, None] == ids[:, None, None]).float()
    return F.avg_pool2d(is_class, mask.shape[2] // scores.shape[3])


def mask_loss(scores: Tensor, truth: Tensor, *, dice: bool) -> Tensor:
    """Cross-entropy over the labelled pixels, each scored by the cell that it lies in."""
    log_shares = with_background(scores).log_softmax(1)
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
    # Crowds weigh less by the predicted count. By the true one, doubt would be settled downwards.
    crowd = torch.maximum(density.detach().sum(1), truth.sum(1) / 4)
    weight = torch.where(truth.sum(1) < 0.1, EMPTY_WEIGHT, (1 + crowd).rsqrt())
    return POISSON_WEIGHT * weight * (deviance + COUNT_WEIGHT * miscount)

"""A loss that draws a student's inner maps towards a teacher's."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

MEMORY = 0.98
"""How much of the earlier batches' statistics each step keeps."""
RIDGE = 1e-3


class Hints:
    """The share of the teacher's variance that no linear map of the student's features explains.

    The map is a running least-squares fit, so there are no extra weights to train or to store.
    """

    def __init__(self) -> None:
        self._products: Tensor | None = None

    def loss(self, student: Sequence[Tensor], teacher: Tensor) -> Tensor:
        """All are [N, channels, h, w], at any scale. Cells where `teacher` is 0 are left out."""
        known = teacher.any(1)
        maps = [F.interpolate(x.float(), teacher.shape[2:], mode="bilinear") for x in student]
        given = F.pad(torch.cat(maps, 1).movedim(1, -1)[known], (0, 1), value=1)
        wanted = teacher.movedim(1, -1)[known]
        with torch.no_grad():
            products = given.T @ torch.cat([given, wanted], 1) / len(given)
            if self._products is not None:
                products = products.lerp(self._products, MEMORY)
            self._products = products
            gram, cross = products.split([given.shape[1], wanted.shape[1]], 1)
            fit = torch.linalg.solve(gram + torch.diag(RIDGE * (gram.diag() + 1e-3)), cross)
        return F.mse_loss(given @ fit, wanted) / (wanted - cross[-1]).square().mean().add(1e-6)

"""Trains several times on each batch, since making, encoding or teaching one can take longer."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from shoalrt_export.training.batches import CACHE_BYTES, Batch, Lesson

GPU_SHARE = 0.25
"""Of a GPU's memory, for the remembered batches."""


def echoed(batches: Iterable[Batch], echoes: int, seed: int) -> Iterator[Batch]:
    """Each batch, then `echoes` recent ones, of which half are mirrored."""
    rng, recent = np.random.default_rng([seed, 3]), deque[Batch]()
    for batch in batches:
        if recent and recent[0].image.shape != batch.image.shape:
            recent.clear()
        if recent and len(recent) >= _capacity(batch):
            recent.popleft()
        recent.append(batch)
        yield batch
        for _ in range(min(echoes, len(recent) // 8)):  # or the first few are learnt by heart
            again = recent[rng.integers(len(recent))]
            if again.encoded is None:
                again = again._replace(image=_tinted(again.image, rng))
            yield _mirrored(again) if rng.random() < 0.5 else again


def _capacity(batch: Batch) -> float:
    size = sum(part.nbytes for part in (*batch, *(batch.lesson or ())) if isinstance(part, Tensor))
    if batch.image.is_cuda:
        return GPU_SHARE * torch.cuda.get_device_properties(batch.image.device).total_memory / size
    return CACHE_BYTES / size


def _tinted(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Each picture with another cast, and with more or less contrast about its mean colour."""
    gains, contrast = (
        torch.from_numpy(rng.lognormal(0, spread, (len(image), 1, 1, n))).float().to(image.device)
        for spread, n in ((0.08, 3), (0.15, 1))
    )
    mean = image[:, ::8, ::8].float().mean((1, 2), keepdim=True)
    return torch.addcmul(mean * (gains - contrast) + 0.5, image, contrast).clamp_(0, 255).byte()


def _mirrored(batch: Batch) -> Batch:
    """Mirrored encodings and lessons stand in for those of the mirrored picture."""

    def flipped(maps: Tensor | None) -> Tensor | None:
        return None if maps is None else maps.flip(3)

    return batch._replace(
        image=batch.image.flip(2),
        mask=batch.mask.flip(2),
        density=batch.density.flip(3),
        placed=batch.placed * batch.placed.new_tensor([-1, 1, 1]),
        encoded=flipped(batch.encoded),
        lesson=batch.lesson and Lesson(batch.lesson.rows, *map(flipped, batch.lesson[1:])),
    )

"""Trains a decoder several times on each batch that its slow, frozen encoder has seen."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from torch import Tensor

from shoalrt_export.training.batches import CACHE_BYTES, Batch


def echoed(
    batches: Iterable[Batch], encode: Callable[[Tensor], Tensor], echoes: int, seed: int
) -> Iterator[Batch]:
    """Each batch with its encoding, then `echoes` recent ones, of which half are mirrored."""
    rng, recent = np.random.default_rng([seed, 3]), deque[Batch]()
    for batch in batches:
        if recent and recent[0].image.shape != batch.image.shape:
            recent.clear()
        encoded = encode(batch.image).cpu()
        if len(recent) * (encoded.nbytes + 2 * batch.image.nbytes) > CACHE_BYTES:
            recent.popleft()
        # A loader process's tensors each hold a file descriptor, so they are copied.
        recent.append(batch.to("cpu", copy=True)._replace(encoded=encoded))
        yield recent[-1]
        for _ in range(min(echoes, len(recent) // 8)):  # or the first few are learnt by heart
            again = recent[rng.integers(len(recent))]
            yield _mirrored(again) if rng.random() < 0.5 else again


def _mirrored(batch: Batch) -> Batch:
    """A mirrored encoding stands in for the encoding of the mirrored picture."""
    assert batch.encoded is not None
    return batch._replace(
        image=batch.image.flip(2),
        mask=batch.mask.flip(2),
        density=batch.density.flip(3),
        placed=batch.placed * batch.placed.new_tensor([-1, 1, 1]),
        encoded=batch.encoded.flip(3),
    )

"""Keeping the most varied few of any number of frames, in constant memory."""

from typing import Generic, TypeVar

import cv2
import numpy as np

from shoalrt.arrays import Floats
from shoalrt.resize import resize
from shoalrt.result import Result

Item = TypeVar("Item")

THUMBNAIL = (16, 9)


def appearance(result: Result) -> Floats:
    """A vector that differs with the scene, where the fish are and how many."""
    assert result.scores is not None and result.count is not None
    thumbnail = resize(result.frame.image, 8 * THUMBNAIL[0], 8 * THUMBNAIL[1])
    maps = [thumbnail.astype(np.float32) / 128, (result.scores.max(0) > 0).astype(np.float32)]
    parts = [cv2.resize(m, THUMBNAIL, interpolation=cv2.INTER_AREA).ravel() for m in maps]
    return np.concatenate([*parts, [np.log1p(result.count)]])


class MostVaried(Generic[Item]):
    """When it is over its size, it drops the more typical of the two items that are most alike."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._vectors: list[Floats] = []
        self._distances = np.empty((0, 0))
        self.items: list[Item] = []
        """In the order in which they were offered."""

    def offer(self, item: Item, vector: Floats) -> None:
        self.items.append(item)
        self._vectors.append(vector)
        distances = np.pad(self._distances, (0, 1))
        distances[-1] = distances[:, -1] = np.linalg.norm(np.array(self._vectors) - vector, axis=1)
        distances[-1, -1] = np.inf
        if len(self.items) > self._size:
            pair = np.unravel_index(distances.argmin(), distances.shape)
            dropped = int(min(pair, key=lambda index: np.partition(distances[index], 1)[1]))
            del self.items[dropped], self._vectors[dropped]
            distances = np.delete(np.delete(distances, dropped, 0), dropped, 1)
        self._distances = distances

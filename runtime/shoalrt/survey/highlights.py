"""The two pictures of a report: the fullest frame, and the mean density."""

from dataclasses import replace

from shoalrt.arrays import Floats, Image
from shoalrt.overlay import annotated
from shoalrt.result import Result
from shoalrt.survey.rows import Row


class Highlights:
    def __init__(self) -> None:
        self.fullest: Result | None = None
        """The frame of MaxN, or with no counter the one with the most cover."""
        self._most = -1.0
        self._density: Floats | None = None
        self._frames = 0

    def add(self, result: Result, row: Row) -> None:
        if result.status != "ok":
            return
        if (value := row["fish_fraction" if result.count is None else "count"]) > self._most:
            self.fullest, self._most = result, value
        if result.density is not None:
            total = 0.0 if self._density is None else self._density
            self._density, self._frames = result.density.astype(float) + total, self._frames + 1

    def still(self, note: str) -> Image | None:
        """Its caption has the frame's own count, and not the smoothed one."""
        return annotated(replace(self.fullest, count_smooth=None), note) if self.fullest else None

    def mean_density(self) -> Floats | None:
        return None if self._density is None else self._density / self._frames

"""A source's results in order, with the count smoothed over time."""

import statistics
from collections import deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import Self

from shoalrt.result import Result
from shoalrt.video.file import VideoFile

SMOOTHING_S = 1.0


class Stream:
    """An iterator of `Result`. Closing or dropping it releases its source and its threads."""

    def __init__(self, results: Generator[Result, None, None], video: VideoFile | None) -> None:
        self._results = _smoothed(results)
        self._video = video

    @property
    def damage(self) -> list[str]:
        """What was wrong with the file, in words. It is complete once the stream has ended."""
        return list(self._video.damage) if self._video else []

    @property
    def duration_s(self) -> float | None:
        """The length that the file claims, if it claims one."""
        return self._video.duration_s if self._video else None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        return next(self._results)

    def close(self) -> None:
        if not self._results.gi_running:  # type: ignore[attr-defined]
            self._results.close()
        if self._video:
            self._video.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _smoothed(results: Generator[Result, None, None]) -> Generator[Result, None, None]:
    """A median, so that one false alarm does not move it."""
    recent: deque[tuple[float, float]] = deque()
    with closing(results):
        for result in results:
            if result.count is not None and result.status == "ok":
                now = result.frame.time_s
                while recent and abs(now - recent[0][0]) > SMOOTHING_S - 1e-6:
                    recent.popleft()
                recent.append((now, result.count))
                result = replace(result, count_smooth=statistics.median(c for _, c in recent))
            yield result

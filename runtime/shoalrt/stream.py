"""A source's results in order, with what depends on earlier frames added."""

import math
import statistics
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Self

from shoalrt.frame import Gap
from shoalrt.live.inbox import Inbox, Link
from shoalrt.live.receiver import Receiver
from shoalrt.picture.clarity import Quality
from shoalrt.picture.faults import FreezeWatch, probe
from shoalrt.picture.quality import SIDE, score
from shoalrt.result import Result
from shoalrt.video.file import VideoFile

SMOOTHING_S = 1.0
SMOOTHING_STEPS = 2.5
"""When sampling, the window is widened to hold three frames."""
SCORING_S = 0.25

Event = Result | Gap


class Stream:
    """An iterator of `Result`. Closing or dropping it releases its source and its threads."""

    def __init__(
        self,
        events: Generator[Event, None, None],
        source: VideoFile | Receiver | None = None,
        inbox: Inbox | None = None,
        *,
        every_s: float | None = None,
    ) -> None:
        self._events = _followed(events, max(SMOOTHING_S, SMOOTHING_STEPS * (every_s or 0)))
        self._source, self._inbox = source, inbox

    @property
    def damage(self) -> list[str]:
        """What was wrong with the file, in words. It is complete once the stream has ended."""
        return list(self._source.damage) if isinstance(self._source, VideoFile) else []

    @property
    def duration_s(self) -> float | None:
        """The length that the file claims, if it claims one."""
        return self._source.duration_s if isinstance(self._source, VideoFile) else None

    @property
    def link(self) -> Link | None:
        """The state of a live source."""
        return self._inbox.link if self._inbox else None

    def events(self) -> Iterator[Event]:
        """The results, and between them a `Gap` for each second that a live source is silent."""
        while (event := next(self._events, None)) is not None:
            yield event

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Result:
        while isinstance(event := next(self._events), Gap):
            pass
        return event

    def close(self) -> None:
        """Safe from any thread, and more than once."""
        if self._inbox:
            self._inbox.close()
        with suppress(ValueError):  # another thread is in it, and will find the source closed
            self._events.close()
        if self._source:
            self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _followed(
    events: Generator[Event, None, None], window_s: float
) -> Generator[Event, None, None]:
    history = _History(window_s)
    with closing(events):
        for event in events:
            if isinstance(event, Gap):
                history = _History(window_s)
                yield event
            else:
                result = history.complete(event)
                if (arrived_s := result.frame.arrived_s) is not None:
                    result = replace(result, age_s=time.perf_counter() - arrived_s)
                yield result


class _History:
    def __init__(self, window_s: float) -> None:
        self._window_s = window_s
        self._counts: deque[tuple[float, float]] = deque()
        self._freeze = FreezeWatch()
        self._scored_s = -math.inf
        self._quality: Quality | None = None

    def complete(self, result: Result) -> Result:
        frame, now_s = result.frame, result.frame.time_s
        if self._freeze.frozen(probe(frame, result.region), now_s):
            return replace(result, fault=result.fault or "frozen")
        if result.status != "ok":
            return result
        if abs(now_s - self._scored_s) > SCORING_S - 1e-6:
            self._scored_s, self._quality = now_s, score(frame.resized(SIDE, SIDE))
        smooth = None if result.count is None else self._smooth(result.count, now_s)
        return replace(result, count_smooth=smooth, quality=self._quality)

    def _smooth(self, count: float, now_s: float) -> float:
        """A median, so that one false alarm does not move it."""
        while self._counts and abs(now_s - self._counts[0][0]) > self._window_s - 1e-6:
            self._counts.popleft()
        self._counts.append((now_s, count))
        return statistics.median(count for _, count in self._counts)

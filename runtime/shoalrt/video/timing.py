"""When each frame was taken, and which frames to analyse."""

import math

from shoalrt.errors import InputError

RESTART_S = 1.0
"""A timestamp that goes back further than this belongs to a new recording in the same file."""
NUDGE_S = 1e-3


class Clock:
    """Turns a stream's timestamps into rising seconds since its first frame. Holes are kept."""

    def __init__(self) -> None:
        self._origin: float | None = None
        self._timestamp_s: float | None = None
        self.now_s = -math.inf

    def tick(self, timestamp_s: float | None, interval_s: float) -> float:
        """The next frame's time. It is `interval_s` after the last if it has no new timestamp."""
        expected = max(self.now_s + interval_s, 0)
        if timestamp_s is None or timestamp_s == self._timestamp_s:
            self.now_s = expected
            return expected
        if self._origin is None or timestamp_s - self._origin < self.now_s - RESTART_S:
            self._origin = timestamp_s - expected
        self._timestamp_s, stated = timestamp_s, timestamp_s - self._origin
        # A frame out of order only nudges the clock, so that later ones keep their own times.
        self.now_s = stated if stated > self.now_s + 1e-6 else self.now_s + NUDGE_S
        return self.now_s


class Sampler:
    """Wants the first frame of each interval of `every_s`, or with None every frame.

    It wants none before `start_s`, where the intervals begin, and none from `end_s` on.
    """

    def __init__(
        self, every_s: float | None = None, start_s: float = 0, end_s: float | None = None
    ) -> None:
        if every_s is not None and not 1e-6 <= every_s < math.inf:
            raise InputError(f"The sampling interval must be a positive number, not {every_s}.")
        self.start_s, self._end_s = start_s, math.inf if end_s is None else end_s
        if not 0 <= start_s < self._end_s:
            raise InputError(f"The start must be 0 or later, and before the end, not {start_s}.")
        self.skips = every_s is not None or start_s > 0
        self._every_s = every_s
        self._interval: int | None = None

    def past_end(self, time_s: float) -> bool:
        return time_s + 1e-6 >= self._end_s

    def wants(self, time_s: float) -> bool:
        since_s = time_s + 1e-6 - self.start_s
        if (self.start_s and since_s < 0) or self.past_end(time_s):
            return False
        if self._every_s is None:
            return True
        last, self._interval = self._interval, math.floor(since_s / self._every_s)
        return self._interval != last

"""When each frame was taken, and which frames to analyse."""

import math

from shoalrt.errors import InputError

RESTART_S = 1.0
"""A timestamp that goes back further than this belongs to a new recording in the same file."""


class Clock:
    """Turns a stream's timestamps into rising seconds since its first frame. Holes are kept."""

    def __init__(self) -> None:
        self._origin: float | None = None
        self.now_s = -math.inf

    def tick(self, timestamp_s: float | None, interval_s: float) -> float:
        """The next frame's time. It is `interval_s` after the last if its timestamp is no use."""
        expected = max(self.now_s + interval_s, 0)
        if timestamp_s is None:
            self.now_s = expected
            return expected
        if self._origin is None or timestamp_s - self._origin < self.now_s - RESTART_S:
            self._origin = timestamp_s - expected
        stated = timestamp_s - self._origin
        self.now_s = stated if stated > self.now_s + 1e-6 else expected
        return self.now_s


class Sampler:
    """Wants the first frame of each interval of `every_s`, or with None every frame."""

    def __init__(self, every_s: float | None = None) -> None:
        if every_s is not None and not 1e-6 <= every_s < math.inf:
            raise InputError(f"The sampling interval must be a positive number, not {every_s}.")
        self._every_s = every_s
        self._interval: int | None = None

    def wants(self, time_s: float) -> bool:
        if self._every_s is None:
            return True
        last, self._interval = self._interval, math.floor((time_s + 1e-6) / self._every_s)
        return self._interval != last

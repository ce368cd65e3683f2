"""Where a live source's frames wait for the analysis.

The drop rule
    A file delivers every frame and waits for its consumer. A live source cannot, so it decodes
    everything and keeps only the newest frame. A result is then never older than two analyses.
"""

import threading
import time
from collections.abc import Callable, Generator
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from shoalrt.arrays import Image
from shoalrt.frame import Frame, Gap
from shoalrt.video.timing import Sampler

GAP_S = 1.5
"""A longer silence is a gap."""
REMIND_S = 1.0
POLL_S = 0.1

Link = Literal["connecting", "up", "down", "closed"]
Picture = Callable[[], Image]
"""Makes the RGB image, which a dropped frame never needs."""


class _Arrival(NamedTuple):
    """The fields of a `Frame`, before its image is made."""

    picture: Picture
    number: int
    time_s: float
    damaged: bool
    utc: datetime
    dropped: int
    clock_s: float


class Inbox:
    """Any threads may put, and one takes. Time is our own: a sender's jumps when it restarts."""

    def __init__(self, sampler: Sampler) -> None:
        self.arrived = 0
        self.dropped = 0
        self.closed = False
        self._sampler = sampler
        self._changed = threading.Condition()
        self._waiting: _Arrival | None = None
        self._missed: list[Gap] = []
        self._error: BaseException | None = None
        self._broken = False
        self._origin_s = self._heard_s = self._reported_s = 0.0

    @property
    def link(self) -> Link:
        if self.closed:
            return "closed"
        if not self.arrived:
            return "connecting"
        return "down" if self._broken or time.perf_counter() - self._heard_s > GAP_S else "up"

    def put(self, picture: Picture, *, damaged: bool = False) -> None:
        with self._changed:
            link, now_s = self.link, time.perf_counter()
            if link == "closed":
                return
            if link == "connecting":
                self._origin_s = now_s
            elif link == "down" and self._reported_s < self._heard_s:
                self._missed.append(self._gap((self._heard_s + now_s) / 2))
            time_s = now_s - self._origin_s
            if self._sampler.wants(time_s):
                self.dropped += self._waiting is not None
                self._waiting = _Arrival(
                    picture, self.arrived, time_s, damaged, datetime.now(UTC), self.dropped, now_s
                )
            self._heard_s, self._broken = now_s, False
            self.arrived += 1
            self.closed = self._sampler.past_end(time_s)
            self._changed.notify()

    def break_off(self) -> None:
        """The connection was lost, so there is a gap however soon it returns."""
        self._broken = True

    def close(self, error: BaseException | None = None) -> None:
        """End the events after the frame that is waiting, with `error` if there is one."""
        with self._changed:
            self.closed, self._error = True, self._error or error
            self._changed.notify()

    def wait_for_first(self, seconds: float) -> bool:
        """False if the link is still connecting after this long."""
        deadline = time.monotonic() + seconds
        with self._changed:
            while self.link == "connecting" and time.monotonic() < deadline:
                self._changed.wait(POLL_S)  # on Windows, Ctrl-C cannot end a wait
            return self.link != "connecting"

    def events(self) -> Generator[Frame | Gap, None, None]:
        """The newest frame at each step, and during an outage a `Gap` every second."""
        while (event := self._take()) is not None:
            yield event if isinstance(event, Gap) else Frame(event.picture(), *event[1:])
        if self._error:
            raise self._error

    def _take(self) -> _Arrival | Gap | None:
        with self._changed:
            while True:
                waiting = self._waiting
                if self._missed and not (waiting and waiting.time_s < self._missed[0].time_s):
                    return self._missed.pop(0)
                if waiting:
                    self._waiting = None
                    return waiting
                now_s = time.perf_counter()
                if self.closed or (self.arrived and self._sampler.past_end(now_s - self._origin_s)):
                    return None
                if self.link == "down" and now_s - self._reported_s >= REMIND_S:
                    self._reported_s = now_s
                    return self._gap(now_s)
                self._changed.wait(POLL_S)

    def _gap(self, clock_s: float) -> Gap:
        ago = timedelta(seconds=time.perf_counter() - clock_s)
        origin_s = self._origin_s
        return Gap(self._heard_s - origin_s, clock_s - origin_s, datetime.now(UTC) - ago)

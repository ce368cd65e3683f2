"""What the page shows. The analysis only leaves references here, and never waits for a viewer."""

import time
from collections import deque
from typing import Any

from shoalrt.overlay import annotated, jpeg
from shoalrt.result import Result
from shoalrt.stream import Event, Stream
from shoalrt.survey.rows import Row

HISTORY_S, POINT_S = 120, 0.5
RATE_FRAMES = 60
DRAWING_SHARE = 0.2
"""Of one core. All viewers share each picture, so more of them cost no more."""


class Board:
    def __init__(self, model: str, backend: str) -> None:
        self._about = {"model": model, "backend": backend, "source": ""}
        self._stream: Stream | None = None
        self._row: Row | None = None
        self._result: Result | None = None
        self._history: deque[tuple[float, float | None]] = deque(maxlen=int(HISTORY_S / POINT_S))
        self._shown: deque[float] = deque(maxlen=RATE_FRAMES)
        self._drawn: tuple[Result, bytes] | None = None
        self._rest_until = 0.0

    def follow(self, source: str, stream: Stream) -> None:
        self._about["source"], self._stream = source, stream

    def show(self, event: Event, row: Row) -> None:
        now = time.monotonic()
        self._row = row
        if isinstance(event, Result):
            self._result = event
            self._shown.append(now)
        if not self._history or now - self._history[-1][0] >= POINT_S:
            self._history.append((now, row["count_smooth"]))

    def state(self) -> dict[str, Any]:
        now, shown = time.monotonic(), self._shown.copy()
        link = (self._stream.link or "file") if self._stream else "connecting"
        flowing = len(shown) > 1 and link != "down"
        return self._about | {
            "link": link,
            "fps": (len(shown) - 1) / (now - shown[0]) if flowing else None,
            "latest": self._row,
            "history_s": HISTORY_S,
            "history": [(round(at - now, 2), count) for at, count in self._history.copy()],
        }

    def picture(self) -> bytes | None:
        """The latest result as a JPEG. Only the server's thread calls this."""
        result, started = self._result, time.perf_counter()
        fresh = not self._drawn or (result is not self._drawn[0] and started >= self._rest_until)
        if result and fresh:
            self._drawn = result, jpeg(annotated(result), 75)
            self._rest_until = started + (time.perf_counter() - started) / DRAWING_SHARE
        return self._drawn[1] if self._drawn else None

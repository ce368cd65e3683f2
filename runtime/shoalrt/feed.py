"""Analysing frames that the caller hands over, without ever making it wait."""

import threading
from collections.abc import Callable
from typing import Self

from shoalrt.arrays import Image
from shoalrt.errors import ShoalError
from shoalrt.frame import own_rgb
from shoalrt.live.inbox import Inbox, Link
from shoalrt.result import Result
from shoalrt.stream import Stream


class Feed:
    """Made by `Pipeline.feed`. Its own thread analyses the newest frame, and drops older ones.

    If the analysis or `on_result` raises, the feed closes, and the next `push` or `close` raises
    that error.
    """

    def __init__(
        self, inbox: Inbox, stream: Stream, on_result: Callable[[Result], object] | None, bgr: bool
    ) -> None:
        self.latest: Result | None = None
        """The newest result, however old. `link` says whether frames still come."""
        self._inbox, self._bgr = inbox, bgr
        self._errors: list[BaseException] = []
        self._thread = threading.Thread(
            target=self._run, args=(stream, on_result), name="shoalrt-feed", daemon=True
        )
        self._thread.start()

    @property
    def link(self) -> Link:
        return self._inbox.link

    @property
    def dropped(self) -> int:
        return self._inbox.dropped

    def push(self, image: Image) -> None:
        """Copy an H x W x 3 uint8 picture, and return. Any thread may call it."""
        if self._inbox.closed:
            self._raise_failure()
            raise ShoalError("The feed is closed.")
        rgb = own_rgb(image, bgr=self._bgr)
        self._inbox.put(lambda: rgb)

    def close(self) -> None:
        """Finish the last frame pushed, and end the thread. Closing twice is harmless."""
        self._inbox.close()
        if threading.current_thread() is not self._thread:
            self._thread.join()
        self._raise_failure()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _raise_failure(self) -> None:
        errors, self._errors = self._errors, []
        if errors:
            raise errors[0]

    def _run(self, stream: Stream, on_result: Callable[[Result], object] | None) -> None:
        with stream:
            try:
                for result in stream:
                    self.latest = result
                    if on_result:
                        on_result(result)
            except BaseException as error:
                self._errors = [error]

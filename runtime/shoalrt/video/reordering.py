"""Makes H.264 safe to decode on several threads, by having FFmpeg hold each frame for longer.

The thread that lets a frame out copies its damage flags, even if the thread that decodes it has
not set them yet. A frame that waits for as many packets as there are threads is surely finished.
"""

from collections import deque
from collections.abc import Iterable, Iterator

import av

from shoalrt.video.attempt import Attempt

USUAL_DEPTH, MAX_DEPTH = 2, 16
"""In frames. A file that starts with less than the usual may be joined to one that has it."""


def most_threads(codec: av.VideoCodecContext) -> int:
    return MAX_DEPTH - _own_depth(codec)


def _own_depth(codec: av.VideoCodecContext) -> int:
    return max(codec.reorder_depth, USUAL_DEPTH)


class Deepened:
    """Deepens a decoder's reordering, and hides that from those who read its attempts."""

    def __init__(self, codec: av.VideoCodecContext, threads: int) -> None:
        depth = _own_depth(codec) + threads
        self._threads, self._wait = threads, depth - codec.reorder_depth
        codec.reorder_depth = depth

    def __call__(self, attempts: Iterable[Attempt]) -> Iterator[Attempt]:
        return self._in_step(self._without_strays(attempts))

    def _without_strays(self, attempts: Iterable[Attempt]) -> Iterator[Attempt]:
        """Only soon after damage, since repeated timestamps at a sound join look the same."""
        queue, hurt = _Queue(self._threads), 0
        for packet, failed, frames in attempts:
            damaged = failed or any(each and each.is_corrupt for each in (packet, *frames))
            hurt = 2 * MAX_DEPTH if damaged else hurt - 1
            if packet is None:
                queue = _Queue(self._threads)
            elif not failed:
                queue.join(packet)
            kept = [frame for frame in frames if not (queue.is_jumped_by(frame) and hurt > 0)]
            yield Attempt(packet, failed or len(kept) < len(frames), kept)

    def _in_step(self, attempts: Iterable[Attempt]) -> Iterator[Attempt]:
        """Gives each packet the frames that it would have let out."""
        held: deque[Attempt] = deque()
        ready: deque[av.VideoFrame] = deque()
        for packet, failed, frames in attempts:
            held.append(Attempt(packet, failed, []))
            ready += frames
            while len(held) > (0 if packet is None else self._wait):
                attempt = held.popleft()
                to_come = {later.packet.pts for later in held if later.packet}
                # A frame follows its own packet, unless the timestamps cannot tell which that is.
                while ready and (ready[0].pts not in to_come or len(ready) > MAX_DEPTH):
                    attempt.frames.append(ready.popleft())
                yield attempt


class _Queue:
    """After a loss, frames can come out ahead of earlier ones. One thread would drop those."""

    def __init__(self, threads: int) -> None:
        self._recent: deque[int | None] = deque(maxlen=threads)
        self._owed: deque[int] = deque(maxlen=2 * MAX_DEPTH)
        """The timestamps of the frames to come, and of any that never will."""
        self._stray: int | None = None
        """That of the last frame to jump, until the others have caught up with it."""

    def join(self, packet: av.Packet) -> None:
        self._recent.append(packet.pts)
        if packet.pts is not None:
            self._owed.append(packet.pts)

    def is_jumped_by(self, frame: av.VideoFrame) -> bool:
        if (pts := frame.pts) not in self._owed or pts is None:
            return False
        self._owed.remove(pts)
        passed = [owed for owed in self._owed if owed < pts]
        if passed and (pts in self._recent or not (self._stray is None or frame.key_frame)):
            self._stray = pts
            return True
        for owed in passed:
            self._owed.remove(owed)
        if self._stray is not None and pts > self._stray:
            self._stray = None
        return False

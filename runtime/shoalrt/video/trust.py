"""Which frames are built on damaged data."""

import math
from collections.abc import Iterable, Iterator

import av
from av.video.frame import PictureType

from shoalrt.video.reordering import MAX_DEPTH

PERIODS_TO_HEAL = 2
"""With intra refresh no frame is a keyframe, but the next whole period renews the picture."""


class Trust:
    """Takes each packet, and then the frames that it let out."""

    def __init__(self, reach: int, *, whole: bool) -> None:
        """`reach` is the decoder's, and `whole` says whether its first frames can be trusted."""
        self._packets = _Suspects()
        self._reach, self._within_reach = reach, 0
        self._periods_left = 0 if whole else PERIODS_TO_HEAL
        self._latest_suspect = -math.inf

    def note(self, packet: av.Packet | None, *, bad: bool) -> None:
        self._packets.add(packet, bad)

    def doubts(self, frame: av.VideoFrame) -> bool:
        suspect, starts_period = self._packets.take(frame)
        if frame.is_corrupt or suspect or self._within_reach > 0:
            self._periods_left = PERIODS_TO_HEAL
        else:
            self._periods_left = 0 if frame.key_frame else self._periods_left - starts_period
        self._within_reach = self._reach if frame.is_corrupt else self._within_reach - 1
        # A lost keyframe can make the decoder give a sound frame after a later, broken one.
        overtaken = frame.pts is not None and frame.pts < self._latest_suspect
        if suspect or frame.key_frame:
            self._latest_suspect = frame.pts if suspect and frame.pts is not None else -math.inf
        return self._periods_left > 0 or (overtaken and not frame.key_frame)


class _Suspects:
    """The packets from a bad one to the next good keyframe. Frames find theirs by timestamp."""

    def __init__(self) -> None:
        self._suspects: set[int] = set()
        self._keys: set[int | None] = set()
        self._key_pts: int | None = None
        self._after_bad = self._broken = self._lead_broken = False

    def add(self, packet: av.Packet | None, bad: bool) -> None:
        pts, key = (packet.pts, packet.is_keyframe) if packet else (None, False)
        # A transport stream's parser can flag the packet before the one that lost data.
        heals, self._after_bad = key and not self._after_bad, bad
        self._key_pts = pts if key else self._key_pts
        # In an open group, nothing after the keyframe is built on the frames shown before it.
        leads = pts is not None and self._key_pts is not None and pts < self._key_pts
        self._lead_broken = leads and (bad or self._lead_broken)
        self._broken = (bad and not leads) or (self._broken and not heals)
        if heals:
            self._keys.add(pts)
        if pts is not None and (self._broken or self._lead_broken):
            self._suspects.add(pts)

    def take(self, frame: av.VideoFrame) -> tuple[bool, bool]:
        """Whether it is a suspect, and whether its packet was a good keyframe's."""
        key = frame.pts in self._keys
        self._keys.discard(frame.pts)
        if frame.pts is None:
            return self._broken, key
        # After a loss the decoder can drop frames, and the next one inherits the doubt.
        due = {pts for pts in self._suspects if pts <= frame.pts}
        self._suspects -= due
        return frame.pts in due or bool(due and not frame.key_frame), key


def with_hindsight(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
    """B-frames are built on frames that are shown after them, and so wait for their verdict."""
    held: list[av.VideoFrame] = []
    for frame in frames:
        if frame.is_corrupt:
            for earlier in held:
                earlier.opaque = True
        held.append(frame)
        if frame.pict_type != PictureType.B or len(held) > MAX_DEPTH:
            yield from held
            held = []
    yield from held

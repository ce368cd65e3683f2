"""Decoding that goes on past damage, and keeps account of it."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
from av.video.frame import PictureType

from shoalrt.video.h264 import LossWatch
from shoalrt.video.hardware import Planar
from shoalrt.video.reordering import MAX_DEPTH
from shoalrt.video.streams import tighten_hevc
from shoalrt.video.threads import ThreadedDecoder

TS_PACKET_SIZES = (188, 192, 204)
MISSING_END_S = 0.25
"""How far short of its stated length a Matroska stream may end."""


class SalvagingDecoder:
    """Yields every frame that survives, with `opaque` true on those that cannot be trusted."""

    def __init__(
        self, container: av.container.InputContainer, stream: av.VideoStream, *, live: bool = False
    ) -> None:
        """A `live` stream is joined at any point, so errors before its first frame are normal."""
        self._container, self._stream, self._live = container, stream, live
        self._decoder = ThreadedDecoder(stream, live=live)
        self.corrupt = False
        self._packets = self._periods = 0
        self._end_s = 0.0

    def frames(self, packets: Iterable[av.Packet | None]) -> Iterator[av.VideoFrame]:
        """From all or some of `packets()`. A None among them stands for a jump."""
        judged = self._judged(packets)
        # HEVC reports damage by the packet, and a live source's frames must not wait.
        exact = self._live or self._stream.codec_context.name == "hevc"
        return judged if exact else _with_hindsight(judged)

    def _judged(self, packets: Iterable[av.Packet | None]) -> Iterator[av.VideoFrame]:
        # Joined midway, only H.264's decoder holds its frames back until they are whole.
        concealing = self._live and self._stream.codec_context.name != "h264"
        latest, healed_at, reach = -math.inf, 2, 0
        planar = Planar() if self._stream.codec_context.is_hwaccel else None
        for decoded, suspect in self._decode(packets):
            frame = planar(decoded) if planar else decoded
            self.corrupt |= frame.is_corrupt
            spoilt = frame.is_corrupt or suspect or reach > 0
            reach = self._decoder.reach if frame.is_corrupt else reach - 1
            # With intra refresh no frame is a keyframe, but a whole period renews the picture.
            healed_at = self._periods + 2 if spoilt else healed_at
            healed = frame.key_frame or self._periods >= healed_at
            concealing = spoilt or (concealing and not healed)
            # A lost keyframe can make the decoder give a sound frame after a later, broken one.
            overtaken = frame.pts is not None and frame.pts < latest
            if suspect or frame.key_frame:
                latest = frame.pts if suspect and frame.pts is not None else -math.inf
            frame.opaque = concealing or (overtaken and not frame.key_frame)
            yield frame

    def _decode(self, packets: Iterable[av.Packet | None]) -> Iterator[tuple[av.VideoFrame, bool]]:
        joining = self._live
        broken = bad = False  # broken: from a bad packet until the next good keyframe
        suspects: set[int] = set()  # by timestamp, as frames come out in another order
        keys: set[int | None] = set()
        for packet, failed, frames in self._decoder.attempts(packets):
            # A transport stream's parser can flag the packet before the one that lost data.
            heals = packet is not None and packet.is_keyframe and not bad
            if packet and heals:
                keys.add(packet.pts)
            bad = not joining if failed else bool(packet and packet.is_corrupt)
            joining = joining and not frames
            self.corrupt |= bad
            broken = bad or (broken and not heals)
            if packet and broken and packet.pts is not None:
                suspects.add(packet.pts)
            for frame in frames:
                self._periods += frame.pts in keys
                keys.discard(frame.pts)
                if frame.pts is None:
                    yield frame, broken
                    continue
                # After a loss the decoder can drop frames, and the next one inherits the doubt.
                due = {pts for pts in suspects if pts <= frame.pts}
                suspects -= due
                yield frame, frame.pts in due or bool(due and not frame.key_frame)

    def packets(self) -> Iterator[av.Packet]:
        watch = LossWatch(self._stream) if self._stream.codec_context.name == "h264" else None
        try:
            for packet in self._container.demux(self._stream):
                if packet.size:
                    if not (self._packets or self._live):
                        tighten_hevc(self._stream, packet)
                    if watch and watch.follows_loss(packet):
                        packet.is_corrupt = True
                    self._packets += 1
                    end = ((packet.pts or 0) + (packet.duration or 0)) * (packet.time_base or 0)
                    self._end_s = max(self._end_s, float(end))
                    yield packet
        except av.FFmpegError:
            self.corrupt = True

    def cut_short(self, path: Path) -> bool:
        """Whether the file ended before its container said it would. Ask once it is read."""
        kinds = self._container.format.name.split(",")
        if "mpegts" in kinds:
            return all(path.stat().st_size % size for size in TS_PACKET_SIZES)
        if "matroska" in kinds:
            # The container's own duration would also cover a longer sound track.
            stated_s = _seconds(self._stream.metadata.get("DURATION", ""))
            return self._end_s < stated_s - MISSING_END_S
        if "avi" in kinds:  # it counts dropped frames too, which have a time but no packet
            return self._end_s < (self._stream.frames - 1) * (self._stream.time_base or 0)
        # Its index and not its number of frames, which also counts those that an edit trims away.
        return "mov" in kinds and self._packets < len(self._stream.index_entries)


def _with_hindsight(frames: Iterable[av.VideoFrame]) -> Iterator[av.VideoFrame]:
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


def _seconds(clock: str) -> float:
    try:
        hours, minutes, seconds = map(float, clock.split(":"))
    except ValueError:
        return 0
    return 3600 * hours + 60 * minutes + seconds

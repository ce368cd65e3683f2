"""Decoding that goes on past damage, and keeps account of it."""

import math
from collections.abc import Iterator
from pathlib import Path

import av

from shoalrt.video.hardware import Planar

TS_PACKET_SIZES = (188, 192, 204)
MISSING_END_S = 0.25
"""How far short of its stated length a Matroska stream may end."""


class SalvagingDecoder:
    """Yields every frame that survives, with `opaque` true on those that cannot be trusted."""

    def __init__(self, container: av.container.InputContainer, stream: av.VideoStream) -> None:
        self._container, self._stream = container, stream
        # With frame threads FFmpeg loses errors, and with slice threads H.264 flags no frames.
        stream.codec_context.thread_type = (
            "NONE" if stream.codec_context.name == "h264" else "SLICE"
        )
        self.corrupt = False
        self._packets = 0
        self._end_s = 0.0

    def __iter__(self) -> Iterator[av.VideoFrame]:
        concealing, latest = False, -math.inf
        planar = Planar() if self._stream.codec_context.is_hwaccel else None
        for decoded, suspect in self._decode():
            frame = planar(decoded) if planar else decoded
            self.corrupt |= frame.is_corrupt
            concealing = frame.is_corrupt or (concealing and not frame.key_frame)
            # A lost keyframe can make the decoder give a sound frame after a later, broken one.
            overtaken = frame.pts is not None and frame.pts < latest
            if suspect or frame.key_frame:
                latest = frame.pts if suspect and frame.pts is not None else -math.inf
            frame.opaque = suspect or concealing or (overtaken and not frame.key_frame)
            yield frame

    def _decode(self) -> Iterator[tuple[av.VideoFrame, bool]]:
        broken = bad = False  # broken: from a bad packet until the next good keyframe
        suspects: set[int | None] = set()  # by timestamp, as frames come out in another order
        for packet in self._demux():
            # A transport stream's parser can flag the packet before the one that lost data.
            heals = packet is not None and packet.is_keyframe and not bad
            try:
                frames, bad = self._stream.decode(packet), bool(packet and packet.is_corrupt)
            except av.FFmpegError:
                frames, bad = [], True
            self.corrupt |= bad
            broken = bad or (broken and not heals)
            if packet and broken:
                suspects.add(packet.pts)
            for frame in frames:
                yield frame, broken if frame.pts is None else frame.pts in suspects
                suspects.discard(frame.pts)

    def _demux(self) -> Iterator[av.Packet | None]:
        """The stream's packets, then None to drain the decoder."""
        try:
            for packet in self._container.demux(self._stream):
                if packet.size:
                    self._packets += 1
                    end = ((packet.pts or 0) + (packet.duration or 0)) * (packet.time_base or 0)
                    self._end_s = max(self._end_s, float(end))
                    yield packet
        except av.FFmpegError:
            self.corrupt = True
        yield None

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


def _seconds(clock: str) -> float:
    try:
        hours, minutes, seconds = map(float, clock.split(":"))
    except ValueError:
        return 0
    return 3600 * hours + 60 * minutes + seconds

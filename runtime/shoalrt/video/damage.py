"""Decoding that goes on past damage, and keeps account of it."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import av

from shoalrt.video.h264 import LossWatch
from shoalrt.video.hardware import Planar
from shoalrt.video.streams import tighten_hevc
from shoalrt.video.threads import ThreadedDecoder
from shoalrt.video.trust import Trust, with_hindsight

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
        self._packets = 0
        self._end_s = 0.0

    def frames(self, packets: Iterable[av.Packet | None]) -> Iterator[av.VideoFrame]:
        """From all or some of `packets()`. A None among them stands for a jump."""
        judged = self._judged(packets)
        # HEVC reports damage by the packet, and a live source's frames must not wait.
        exact = self._live or self._stream.codec_context.name == "hevc"
        return judged if exact else with_hindsight(judged)

    def _judged(self, packets: Iterable[av.Packet | None]) -> Iterator[av.VideoFrame]:
        codec, joining = self._stream.codec_context, self._live
        # Joined midway, only H.264's decoder holds its frames back until they are whole.
        trust = Trust(self._decoder.reach, whole=not self._live or codec.name == "h264")
        planar = Planar() if codec.is_hwaccel else None
        for packet, failed, frames in self._decoder.attempts(packets):
            bad = not joining if failed else bool(packet and packet.is_corrupt)
            joining = joining and not frames
            self.corrupt |= bad
            trust.note(packet, bad=bad)
            for frame in map(planar, frames) if planar else frames:
                self.corrupt |= frame.is_corrupt
                frame.opaque = trust.doubts(frame)
                yield frame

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


def _seconds(clock: str) -> float:
    try:
        hours, minutes, seconds = map(float, clock.split(":"))
    except ValueError:
        return 0
    return 3600 * hours + 60 * minutes + seconds

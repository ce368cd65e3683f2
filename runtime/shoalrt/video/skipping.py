"""Decoding only the packets that the sampled frames depend on.

Packets carry their frames' timestamps, so the choice is made before decoding, and is the same as
if every frame had been decoded. A frame needs the packets from its keyframe up to its own.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import dropwhile

import av

from shoalrt.video.damage import SalvagingDecoder
from shoalrt.video.h264 import has_fields, is_intra
from shoalrt.video.streams import frame_interval_s, is_timestamped
from shoalrt.video.timing import Clock, Sampler

CODECS = {"h264", "hevc"}
UNKNOWN, PROGRESSIVE = 0, 1
"""FFmpeg's field orders. Deinterlacing needs a frame's neighbours."""
MAX_GROUP_BYTES = 32 << 20


def can_skip(stream: av.VideoStream) -> bool:
    codec = stream.codec_context
    if codec.name not in CODECS or not is_timestamped(stream):
        return False
    if codec.field_order == UNKNOWN:
        return not (codec.name == "h264" and has_fields(codec.extradata))
    return codec.field_order == PROGRESSIVE


class Skipper:
    def __init__(self, stream: av.VideoStream, sampler: Sampler, clock: Clock) -> None:
        self._stream, self._sampler, self._clock = stream, sampler, clock
        self._wanted: dict[int | None, tuple[int, float]] = {}
        """Index and time, by timestamp."""
        self._counted = 0

    def frames(
        self, decoder: SalvagingDecoder, packets: Iterable[av.Packet]
    ) -> Iterator[tuple[av.VideoFrame, int, float]]:
        def checked(packet: av.Packet) -> av.Packet:
            decoder.corrupt |= packet.is_corrupt  # whether or not it is decoded
            return packet

        decoded = decoder.frames(self._needed(map(checked, packets)))
        for frame in (f for f in decoded if f.pts in self._wanted):
            yield frame, *self._wanted.pop(frame.pts)

    def _needed(self, packets: Iterable[av.Packet]) -> Iterator[av.Packet | None]:
        codec = self._stream.codec_context
        held: list[av.Packet] = []  # the end of the last group, which nothing has needed so far
        jumped, thinned, latest = False, False, -math.inf
        for group, continued in _groups(packets, self._stands_alone):
            if -math.inf < _pts(group[0]) <= latest:  # joined recordings use timestamps again
                yield None
                held = []
            latest = max(map(_pts, group))
            chosen = self._choose(group)
            end = len(group) if continued else max(chosen, default=-1) + 1
            # In an open group, the frames shown before the keyframe also need the group before.
            leading = any(_pts(group[position]) < _pts(group[0]) for position in chosen)
            jumped |= bool(held) and not leading
            # In HEVC, a higher temporal layer may refer to a "non-reference" frame. And until
            # a whole picture has come, skipping can stop FFmpeg's threads giving any frame.
            thinned = thinned or (codec.name == "h264" and self._stands_alone(group[0]))
            for packet in (held if leading else []) + group[:end]:
                if jumped:
                    yield None
                    jumped = False
                disposable = thinned and packet.pts not in self._wanted
                codec.skip_frame = "NONREF" if disposable else "DEFAULT"
                yield packet
            held = group[end:]
            if self._sampler.past_end(self._clock.now_s):
                return

    def _choose(self, group: list[av.Packet]) -> list[int]:
        """The positions of the packets whose frames are wanted."""
        earliest = -math.inf if self._counted else _pts(group[0])  # nothing came before it
        shown = [
            (packet.pts, position)
            for position, packet in enumerate(group)
            if packet.pts is not None and packet.pts >= earliest and not packet.is_discard
        ]
        chosen, interval_s = [], frame_interval_s(self._stream)
        for pts, position in sorted(shown):
            time_s = self._clock.tick(float(pts * (self._stream.time_base or 0)), interval_s)
            if self._sampler.wants(time_s):
                self._wanted[pts] = self._counted, time_s
                chosen.append(position)
            self._counted += 1
        return chosen

    def _stands_alone(self, packet: av.Packet) -> bool:
        codec = self._stream.codec_context
        return packet.is_keyframe and (codec.name != "h264" or is_intra(packet, codec.extradata))


def _pts(packet: av.Packet) -> float:
    return -math.inf if packet.pts is None else packet.pts


def _groups(
    packets: Iterable[av.Packet], stands_alone: Callable[[av.Packet], bool]
) -> Iterator[tuple[list[av.Packet], bool]]:
    """From each keyframe to the next. A huge group comes in parts, True on all but its last."""
    group: list[av.Packet] = []
    size, latest = 0, -math.inf
    for packet in dropwhile(lambda packet: not packet.is_keyframe, packets):
        key = stands_alone(packet)
        if group and (key or (size > MAX_GROUP_BYTES and _pts(packet) > latest)):
            yield group, not key
            group, size, latest = [], 0, -math.inf
        group.append(packet)
        size, latest = size + packet.size, max(latest, _pts(packet))
    if group:
        yield group, False

"""What H.264's headers say and FFmpeg does not pass on. Clause numbers are the standard's."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import av

from shoalrt.video.streams import frame_interval_s

SLICE, IDR_SLICE, SEQUENCE_SET = 1, 5, 7
TYPE_B, TYPE_I = 1, 2
HEADER_BYTES = 64
"""Enough of a unit for the fields that are read, unless scaling lists come before them."""
FIRST_SET = 8
"""Where the first sequence parameter set starts in an MP4's or Matroska's record."""
HIGH_PROFILES = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}
LATE = 1.5
"""In frame intervals, after the latest timestamp so far."""


class _Unit:
    """The start of a NAL unit. Reading past its end raises `ValueError`."""

    def __init__(self, data: memoryview) -> None:
        self.kind, self.is_reference = data[0] & 0x1F, bool(data[0] & 0x60)
        size = HEADER_BYTES * (16 if self.kind == SEQUENCE_SET else 1)
        payload = bytes(data[1:size]).replace(b"\0\0\3", b"\0\0")
        self._bits, self._place = f"{int.from_bytes(payload):0{8 * len(payload)}b}", 0

    def bits(self, count: int) -> int:
        start, self._place = self._place, self._place + count
        if self._place > len(self._bits):
            raise ValueError("the unit is cut short")
        return int(self._bits[start : self._place], 2)

    def number(self) -> int:
        """An Exp-Golomb code (9.1)."""
        return self.bits(2 * (self._bits.index("1", self._place) - self._place) + 1) - 1


class _Numbering(NamedTuple):
    bits: int
    """The width of `frame_num`."""
    has_gaps: bool
    """Whether a sound stream may skip numbers, or they cannot be read."""


def _numbering(unit: _Unit) -> _Numbering:
    """From a sequence parameter set (7.3.2.1.1)."""
    profile, *_ = unit.bits(8), unit.bits(16), unit.number()
    separate_planes = False
    if profile in HIGH_PROFILES:
        full_chroma = unit.number() == 3
        separate_planes = full_chroma and bool(unit.bits(1))
        _ = unit.number(), unit.number(), unit.bits(1)
        for index in range(unit.bits(1) * (12 if full_chroma else 8)):
            if unit.bits(1):
                _skip_scaling_list(unit, 16 if index < 6 else 64)
    bits, order_type = unit.number() + 4, unit.number()
    if order_type == 0:
        unit.number()
    elif order_type == 1:
        _ = unit.bits(1), unit.number(), unit.number()
        for _ in range(unit.number()):
            unit.number()
    unit.number()
    return _Numbering(bits, bool(unit.bits(1)) or separate_planes)


def _skip_scaling_list(unit: _Unit, size: int) -> None:
    scale = 8
    for _ in range(size):
        step = unit.number()
        scale = (scale + ((step + 1) // 2 if step % 2 else -step // 2)) % 256
        if scale == 0:
            return


def _units(packet: av.Packet, extradata: bytes | None) -> Iterator[_Unit]:
    """Up to the first slice. Each follows a start code or a length."""
    data = memoryview(packet)
    width = _length_bytes(extradata or b"")
    for start in _after_lengths(data, width) if width else _after_start_codes(data):
        yield (unit := _Unit(data[start:]))
        if unit.kind in (SLICE, IDR_SLICE):
            return


def _length_bytes(extradata: bytes) -> int:
    """From the record that MP4 and Matroska keep. 0 for a stream with start codes."""
    return (extradata[4] & 3) + 1 if len(extradata) > 4 and extradata[0] == 1 else 0


def _after_start_codes(data: memoryview) -> Iterator[int]:
    return (found.end() for found in re.finditer(b"\0\0\1(?=.)", data, re.DOTALL))


def _after_lengths(data: memoryview, width: int) -> Iterator[int]:
    place = width
    while place < len(data):
        yield place
        place += width + int.from_bytes(data[place - width : place])


def is_intra(packet: av.Packet, extradata: bytes | None) -> bool:
    """With intra refresh, FFmpeg flags as keyframes packets that are not whole pictures."""
    with suppress(ValueError):
        for unit in _units(packet, extradata):
            if unit.kind in (SLICE, IDR_SLICE):
                return unit.number() == 0 and unit.number() % 5 == TYPE_I  # from macroblock 0
    return False


class LossWatch:
    """FFmpeg stands the last picture in for a missing one, and flags none that are built on it."""

    _numbering: _Numbering | None
    _last_reference: int | None

    def __init__(self, stream: av.VideoStream) -> None:
        self._stream, self._latest_s, self._sound_from_s = stream, -math.inf, -math.inf
        self._configure(stream.codec_context.extradata or b"")

    def follows_loss(self, packet: av.Packet) -> bool:
        """Give it every packet.

        In case a camera numbers its frames badly, time must jump too, unless B-frames hide that.
        """
        if packet.has_sidedata("new_extradata"):
            self._configure(bytes(packet.get_sidedata("new_extradata")))
        skips = False
        try:
            for unit in _units(packet, self._extradata):
                skips = self._skips(unit)
        except ValueError:  # the decoder will judge this one
            self._last_reference = None
        if packet.pts is None:
            return False
        time_s = float(packet.pts * (packet.time_base or 0))
        lost = skips and (
            self._has_b_frames or time_s - self._latest_s > LATE * frame_interval_s(self._stream)
        )
        if not packet.is_keyframe:
            self._latest_s = max(self._latest_s, time_s)
            return lost or time_s < self._sound_from_s
        # A whole picture needs nothing earlier, but in an open group those shown before it do.
        self._latest_s, self._sound_from_s = time_s, time_s if lost else -math.inf
        return lost and not is_intra(packet, self._extradata)

    def _configure(self, extradata: bytes) -> None:
        self._extradata, stated = extradata, memoryview(extradata)
        self._numbering = self._last_reference = None
        self._has_b_frames = False
        for start in [FIRST_SET] if _length_bytes(extradata) else _after_start_codes(stated):
            with suppress(ValueError, IndexError):
                self._skips(_Unit(stated[start:]))

    def _skips(self, unit: _Unit) -> bool:
        """Whether its `frame_num` shows that a reference picture is missing (7.4.3)."""
        if unit.kind == SEQUENCE_SET:
            self._numbering = None  # in case this one cannot be read
            self._numbering = _numbering(unit)
        if unit.kind not in (SLICE, IDR_SLICE) or not self._numbering or self._numbering.has_gaps:
            return False
        _, kind, _ = unit.number(), unit.number(), unit.number()
        self._has_b_frames |= kind % 5 == TYPE_B
        number, last, limit = unit.bits(bits := self._numbering.bits), self._last_reference, 2**bits
        self._last_reference = number if unit.is_reference else (number - 1) % limit
        return unit.kind == SLICE and last is not None and (number - last) % limit > 1

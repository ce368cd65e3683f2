"""What H.264's headers say and FFmpeg does not pass on. Clause numbers are the standard's."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import av

from shoalrt.video.streams import frame_interval_s

SLICE, IDR_SLICE, SEQUENCE_SET = 1, 5, 7
TYPE_B, TYPE_I = 1, 2
HEADER_BYTES = 64
"""Enough of a unit for the fields that are read, unless scaling lists come before them."""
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


class _Sequence(NamedTuple):
    id: int
    number_bits: int | None
    """The width of `frame_num`. None if a sound stream may skip numbers, or they cannot be read."""
    has_fields: bool


def _sequence(unit: _Unit) -> _Sequence:
    """From a sequence parameter set (7.3.2.1.1)."""
    profile, _, set_id = unit.bits(8), unit.bits(16), unit.number()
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
    _, has_gaps, _, _ = unit.number(), unit.bits(1), unit.number(), unit.number()
    return _Sequence(set_id, None if has_gaps or separate_planes else bits, not unit.bits(1))


def _stated_sequences(extradata: bytes) -> Iterator[_Sequence]:
    data, starts = memoryview(extradata), _after_start_codes(memoryview(extradata))
    if _length_bytes(extradata):
        data, starts = data[6:], islice(_after_lengths(data[6:], 2), data[5] & 0x1F)
    for unit in (_Unit(data[start:]) for start in starts):
        with suppress(ValueError):
            yield from [_sequence(unit)] if unit.kind == SEQUENCE_SET else []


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
    return (extradata[4] & 3) + 1 if len(extradata) > 5 and extradata[0] == 1 else 0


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


def has_fields(extradata: bytes | None) -> bool:
    """Whether a packet may hold half a frame."""
    return any(sequence.has_fields for sequence in _stated_sequences(extradata or b""))


class LossWatch:
    """FFmpeg stands the last picture in for a missing one, and flags none that are built on it."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._stream, self._latest_s, self._sound_from_s = stream, -math.inf, -math.inf
        self._configure(stream.codec_context.extradata or b"")

    def _configure(self, extradata: bytes) -> None:
        self._extradata, self._has_b_frames = extradata, False
        self._number_bits = {each.id: each.number_bits for each in _stated_sequences(extradata)}
        self._last_reference: int | None = None

    def follows_loss(self, packet: av.Packet) -> bool:
        """Give it every packet.

        In case a camera numbers its frames badly, time must jump too, unless B-frames hide that.
        """
        skipped = self._read(packet)
        if packet.pts is None:
            return False
        time_s = float(packet.pts * (packet.time_base or 0))
        lost = skipped and (
            self._has_b_frames or time_s - self._latest_s > LATE * frame_interval_s(self._stream)
        )
        if not packet.is_keyframe:
            self._latest_s = max(self._latest_s, time_s)
            return lost or (time_s < self._sound_from_s and not packet.is_discard)
        # A whole picture needs nothing earlier, but in an open group those shown before it do.
        self._latest_s, self._sound_from_s = time_s, time_s if lost else -math.inf
        return lost and not is_intra(packet, self._extradata)

    def _read(self, packet: av.Packet) -> bool:
        """Takes in its headers, and says whether it skipped a number."""
        if packet.has_sidedata("new_extradata"):
            self._configure(bytes(packet.get_sidedata("new_extradata")))
        try:
            for unit in _units(packet, self._extradata):
                if unit.kind == SEQUENCE_SET:
                    sequence = _sequence(unit)
                    self._number_bits[sequence.id] = sequence.number_bits
                elif unit.kind in (SLICE, IDR_SLICE):
                    return self._read_slice(unit)
        except ValueError:  # the decoder will judge this one
            self._last_reference = None
        return False

    def _read_slice(self, unit: _Unit) -> bool:
        """Its `frame_num` is one more than the last reference picture's, or the same (7.4.3)."""
        widths = set(self._number_bits.values())
        if len(widths) != 1 or (bits := widths.pop()) is None:
            self._last_reference = None
            return False
        _, kind, _ = unit.number(), unit.number(), unit.number()
        self._has_b_frames |= kind % 5 == TYPE_B
        number, last = unit.bits(bits), self._last_reference
        self._last_reference = number if unit.is_reference else number - 1
        return unit.kind == SLICE and last is not None and (number - last) % 2**bits > 1

"""Decoding on as many threads as can be had without losing an error."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

import av

from shoalrt.hardware import usable_cores

MAX_FRAME_THREADS = 8
"""Each holds pictures of its own, and more would outrun the network."""
HD_PIXELS = 1920 * 1088

Attempt = tuple[av.Packet | None, list[av.VideoFrame] | None]
"""A packet, and the frames that it let out, or None if it failed."""


class ThreadedDecoder:
    def __init__(self, stream: av.VideoStream, *, live: bool) -> None:
        """Frame threads hold frames back, so a `live` stream has none."""
        self._stream, codec = stream, stream.codec_context
        self._lag = 0
        """How many packets late FFmpeg gives each one's frames or error."""
        if codec.name == "hevc" and not (live or codec.is_hwaccel):
            codec.thread_type = "FRAME"
            codec.thread_count = _frame_threads(codec.width * codec.height)
            self._lag = codec.thread_count - 1
        else:
            # H.264 flags no damaged frames with slice threads, and only some with frame threads.
            codec.thread_type = "NONE" if codec.name == "h264" else "SLICE"
            codec.thread_count = max(usable_cores() - 1, 1)  # the network needs one

    def attempts(self, packets: Iterable[av.Packet | None]) -> Iterator[Attempt]:
        """In the order that one thread would give. Each None, and the end, empties the decoder."""
        waiting: deque[av.Packet] = deque()
        for packet in chain(packets, [None]):
            # PyAV's flush stops silently at an error, so padding pushes the last packets through.
            for sent in [self._padding()] * self._lag if packet is None else [packet]:
                waiting.append(sent)
                frames = self._attempt(sent)
                if len(waiting) > self._lag:
                    yield waiting.popleft(), frames
            if packet is None:
                frames = self._attempt(None)
                self._stream.codec_context.flush_buffers()
                waiting.clear()
                yield None, frames

    def _padding(self) -> av.Packet:
        """Too short to hold a unit of HEVC, so it decodes to nothing, with no error."""
        packet = av.Packet(b"\0")
        if time_base := self._stream.time_base:
            packet.time_base = time_base  # which the frames that it lets out are given
        return packet

    def _attempt(self, packet: av.Packet | None) -> list[av.VideoFrame] | None:
        try:
            return self._stream.decode(packet)
        except av.FFmpegError:
            return None


def _frame_threads(pixels: int) -> int:
    """They wait for one another. Up to HD the network fills those gaps, and above it a spare."""
    cores = usable_cores()
    return min(cores + (cores > 1 and pixels > HD_PIXELS), MAX_FRAME_THREADS)

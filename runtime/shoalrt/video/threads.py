"""Decoding on as many threads as can be had without losing an error."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain

import av

from shoalrt.hardware import usable_cores
from shoalrt.video.attempt import Attempt
from shoalrt.video.reordering import Deepened, most_threads
from shoalrt.video.streams import is_timestamped

MAX_FRAME_THREADS = 8
"""Each holds pictures of its own, and more would outrun the network."""
HD_PIXELS = 1920 * 1088


class ThreadedDecoder:
    def __init__(self, stream: av.VideoStream, *, live: bool) -> None:
        """Frame threads hold frames back, so a `live` stream has none."""
        self._stream, codec = stream, stream.codec_context
        threads = 1 if live or codec.is_hwaccel else _frame_threads(stream)
        h264 = codec.name == "h264"
        self.reach = threads + codec.reorder_depth if h264 else 0
        """For so many frames after a corrupt one, even a keyframe can be spoilt.

        H.264's decoder adds what an error left of a block to the next picture on that thread.
        """
        self._lag = threads - 1
        """How many packets late FFmpeg gives each one's frames or error."""
        self._deepened = Deepened(codec, threads) if h264 and threads > 1 else None
        if threads > 1:
            codec.thread_type, codec.thread_count = "FRAME", threads
        else:
            # H.264 flags no damaged frames with slice threads.
            codec.thread_type = "NONE" if h264 else "SLICE"
            codec.thread_count = max(usable_cores() - 1, 1)  # the network needs one

    def attempts(self, packets: Iterable[av.Packet | None]) -> Iterator[Attempt]:
        """In the order that one thread would give. Each None, and the end, empties the decoder."""
        attempts = self._without_lag(packets)
        return self._deepened(attempts) if self._deepened else attempts

    def _without_lag(self, packets: Iterable[av.Packet | None]) -> Iterator[Attempt]:
        waiting: deque[av.Packet] = deque()
        for packet in chain(packets, [None]):
            # PyAV's flush stops silently at an error, so padding pushes the last packets through.
            for sent in self._padding() if packet is None else [packet]:
                waiting.append(sent)
                attempt = self._attempt(sent)
                if len(waiting) > self._lag:
                    yield attempt._replace(packet=waiting.popleft())
            if packet is None:
                attempt = self._attempt(None)
                self._stream.codec_context.flush_buffers()
                waiting.clear()
                yield attempt

    def _padding(self) -> Iterator[av.Packet]:
        """Too short to hold a picture, which is no error while pictures are being skipped."""
        codec, packet = self._stream.codec_context, av.Packet(b"\0")
        if time_base := self._stream.time_base:
            packet.time_base = time_base  # which the frames that it lets out are given
        skipping, codec.skip_frame = codec.skip_frame, "ALL"
        yield from [packet] * self._lag
        codec.skip_frame = skipping

    def _attempt(self, packet: av.Packet | None) -> Attempt:
        try:
            return Attempt(packet, False, self._stream.decode(packet))
        except av.FFmpegError:
            return Attempt(packet, True, [])


def _frame_threads(stream: av.VideoStream) -> int:
    """They wait for one another. Up to HD the network fills those gaps, and above it a spare."""
    codec, cores = stream.codec_context, usable_cores()
    large = codec.width * codec.height > HD_PIXELS
    threads = min(cores + (cores > 1 and large), MAX_FRAME_THREADS)
    if codec.name == "hevc":
        return threads
    if codec.name == "h264" and is_timestamped(stream):
        # Up to HD one thread keeps several cores busy, and each more holds pictures back.
        return max(min(threads, threads if large else cores // 2, most_threads(codec)), 1)
    return 1

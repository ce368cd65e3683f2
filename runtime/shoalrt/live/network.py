"""One connection to a network stream."""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import av

from shoalrt.errors import InputError
from shoalrt.live.address import LISTENING, Address
from shoalrt.live.inbox import Inbox
from shoalrt.video.damage import SalvagingDecoder
from shoalrt.video.interlacing import progressive
from shoalrt.video.picture import Converter
from shoalrt.video.streams import DECODER_LIMIT, video_stream

SILENCE_S = 2.0
"""A connection ends when it has given no frame for this long."""
HANDSHAKE_S = 5.0
FIRST_KEYFRAME_S = 15.0
"""Longer than the ten seconds that encoders commonly leave between keyframes."""

SOCKET = {"buffer_size": str(4 << 20)}
OPTIONS = {
    "rtsp": SOCKET | {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"},
    "rtmp": {"rtmp_live": "live", "rtmp_buffer": "0"},
    "udp": SOCKET | {"overrun_nonfatal": "1", "fifo_size": "50000", "raw_packet_size": "32768"},
    # With a queue, a sender that restarts at a lower sequence number is ignored.
    "rtp": SOCKET | {"protocol_whitelist": "udp,rtp", "reorder_queue_size": "0"},
}
QUICK_START = {"probesize": "32"}
"""The default probe leaves the first frames a second old."""
SDP = "v=0\nc=IN {family} {host}\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n"


class NetworkReader:
    def __init__(self, address: Address, inbox: Inbox) -> None:
        self._address, self._inbox = address, inbox
        self._kind = address.scheme.removesuffix("s")
        # FFmpeg's RTP reader waits out its timeout twice.
        self._read_s = SILENCE_S / 2 if self._kind in ("rtp", "rtsp") else SILENCE_S
        self._probe = QUICK_START
        self._deadline = 0.0

    def __call__(self) -> str:
        """Fill the inbox until it closes or the connection ends, and say why it ended."""
        self._deadline = time.monotonic() + FIRST_KEYFRAME_S
        try:
            with ExitStack() as opened:
                container = self._open(opened)
                if not container.streams.video:
                    self._probe = {"analyzeduration": "500000"}  # the sound may have come first
                    return "it carries no video"
                self._receive(container)
        except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
            if not self._inbox.arrived:  # trying on could lock the camera's account
                name = self._address.name
                raise InputError(f"{name}: the user name or password was refused.") from None
        except av.ExitError:
            return "nothing answered"
        except av.FFmpegError as error:  # its full text would repeat the URL
            return str(error.strerror)
        return "no picture came"

    def _wanted(self) -> bool:
        return not self._inbox.closed and time.monotonic() < self._deadline

    def _open(self, opened: ExitStack) -> av.container.InputContainer:
        def open_as(source: Any, kind: str | None, options: dict[str, str]) -> Any:
            options = options | self._probe | DECODER_LIMIT
            timeout = (self._read_s if self._kind in LISTENING else HANDSHAKE_S, self._read_s)
            return opened.enter_context(av.open(source, "r", kind, options, timeout=timeout))

        target, options = self._address.target, OPTIONS[self._kind]
        if self._kind == "udp":
            datagrams = open_as(target, "data", options)
            return open_as(_Relay(datagrams.demux(), self._wanted), "mpegts", {})
        if self._kind == "rtp":
            parts = urlsplit(target)
            host = parts.hostname or "0.0.0.0"
            sdp = SDP.format(family="IP6" if ":" in host else "IP4", host=host, port=parts.port)
            return open_as(io.BytesIO(sdp.encode()), "sdp", options)
        return open_as(target, None, options)

    def _receive(self, container: av.container.InputContainer) -> None:
        stream = video_stream(container, self._address.name)
        decoder, convert = SalvagingDecoder(container, stream, live=True), None
        for frame in progressive(decoder.frames(self._timely(decoder.packets()))):
            if not self._wanted():  # what the decoder still held is stale by now
                return
            self._deadline = time.monotonic() + SILENCE_S
            aspect = stream.codec_context.sample_aspect_ratio
            convert = convert or Converter(aspect, self._address.name)
            self._inbox.put(partial(convert, frame), damaged=bool(frame.opaque))

    def _timely(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """When a read times out, FFmpeg hands over the packets that it was holding back."""
        asked = time.monotonic()
        for packet in packets:
            if not self._wanted() or time.monotonic() - asked >= self._read_s:
                break
            yield packet
            asked = time.monotonic()
        self._deadline = 0


class _Relay:
    """Raw bytes as a file that we can end.

    While a transport stream carries only other streams than ours, PyAV never returns or times out.
    """

    def __init__(self, packets: Iterator[av.Packet], wanted: Callable[[], bool]) -> None:
        self._packets, self._wanted, self._rest = packets, wanted, b""

    def read(self, size: int) -> bytes:
        if not self._rest and self._wanted():
            with suppress(av.FFmpegError):
                self._rest = bytes(next(self._packets, b""))
        data, self._rest = self._rest[:size], self._rest[size:]
        return data

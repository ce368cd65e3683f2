"""One connection to a network stream."""

import io
import time
from collections.abc import Iterator
from functools import partial
from urllib.parse import urlsplit

import av

from shoalrt.errors import InputError
from shoalrt.live.address import LISTENING, Address
from shoalrt.live.inbox import Inbox
from shoalrt.video.damage import SalvagingDecoder
from shoalrt.video.filters import as_displayed
from shoalrt.video.picture import Converter
from shoalrt.video.streams import DECODER_LIMIT, video_stream

SILENCE_S = 2.0
"""A read that takes longer ends the connection."""
HANDSHAKE_S = 5.0
UNDECODABLE_S = 15.0
"""So does data that gives no frame for this long, as when a sender returns with another codec."""

SOCKET = {"buffer_size": str(4 << 20)}
OPTIONS = {
    "rtsp": SOCKET | {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"},
    "rtmp": {"rtmp_live": "live", "rtmp_buffer": "0"},
    "udp": SOCKET | {"overrun_nonfatal": "1", "fifo_size": "50000"},
    # With a queue, a sender that restarts at a lower sequence number is ignored.
    "rtp": SOCKET | {"protocol_whitelist": "udp,rtp", "reorder_queue_size": "0"},
}
QUICK_START = {"probesize": "32"}
"""The default probe leaves the first frames a second old."""
SDP = "v=0\nc=IN {family} {host}\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n"


class NetworkReader:
    def __init__(self, address: Address) -> None:
        self._address, self._kind = address, address.scheme.removesuffix("s")
        self._probe = QUICK_START

    def __call__(self, inbox: Inbox) -> str:
        """Fill `inbox` until it closes or the connection ends, and say why it ended."""
        try:
            with self._open() as container:
                if not container.streams.video:
                    self._probe = {"analyzeduration": "500000"}  # the sound may have come first
                    return "it carries no video"
                self._receive(container, inbox)
        except (av.HTTPUnauthorizedError, av.HTTPForbiddenError):
            if not inbox.arrived:  # trying on could lock the camera's account
                name = self._address.name
                raise InputError(f"{name}: the user name or password was refused.") from None
        except av.ExitError:
            return "nothing answered"
        except av.FFmpegError as error:  # its full text would repeat the URL
            return str(error.strerror)
        return "no picture came"

    def _open(self) -> av.container.InputContainer:
        source: str | io.BytesIO = self._address.target
        if self._kind == "rtp":
            parts = urlsplit(self._address.target)
            host = parts.hostname or "0.0.0.0"
            sdp = SDP.format(family="IP6" if ":" in host else "IP4", host=host, port=parts.port)
            source = io.BytesIO(sdp.encode())
        # FFmpeg's RTP reader waits out its timeout twice.
        read_s = SILENCE_S / 2 if self._kind in ("rtp", "rtsp") else SILENCE_S
        return av.open(
            source,
            "r",
            {"rtp": "sdp", "udp": "mpegts"}.get(self._kind),
            options=OPTIONS[self._kind] | self._probe | DECODER_LIMIT,
            timeout=(read_s if self._kind in LISTENING else HANDSHAKE_S, read_s),
            metadata_errors="replace",
        )

    def _receive(self, container: av.container.InputContainer, inbox: Inbox) -> None:
        stream = video_stream(container, self._address.name)
        decoder = SalvagingDecoder(container, stream, live=True)
        deadline, convert, ended = time.monotonic() + UNDECODABLE_S, None, False

        def packets() -> Iterator[av.Packet]:
            nonlocal ended
            for packet in decoder.packets():
                if inbox.closed or time.monotonic() > deadline:
                    break
                yield packet
            ended = True

        for frame in as_displayed(decoder.frames(packets())):
            if ended:  # what the decoder still held is stale by now
                return
            deadline = time.monotonic() + UNDECODABLE_S
            aspect = stream.codec_context.sample_aspect_ratio
            convert = convert or Converter(aspect, self._address.name)
            inbox.put(partial(convert, frame), damaged=bool(frame.opaque))

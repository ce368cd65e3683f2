"""Other sizes, codecs and lengths of a clip."""

from itertools import islice
from pathlib import Path

import av

from shoalrt.video.hdr import HLG

BT2020 = 9
FRAMES = 360
COPIES = {
    "480p H.264": ("libx264", 854, 480, 2.5e6),
    "1080p HEVC": ("libx265", 1920, 1080, 8e6),
    "1080p HEVC, HLG": ("libx265", 1920, 1080, 8e6, True),
    "4K H.264": ("libx264", 3840, 2160, 45e6),
    "4K HEVC": ("libx265", 3840, 2160, 30e6),
}
"""Encoder, width, height and bits per second, about as cameras have them, and whether it is HDR."""
ENCODERS = {
    "libx264": {"preset": "superfast"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none"},
}


def encoded(
    video: Path, copy: Path, codec: str, width: int, height: int, rate: float, hdr: bool = False
) -> Path:
    """Its first frames. For `hdr` they get 10 bits and HLG's tags, which is enough for timing."""
    with av.open(str(video.resolve())) as source, av.open(str(copy), "w") as output:
        stream = output.add_stream(codec, rate=30, options=ENCODERS[codec])
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.bit_rate = width, height, int(rate)
        encoder.pix_fmt = "yuv420p10le" if hdr else "yuv420p"
        if hdr:
            encoder.color_trc, encoder.color_primaries, encoder.colorspace = HLG, BT2020, BT2020
        frames = islice(source.decode(video=0), FRAMES)
        for frame in frames:
            scaled = frame.reformat(width, height, encoder.pix_fmt)
            scaled.pts, scaled.pict_type = None, av.video.frame.PictureType.NONE
            output.mux(stream.encode(scaled))
        output.mux(stream.encode(None))
    return copy


def looped(video: Path, copy: Path, times: int) -> Path:
    """The same packets again and again, without re-encoding."""
    with av.open(str(copy), "w") as output:
        offset = end = 0
        for _ in range(times):
            with av.open(str(video.resolve())) as source:
                stream = source.streams.video[0]
                if not output.streams:
                    output.add_stream_from_template(stream)
                for packet in source.demux(stream):
                    if packet.pts is not None and packet.dts is not None:
                        packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                        end = max(end, packet.pts + packet.duration - (stream.start_time or 0))
                        packet.stream = output.streams[0]
                        output.mux(packet)
                offset = end
    return copy

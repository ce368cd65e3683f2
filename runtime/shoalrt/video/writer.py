"""H.264 video that plays in a browser, and still plays if the program is killed."""

from fractions import Fraction
from pathlib import Path

import av
import cv2

from shoalrt.arrays import Image

TIME_BASE = Fraction(1, 90000)
MUXER = {
    # Fragments are playable as they land; a clean close turns them into an ordinary MP4.
    "movflags": "hybrid_fragmented+frag_keyframe",
    "frag_duration": "500000",
    "flush_packets": "1",
}
FAST = {"preset": "ultrafast", "tune": "zerolatency", "crf": "25", "g": "60"}
BT709, SMPTE170M, LIMITED_RANGE = 1, 6, 1


class VideoWriter:
    """Takes RGB pictures of one even size, each at its own time."""

    def __init__(self, path: Path, width: int, height: int, x264: dict[str, str] = FAST) -> None:
        self._container = av.open(str(path.resolve()), "w", "mp4", container_options=MUXER)
        self._stream = self._container.add_stream("libx264", rate=30, options=dict(x264))
        self._stream.time_base = TIME_BASE
        codec = self._stream.codec_context
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.time_base = TIME_BASE
        # OpenCV's conversion is several times as fast as FFmpeg's, and always uses this matrix.
        codec.colorspace, codec.color_range = SMPTE170M, LIMITED_RANGE
        codec.color_primaries = codec.color_trc = BT709
        self._pts = -1

    def write(self, image: Image, time_s: float) -> None:
        planes: Image = cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(planes, format="yuv420p")
        self._pts = max(round(time_s / TIME_BASE), self._pts + 1)
        frame.pts, frame.time_base = self._pts, TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._container:
            self._container.mux(self._stream.encode(None))

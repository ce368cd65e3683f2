"""The bundled clip of simulated fish."""

from contextlib import closing
from pathlib import Path

from shoalrt.arrays import Image
from shoalrt.video.file import VideoFile

CLIP = Path(__file__).with_name("assets") / "simulated-school.mp4"


def demo_picture(width: int, height: int) -> Image:
    """Its first frame: a known picture with fish in it, for checking graphs and engines."""
    with closing(VideoFile(CLIP)) as video:
        return next(video.frames()).resized(width, height)

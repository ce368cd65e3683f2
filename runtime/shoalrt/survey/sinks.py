"""The outputs that are written only on request: the overlay, masks and density maps."""

from pathlib import Path

import cv2
import numpy as np

from shoalrt.enhance import VideoEnhancer
from shoalrt.frame import Gap
from shoalrt.overlay import clock_text, draw, draw_caption
from shoalrt.result import Result
from shoalrt.stream import Event
from shoalrt.video.writer import VideoWriter


class OverlayVideo:
    def __init__(self, path: Path, size: tuple[int, int], note: str, *, enhance: bool) -> None:
        self._writer, self._size, self._note = VideoWriter(path, *size), size, note
        self._enhancer = VideoEnhancer() if enhance else None

    def write(self, event: Event) -> None:
        if isinstance(event, Gap):  # or a player would hold the last count through the outage
            picture, time_s = np.zeros((*self._size[::-1], 3), np.uint8), event.time_s
            draw_caption(picture, ["no signal", clock_text(time_s)])
        else:
            picture, time_s = event.frame.resized(*self._size), event.frame.time_s
            picture = self._enhancer(picture, time_s) if self._enhancer else picture
            draw(picture, event, self._note)
        self._writer.write(picture, time_s)

    def close(self) -> None:
        self._writer.close()


def save_mask(folder: Path, event: Event) -> None:
    _save(folder, event, "mask", ".png")


def save_density(folder: Path, event: Event) -> None:
    _save(folder, event, "density", ".tif")


def _save(folder: Path, event: Event, name: str, suffix: str) -> None:
    if isinstance(event, Result) and event.status == "ok":
        folder.mkdir(exist_ok=True)
        draft = folder / ".part"  # so that no stop leaves half a picture under a frame's name
        draft.write_bytes(cv2.imencode(suffix, getattr(event, name))[1].tobytes())
        draft.replace(folder / f"{event.frame.index:06}{suffix}")

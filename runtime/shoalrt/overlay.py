"""Drawing a result on its frame."""

from collections.abc import Sequence

import cv2
import numpy as np

from shoalrt.arrays import Floats, Image, Mask
from shoalrt.frame import Frame
from shoalrt.result import Result

LONG_SIDE, SHORT_SIDE = 1280, 720
"""Encoding 1080p would take longer than the analysis."""
OUTLINES = ((255, 220, 0), (255, 90, 200), (0, 230, 255), (255, 140, 40), (150, 255, 90))
HEAT = np.array([255, 40, 20], np.float32)
HALF_HEAT = 0.06
"""The fish per cell at which the heat is half its strongest."""
FONT = cv2.FONT_HERSHEY_SIMPLEX


def overlay_size(frame: Frame) -> tuple[int, int]:
    """Width and height: the picture's, shrunk to fit 720p and made even for H.264."""
    width, height = frame.size
    scale = min(1, LONG_SIDE / max(width, height), SHORT_SIDE / min(width, height))
    return max(2, round(width * scale) // 2 * 2), max(2, round(height * scale) // 2 * 2)


def draw(picture: Image, result: Result, note: str = "") -> Image:
    """Density as red heat, the mask as outlines and the count as text, over `picture`.

    `picture` is the result's frame at any size. It is drawn on, and returned.
    """
    height, width = picture.shape[:2]
    if result.density is not None:
        _draw_heat(picture, result.density)
    if (mask := result.mask_at(width, height)) is not None:
        draw_outlines(picture, mask)
    if result.region:
        inside = result.region.mask(width, height)
        cv2.copyTo(cv2.convertScaleAbs(picture, alpha=0.5), 1 - inside, picture)
    count = result.count if result.count_smooth is None else result.count_smooth
    finding = "" if count is None else f"{count:.0f} fish in view"
    clock = clock_text(result.frame.time_s)
    draw_caption(picture, [finding if result.status == "ok" else result.status, clock, note])
    return picture


def annotated(result: Result, note: str = "") -> Image:
    """A new picture of the overlay's size, drawn on."""
    return draw(result.frame.resized(*overlay_size(result.frame)), result, note)


def jpeg(picture: Image, quality: int = 85) -> bytes:
    bgr = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def clock_text(time_s: float) -> str:
    """Such as 0:07.5, or 2:05:07.5."""
    minutes, seconds = divmod(round(time_s, 1), 60)
    hours, minutes = divmod(int(minutes), 60)
    return f"{hours}:{minutes:02}:{seconds:04.1f}" if hours else f"{minutes}:{seconds:04.1f}"


def _draw_heat(picture: Image, density: Floats) -> None:
    strength = (0.8 * density / (density + HALF_HEAT))[..., None]
    # Both layers are made at the map's size, so that full-size work is 8-bit only.
    kept, added = (
        cv2.resize(layer.astype(np.uint8), picture.shape[1::-1])
        for layer in (np.repeat(255.5 - 255 * strength, 3, 2), HEAT * strength)
    )
    cv2.add(cv2.multiply(picture, kept, scale=1 / 255), added, picture)


def draw_outlines(picture: Image, mask: Mask, colours: Sequence[Sequence[int]] = OUTLINES) -> None:
    thickness = 1 + (max(mask.shape) > 800)
    for class_id in range(1, int(mask.max()) + 1):
        region = (mask == class_id).view(np.uint8)
        outlines, _ = cv2.findContours(region, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.polylines(picture, outlines, True, colours[(class_id - 1) % len(colours)], thickness)


def draw_caption(picture: Image, parts: Sequence[str]) -> None:
    """White on a dark band at the bottom left."""
    text = "   ".join(filter(None, parts))
    scale = max(0.4, picture.shape[1] / 1600)
    (width, height), _ = cv2.getTextSize(text, FONT, scale, 1)
    margin = height // 2
    picture[-(height + 2 * margin) :, : width + 2 * margin] //= 4
    corner = margin, len(picture) - margin
    cv2.putText(picture, text, corner, FONT, scale, (255, 255, 255), 1, cv2.LINE_AA)

"""Tiny pictures and label files."""

import io
import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

from shoalrt.errors import InputError
from shoalrt_export.data.formats import read_dataset

WIDTH, HEIGHT = 40, 20


def write(path: Path, content) -> Path:
    """Bytes and text as they are, an array or a Pillow image as an image, the rest as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = PIL.Image.fromarray(content)
    if isinstance(content, PIL.Image.Image):
        content.save(path)
    elif isinstance(content, bytes):
        path.write_bytes(content)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return path


def picture(path: Path) -> Path:
    return write(path, np.full((HEIGHT, WIDTH, 3), 90, np.uint8))


def png(pixels: np.ndarray) -> bytes:
    file = io.BytesIO()
    PIL.Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def blocks(*boxes, dtype=np.uint8) -> np.ndarray:
    """A mask of (left, top, right, bottom, value) blocks."""
    mask = np.zeros((HEIGHT, WIDTH), dtype)
    for left, top, right, bottom, value in boxes:
        mask[top:bottom, left:right] = value
    return mask


def corners(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def shape(kind, points, label="fish", **more):
    return {"label": label, "points": points, "shape_type": kind, "group_id": None, **more}


def labelme(folder: Path, *shapes, name="a", **more) -> Path:
    picture(folder / f"{name}.jpg")
    size = {"imageWidth": WIDTH, "imageHeight": HEIGHT}
    write(folder / f"{name}.json", {"shapes": shapes, "imagePath": f"{name}.jpg"} | size | more)
    return folder


def only(path: Path, classes=None):
    """The example in a set of one picture."""
    (sample,) = read_dataset([path], classes).samples
    return sample.load()


def refusal(path: Path, classes=None) -> str:
    with pytest.raises(InputError) as caught:
        read_dataset([path], classes)
    return str(caught.value)

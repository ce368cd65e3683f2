import struct
import zlib

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags

from tests.data.builders import blocks, corners, only, png, refusal, shape, write

STORED = blocks((2, 4, 10, 8, 255))


def turned(path, orientation):
    exif = PIL.Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path.parent.mkdir(exist_ok=True)
    PIL.Image.fromarray(STORED).save(path, exif=exif, quality=95 if path.suffix != ".tif" else None)


def assert_on_the_fish(example):
    bright = example.image[..., 0] > 127
    assert_array_equal(example.mask, bright)
    if example.points is not None:
        assert example.points.tolist() == [(np.argwhere(bright).mean(0)[::-1] + 0.5).tolist()]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_of_the_stored_size_turn_with_the_picture(tmp_path, orientation):
    turned(tmp_path / "shapes/a.jpg", orientation)
    shapes = [shape("polygon", corners(2, 4, 10, 8))]
    write(tmp_path / "shapes/a.json", {"shapes": shapes, "imageWidth": 40, "imageHeight": 20})
    assert_on_the_fish(only(tmp_path / "shapes"))
    turned(tmp_path / "images/a.jpg", orientation)
    write(tmp_path / "masks/a.png", STORED)
    assert_on_the_fish(only(tmp_path))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize(("orientation", "box"), [(3, (30, 12, 38, 16)), (6, (12, 2, 16, 10))])
def test_other_labels_are_upright(tmp_path, suffix, orientation, box):
    turned(tmp_path / f"a.{suffix}", orientation)
    write(tmp_path / "a.json", {"shapes": [shape("polygon", corners(*box))]})
    assert_on_the_fish(only(tmp_path))


def test_label_studio_sizes_are_not_believed(tmp_path):
    turned(tmp_path / "a.jpg", 6)
    images = [{"id": 0, "file_name": "a.jpg", "width": 40, "height": 20}]
    file = {"images": images, "annotations": [], "info": {"contributor": "Label Studio"}}
    assert "EXIF rotation" in refusal(write(tmp_path / "result.json", file))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "bmp", "tif"])
def test_truncated_pictures(tmp_path, suffix):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    path = write(tmp_path / f"images/a.{suffix}", noise)
    write(path, path.read_bytes()[: path.stat().st_size * 2 // 3])
    write(tmp_path / "points.json", {"a": []})
    assert f"a.{suffix}: damaged" in refusal(tmp_path)


@pytest.mark.parametrize("side", [9_000, 12_000, 100_000])
def test_huge_pictures_are_refused_from_their_header(tmp_path, side):
    small = png(STORED)
    header = b"IHDR" + struct.pack(">II", side, side) + small[24:29]
    huge = small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:]
    write(tmp_path / "images/a.png", huge)
    write(tmp_path / "points.json", {"a": []})
    assert "limit of 80 megapixels" in refusal(tmp_path)

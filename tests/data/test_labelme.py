import pickle
from base64 import b64encode

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shoalrt_export.data.formats import read_dataset
from tests.data.builders import blocks, corners, labelme, only, picture, png, refusal, shape, write

BODY = shape("polygon", corners(2, 4, 10, 8))


@pytest.mark.parametrize(
    ("shapes", "points", "mask"),
    [
        ([], [], []),
        ([BODY], [[6, 6]], [(2, 4, 10, 8, 1)]),
        ([shape("point", [[3, 5]])], [[3, 5]], None),
        ([shape("rectangle", [[10, 8], [2, 4]])], [[6, 6]], None),
        ([shape("circle", [[6, 6], [7, 6]])], [[6, 6]], [(5, 5, 7, 7, 1)]),
        (
            [
                shape("polygon", corners(20, 4, 22, 6), group_id=0),
                BODY | {"group_id": 0},
                shape("polygon", corners(30, 0, 32, 2), group_id=1),
            ],
            [[6, 6], [31, 1]],
            [(2, 4, 10, 8, 1), (20, 4, 22, 6, 1), (30, 0, 32, 2, 1)],
        ),
        ([BODY, shape("point", [[3, 5]])], [[3, 5]], [(2, 4, 10, 8, 1)]),
        ([BODY, shape("point", [[11, 5]])], [[11, 5]], [(2, 4, 10, 8, 1)]),
        ([BODY, shape("point", [[30, 5]])], [[30, 5], [6, 6]], [(2, 4, 10, 8, 1)]),
        ([BODY, shape("points", [[3, 5], [9, 5]])], [[3, 5], [9, 5]], [(2, 4, 10, 8, 1)]),
        ([BODY, BODY, shape("point", [[3, 5]])], [[3, 5], [6, 6]], [(2, 4, 10, 8, 1)]),
        ([BODY, shape("rectangle", [[2, 4], [11, 8]])], [[6, 6]], [(2, 4, 10, 8, 1)]),
        (
            [BODY, shape("rectangle", [[8, 4], [20, 8]])],
            [[6, 6], [14, 6]],
            [(8, 4, 20, 8, 255), (2, 4, 10, 8, 1)],
        ),
        (
            [
                BODY,
                shape("polygon", corners(2, 4, 4, 6), "_background_"),
                shape("rectangle", [[20, 0], [30, 5]], "__ignore__"),
            ],
            [[6, 6]],
            [(2, 4, 10, 8, 1), (2, 4, 4, 6, 0), (20, 0, 30, 5, 255)],
        ),
        ([shape("polygon", corners(-2, -1, 4, 2))], [[2, 1]], [(0, 0, 4, 2, 1)]),
    ],
)
def test_shapes(tmp_path, shapes, points, mask):
    example = only(labelme(tmp_path, *shapes))
    assert example.points.tolist() == points
    assert_array_equal(example.mask, None if mask is None else blocks(*mask))


def test_a_circle_may_cross_the_edge(tmp_path):
    mask = only(labelme(tmp_path, shape("circle", [[0, 10], [8, 10]]))).mask
    y, x = np.indices(mask.shape) + 0.5
    assert_array_equal(mask, np.hypot(x, y - 10) < 8)


def test_mask_shape(tmp_path):
    pixels = b64encode(png(np.ones((4, 8), np.uint8))).decode()
    example = only(labelme(tmp_path, shape("mask", [[2, 4], [9, 7]], mask=pixels)))
    assert_array_equal(example.mask, blocks((2, 4, 10, 8, 1)))
    assert example.points.tolist() == [[6, 6]]


@pytest.mark.parametrize(("other", "mask"), [(BODY, blocks()), (shape("point", [[1, 1]]), None)])
def test_an_empty_frame_has_the_labels_that_its_set_has(tmp_path, other, mask):
    labelme(labelme(tmp_path), other, name="b")
    empty = read_dataset([tmp_path]).samples[0].load()
    assert empty.points.shape == (0, 2)
    assert_array_equal(empty.mask, mask)


@pytest.mark.parametrize("written", ["..\\Bilder\\ØRRET.jpg", "C:\\Users\\x\\ørret.JPG"])
def test_windows_paths(tmp_path, written):
    image = picture(tmp_path / ("Bilder" if written[0] == "." else "labels") / "ørret.JPG")
    write(tmp_path / "labels/x.json", {"shapes": [BODY], "imagePath": written})
    assert [sample.image_path for sample in read_dataset([tmp_path]).samples] == [image]


def test_renamed_pair_and_other_programs_files(tmp_path):
    write(tmp_path / "notes.json", {"dive": 3})
    assert only(labelme(tmp_path, BODY, imagePath="old.jpg")).points.tolist() == [[6, 6]]


def test_embedded_picture(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(20, 40, 3), dtype=np.uint8)
    data = b64encode(png(pixels)).decode()
    write(tmp_path / "a.json", {"shapes": [BODY], "imagePath": "a.png", "imageData": data})
    example = pickle.loads(pickle.dumps(read_dataset([tmp_path]).samples[0])).load()
    assert_array_equal(example.image, pixels)
    assert_array_equal(example.mask, blocks((2, 4, 10, 8, 1)))


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (shape("polygon", [[1, 1], [2, 2]]), "too few points"),
        (shape("line", [[1, 1], [2, 2]]), "shapes.0.shape_type"),
        (shape("polygon", corners(0, 0, 1e12, 5)), "outside"),
        (shape("circle", [[90, 10], [91, 10]]), "outside"),
        (shape("point", [[1, 1]], label=" "), "shapes.0.label"),
    ],
)
def test_bad_shapes(tmp_path, bad, cause):
    message = refusal(labelme(tmp_path, bad))
    assert "a.json" in message and cause in message


def test_two_files_for_one_picture(tmp_path):
    labelme(labelme(tmp_path, BODY), BODY, name="b", imagePath="a.jpg")
    assert "b.json: labels a.jpg, and so does a.json" in refusal(tmp_path)

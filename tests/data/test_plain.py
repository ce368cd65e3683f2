import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal

from shoalrt_export.data.formats import read_dataset
from tests.data.builders import blocks, only, picture, refusal, write

FISH = blocks((2, 3, 10, 7, 1))


def paletted(indices, *colours):
    image = PIL.Image.fromarray(indices)
    image.putpalette([level for colour in colours for level in colour])
    return image


def with_masks(folder, *masks):
    for index, mask in enumerate(masks):
        picture(folder / f"images/{index}.jpg")
        write(folder / f"masks/{index}.png", mask)
    return folder


def test_a_missing_label_is_not_an_empty_one(tmp_path, caplog):
    for name in "abcde":
        picture(tmp_path / f"images/{name}.jpg")
    write(tmp_path / "masks/d.png", FISH)
    write(tmp_path / "points.json", {"a": [[1.5, 2]], "b.jpg": []})
    write(tmp_path / "boxes.json", {"a": [[0, 0, 9, 9]], "c": [[2, 4, 10, 8]]})
    a, b, c, d = (sample.load() for sample in read_dataset([tmp_path]).samples)
    assert [e.points.tolist() for e in (a, b, c)] == [[[1.5, 2]], [], [[6, 6]]]
    assert b.points.shape == (0, 2) and b.points.dtype == np.float32
    assert a.mask is b.mask is c.mask is d.points is None
    assert_array_equal(d.mask, FISH, strict=True)
    assert "e.jpg" in caplog.text


@pytest.mark.parametrize(
    "mask",
    [
        FISH * 255,
        FISH.astype(bool),
        FISH.astype(np.uint16) * 65535,
        FISH.astype(np.uint16) * 256,
        FISH[..., None] * np.uint8([255, 255, 255]),
        FISH[..., None] * np.uint8([0, 0, 200]),
        FISH[..., None] * np.uint8([9, 0, 0, 255]),
        paletted(FISH, (0, 0, 0), (128, 0, 0)),
        paletted(FISH, (68, 1, 84), (253, 231, 37)),
        paletted(1 - FISH, (255, 255, 255), (0, 0, 0)),
        blocks((2, 3, 5, 7, 1), (5, 3, 10, 7, 2)),
    ],
)
def test_masks_mean_the_same_however_they_were_saved(tmp_path, mask):
    assert_array_equal(only(with_masks(tmp_path, mask)).mask, FISH, strict=True)


def test_white_is_ignored_only_in_a_set_that_uses_it_beside_fish(tmp_path):
    mixed = read_dataset([with_masks(tmp_path / "a", FISH, FISH * 255)])
    assert [sample.read_mask().max() for sample in mixed.samples] == [1, 1]
    both = blocks((0, 0, 2, 2, 1), (5, 5, 7, 7, 255))
    first, second = read_dataset([with_masks(tmp_path / "b", both, FISH * 255)]).samples
    assert_array_equal(first.read_mask(), both)
    assert_array_equal(second.read_mask(), FISH * 255)


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (FISH[:10], "made for a 40x10 picture, but the picture is 40x20"),
        (blocks((0, 0, 4, 4, 190), (1, 1, 3, 3, 255)), "shades of grey"),
        (FISH + 1, "no black background"),
        (FISH[..., None] * np.uint8([0, 0, 0, 255]), "black and transparent"),
        (b"", "damaged"),
    ],
)
def test_unclear_masks_are_refused(tmp_path, mask, cause):
    message = refusal(with_masks(tmp_path, mask))
    assert "0.png" in message and cause in message


def test_empty_point_lists_are_no_mask_labels(tmp_path):
    picture(tmp_path / "images/a.jpg")
    write(tmp_path / "points.json", {"a": []})
    assert only(tmp_path).mask is None


def test_jpeg_masks_are_refused(tmp_path):
    picture(tmp_path / "images/a.jpg")
    write(tmp_path / "masks/a.jpg", FISH * 255)
    assert "Save it as PNG" in refusal(tmp_path)


def test_small_overshoots_are_clipped(tmp_path):
    picture(tmp_path / "images/a.jpg")
    write(tmp_path / "points.json", {"a": [[-1, 20], [41, 3]]})
    assert_array_equal(only(tmp_path).points, np.float32([[0, 19.99], [39.99, 3]]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": [[60, 3]]}', "(60, 3) lies outside the 40x20 picture"),
        ('{"a": [[NaN, 3]]}', "finite"),
        ('{"a": [[1, 2, 3]]}', "at most 2"),
        ('{"a": [], "b": []}', "'b' was not found"),
        ('{"a": [], "A.jpg": []}', "are one picture"),
        ("[[1, 2]]", "not a table"),
        ('{"a": [[1, 2],\n]}', "not valid JSON at line 2"),
    ],
)
def test_bad_points_are_refused(tmp_path, text, cause):
    picture(tmp_path / "images/a.jpg")
    write(tmp_path / "points.json", text)
    message = refusal(tmp_path)
    assert "points.json" in message and cause in message

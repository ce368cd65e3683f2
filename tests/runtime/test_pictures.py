"""Geometry and drawing: masks, resizing, the overlay and the enhancement."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoalrt import Frame, Result
from shoalrt.enhance import VideoEnhancer, colour_curves, enhance
from shoalrt.overlay import OUTLINES, draw, overlay_size
from shoalrt.resize import resize
from shoalrt.result import class_ids


@pytest.mark.parametrize("size", [(1920, 1080), (3840, 2160), (1279, 719), (480, 854)])
def test_a_rectangle_comes_back_within_a_model_pixel(size):
    width, height = size
    box = np.array([width // 5, height // 3, width // 2, height // 2])
    image = np.zeros((height, width, 3), np.uint8)
    image[box[1] : box[1] + box[3], box[0] : box[0] + box[2]] = 255
    seen = cv2.resize(resize(image, 640, 384), (160, 96), interpolation=cv2.INTER_AREA)
    mask = class_ids(seen[None, ..., 0].astype(np.float32) - 127.5, width, height)
    assert (np.abs(cv2.boundingRect(mask) - box) <= np.ceil([width / 640, height / 384] * 2)).all()


@given(st.integers(1, 5), st.integers(0, 99))
def test_class_ids_are_the_best_of_background_and_the_classes(classes, seed):
    scores = np.random.default_rng(seed).normal(-0.5, 1, (classes, 6, 9)).astype(np.float32)
    expected = np.concatenate([np.zeros((1, 6, 9)), scores]).argmax(0)
    assert np.array_equal(class_ids(scores.copy(), 9, 6), expected)


@given(st.integers(1, 8192), st.integers(1, 4320))
def test_an_overlay_is_even_and_fits_720p(width, height):
    size = overlay_size(Frame(np.broadcast_to(0, (height, width, 3))))
    assert all(side >= 2 and side % 2 == 0 for side in size)
    assert max(size) <= 1280 and min(size) <= 720


def test_the_overlay_marks_the_fish_and_nothing_else():
    scores, density = np.full((1, 48, 80), -9, np.float32), np.zeros((24, 40), np.float32)
    scores[0, 8:16, 40:60], density[5:7, 24:26] = 9, 0.25
    water = np.full((192, 320, 3), 100, np.uint8)
    picture = draw(water.copy(), Result(Frame(water), "cpu", 1.0, None, density, scores))
    assert cv2.boundingRect((picture == OUTLINES[0]).all(2).view(np.uint8)) == (160, 32, 80, 32)
    assert picture[48, 200, 0] > 180 > 80 > picture[48, 200, 2]
    assert (picture[70:160] == 100).all() and picture[170:, :100].max() > 200


def test_colour_curves_follow_equation_2():
    image = np.zeros((2, 2, 3), np.uint8)
    image[..., 0] = [[10, 20], [30, 100]]  # 75% dark, mean 40: shifted by 0.4 * 88
    image[..., 1] = [[50, 80], [120, 150]]  # mean 100: the minimum stays
    image[..., 2] = [[150, 190], [210, 250]]  # mean 200: the maximum stays
    curves = colour_curves(image)
    assert curves[[10, 100], 0] == pytest.approx([45.2, 135.2])
    assert curves[[50, 100, 150], 1] == pytest.approx([50, 128, 206])
    assert curves[[150, 200, 250], 2] == pytest.approx([6, 128, 250])


@pytest.mark.parametrize("level", [0, 41, 128, 255])
def test_a_flat_picture_stays_flat(level):
    assert np.ptp(enhance(np.full((32, 32, 3), level, np.uint8)), axis=(0, 1)).max() == 0


def test_enhancement_removes_a_cast_and_raises_contrast():
    ramp = np.linspace(-15, 15, 64)[:, None, None] * np.ones((1, 64, 1))
    murky = (ramp + np.array([70, 150, 110])).astype(np.uint8)
    clear = enhance(murky)
    assert np.ptp(clear.mean((0, 1))) < 8 and clear[..., 1].std() > 1.5 * murky[..., 1].std()


def test_video_does_not_flicker_at_the_dark_switch():
    def frame(dark_rows):
        image = np.full((100, 64, 3), 90, np.uint8)
        image[:dark_rows] = 30
        return image

    assert abs(enhance(frame(69)).mean() - enhance(frame(71)).mean()) > 10
    enhancer = VideoEnhancer()
    means = [enhancer(frame(69 + 2 * (n % 2)), n / 30).mean() for n in range(10)]
    assert np.abs(np.diff(means)).max() < 6

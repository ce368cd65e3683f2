import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from shoalrt_export.data.formats.patches import Patch, fill_polygon, inner_point, paint_mask
from shoalrt_export.data.formats.pictures import Canvas

CANVAS = Canvas(12, 9)


def encloses(vertices, x, y):
    """Whether a ray to the left crosses an odd number of edges."""
    edges = zip(vertices, np.roll(vertices, -1, axis=0), strict=True)
    crossed = [
        (y0 <= y) != (y1 <= y) and x0 + (y - y0) * (x1 - x0) / (y1 - y0) <= x
        for (x0, y0), (x1, y1) in edges
    ]
    return sum(crossed) % 2


@given(st.integers(0, 2**32), st.integers(3, 8))
def test_polygons_cover_the_pixels_whose_centres_they_enclose(seed, corners):
    vertices = np.random.default_rng(seed).uniform(-4, 15, (corners, 2))
    expected = [[encloses(vertices, x + 0.5, y + 0.5) for x in range(12)] for y in range(9)]
    assert_array_equal(paint_mask(CANVAS, [(fill_polygon(vertices), 1)]), expected)


@given(arrays(bool, (9, 12)))
def test_patches_keep_their_pixels_and_hold_their_point(pixels):
    patch = Patch.of(pixels)
    assert_array_equal(paint_mask(CANVAS, [(patch, 1)]), pixels)
    point = inner_point([patch], CANVAS)
    assert (point is not None and pixels[int(point[1]), int(point[0])]) == pixels.any()


def test_the_point_of_a_bent_fish_is_on_it():
    pixels = np.zeros((9, 12), bool)
    pixels[0, :7] = pixels[:4, 0] = pixels[:4, 6] = pixels[8, 11] = True
    assert inner_point([Patch.of(pixels)], CANVAS).tolist() == [3.5, 0.5]

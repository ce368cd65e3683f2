import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shoalrt_export.data.composites import mosaic, pasted
from shoalrt_export.data.sample import IGNORE, Example


def square(size, x, y, level=200, reach=3):
    """One square fish of this grey level, on black."""
    mask = np.zeros(size[::-1], np.uint8)
    mask[max(y - reach, 0) : y + reach, max(x - reach, 0) : x + reach] = 1
    return Example(np.dstack([mask * level] * 3), mask, np.float32([[x, y]]))


@given(st.integers(0, 99), st.sampled_from([(32, 32), (320, 192), (640, 384)]))
def test_a_mosaics_labels_stay_on_its_fish(seed, size):
    rng, areas = np.random.default_rng(seed), []

    def draw(part):
        areas.append(np.prod(part))
        return square(part, *rng.integers(part))

    whole = mosaic(draw, size, rng)
    xs, ys = whole.points.astype(int).T
    assert 2 <= len(areas) <= 4 and sum(areas) == np.prod(size) and len(xs) == len(areas)
    assert whole.mask[ys, xs].all() and np.array_equal(whole.image[..., 0], whole.mask * 200)


def test_a_mosaic_claims_no_label_that_a_part_lacks():
    kinds = iter([("mask", "points"), ("points",), ("mask",), ("mask",)])

    def draw(part):
        fish, has = square(part, 5, 5), next(kinds)
        return Example(
            fish.image, *(getattr(fish, k) if k in has else None for k in ("mask", "points"))
        )

    whole = mosaic(draw, (64, 64), np.random.default_rng(0))
    assert whole.points is None and set(np.unique(whole.mask)) == {0, 1, IGNORE}


def test_a_pasted_fish_hides_only_what_lies_behind_it():
    size = 128, 64
    front, hidden, clear = square(size, 20, 20, 90, 10), square(size, 22, 22), square(size, 100, 40)
    stray = np.float32([[20, 20], [70, 50]])  # the second has no outline, so it is not pasted
    back = Example(
        hidden.image + clear.image,
        hidden.mask + clear.mask,
        np.vstack([hidden.points, clear.points]),
    )
    whole = pasted(Example(front.image, front.mask, stray), back)
    assert whole.points.tolist() == [[20, 20], [100, 40]]
    assert np.array_equal(whole.mask, front.mask + clear.mask)
    assert whole.image[[22, 40], [22, 100], 0].tolist() == [90, 200]

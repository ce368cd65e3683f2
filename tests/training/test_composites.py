import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shoalrt_export.data.composites import mosaic, pasted
from shoalrt_export.data.formats import read_dataset
from shoalrt_export.data.sample import IGNORE, Example
from shoalrt_export.networks import NetworkConfig
from shoalrt_export.settings import recipe_with
from shoalrt_export.training.batches import Batches, Span
from shoalrt_export.training.recipe import RECIPES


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


def test_a_wider_input_sees_the_same_simulated_scenes_larger(labelled):
    samples = read_dataset([labelled]).samples[:1]
    recipe = recipe_with(RECIPES["edge"], {"simulated": 1, "composites": 0})
    counts = []
    for size in ((640, 384), (1280, 768)):
        batches = Batches(samples, NetworkConfig(*size), recipe, 1)
        batch = batches[Span(range(6), size)]
        assert batch.image.shape[2:0:-1] == size
        counts.append(float(batch.density.sum()))
    assert counts[0] > 30 and counts[1] == pytest.approx(counts[0], rel=0.3)  # and not four times

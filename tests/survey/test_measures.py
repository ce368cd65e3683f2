"""Picture quality, unusable pictures, regions and the shape of a shoal."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from shoalrt import Frame, InputError, Pipeline, Quality, Region, Result, shoal
from shoalrt.demo import demo_picture
from shoalrt.picture import quality
from shoalrt.picture.faults import FreezeWatch, emptiness, probe
from shoalrt.video.file import VideoFile
from shoalrt.video.writer import VideoWriter
from shoalrt_export.data.density import density_map


def test_the_scores_match_published_implementations(monkeypatch):
    y, x = np.mgrid[:80, :80]
    planes = 20 + (7 * x + 3 * y) % 60, 80 + (2 * x + 5 * y) % 120, 60 + x * y % 150
    image = np.dstack(planes).astype(np.uint8)
    assert quality.uciqe(image) == pytest.approx(18.6858, abs=1e-4)
    monkeypatch.setattr(quality, "LUMA", (0.299, 0.587, 0.144))  # FUnIE-GAN's misprint
    assert quality.uiqm(image) == pytest.approx(2.2409, abs=1e-4)


@pytest.mark.filterwarnings("error")
@given(arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9), st.just(3))))
def test_a_score_is_always_a_number(image):
    assert all(map(math.isfinite, quality.score(image)))


def test_clarity_is_the_papers_quadrants():
    scores = [(14.91, 3.21), (20, 3), (10, 4), (14.9, 3.2)]
    assert [Quality(*pair).clarity() for pair in scores] == ["high", "medium", "medium", "low"]
    assert Quality(10, 2).clarity(Quality(9, 1)) == "high"


def water(rng, shading=20, noise=2):
    ramp = np.linspace(shading, -shading, 180)[:, None, None]
    picture = np.array([20, 110, 150]) + ramp + rng.normal(0, noise, (180, 320, 1))
    return picture.round().clip(0, 255).astype(np.uint8)


def test_black_and_blank_are_told_from_dark_and_clear_water():
    rng = np.random.default_rng(0)
    lens_cap = rng.normal(4, 2, (180, 320, 3)).clip(0).astype(np.uint8)
    night = cv2.circle(lens_cap.copy(), (90, 90), 3, (60, 60, 60), cv2.FILLED)
    pictures = lens_cap, water(rng, 0, 0), night, water(rng, 0, 1), water(rng, 3, 0)
    assert [emptiness(Frame(p), None) for p in pictures] == [
        "black",
        "blank",
        None,
        None,
        None,
    ]
    assert emptiness(Frame(night), Region(exclude=[(0.2, 0.4, 0.4, 0.6)])) == "black"


def frozen_times(pictures, folder, region=None):
    """After a trip through H.264, with a keyframe every second."""
    writer = VideoWriter(folder / "a.mp4", 320, 180, {"crf": "20", "g": "15"})
    for number, picture in enumerate(pictures):
        writer.write(picture, number / 15)
    writer.close()
    watch, frames = FreezeWatch(), VideoFile(folder / "a.mp4").frames()
    return [f.time_s for f in frames if watch.frozen(probe(f, region), f.time_s)]


def test_a_picture_is_frozen_from_two_seconds_on_until_it_moves(tmp_path):
    school = demo_picture(320, 180)
    shifts = [*range(15), *[15] * 60, *range(16, 30)]
    times = frozen_times([np.roll(school, 3 * shift, 1) for shift in shifts], tmp_path)
    assert times == pytest.approx(np.arange(46, 75) / 15, abs=1e-3)


def test_still_water_is_not_frozen(tmp_path):
    rng = np.random.default_rng(0)
    pictures = [water(rng) for _ in range(75)]
    assert frozen_times(pictures, tmp_path) == []
    assert frozen_times(pictures, tmp_path, Region((0.45, 0.45, 0.55, 0.55))) == []


def test_an_excluded_clock_does_not_hide_a_freeze(tmp_path):
    school = demo_picture(320, 180)
    ticking = [cv2.putText(school.copy(), str(n), (5, 20), 0, 0.6, [255] * 3) for n in range(45)]
    assert not frozen_times(ticking, tmp_path)
    assert frozen_times(ticking, tmp_path, Region(exclude=[(0, 0, 0.25, 0.25)]))


def test_a_region_confines_mask_and_count_alike(pipeline):
    school = demo_picture(960, 540)
    whole, parts = pipeline(school), []
    triangle = (0, 0, 1, 0.2, 0.3, 1)
    for region in (Region(triangle), Region(exclude=[triangle])):
        with Pipeline(backend="cpu", region=region) as confined:
            parts.append(part := confined(school))
        inside = region.mask(960, 540)
        assert np.array_equal(part.mask, whole.mask * inside) and part.mask.any()
        assert 1 < part.count == part.density.sum()
        assert part.fish_fraction == pytest.approx(part.mask.sum() / inside.sum(), abs=0.005)
    assert parts[0].count + parts[1].count == pytest.approx(whole.count, rel=1e-5)


@pytest.mark.parametrize("size", [(1920, 1080), (640, 480)])
def test_a_rectangle_lands_on_its_pixels_at_any_size(size):
    region = Region((0.25, 0.1, 0.75, 0.9), [(0.25, 0.1, 0.5, 1)])
    expected = np.multiply([0.5, 0.1, 0.25, 0.8], size * 2).round().tolist()
    assert list(cv2.boundingRect(region.mask(*size))) == expected
    assert region.coverage(80, 48).mean() == pytest.approx(0.2, abs=0.002)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"include": (0, 0, 1920, 1080)}, "fractions"),
        ({"include": (0.5, 0.5, 0.2, 0.2)}, "not a width and height"),
        ({"include": (0, 0, math.nan, 1)}, "fractions"),
        ({"exclude": (0, 0, 1, 1)}, "Expected left"),
        ({"exclude": [(0, 0, 1, 1)]}, "leaves nothing"),
    ],
)
def test_a_bad_region_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Region(**arguments)


def test_165_gathered_fish_differ_from_162_dispersed():
    rng, size = np.random.default_rng(0), (640, 384)
    gathered = density_map(rng.normal((0.3, 0.6), 0.1, (165, 2)).clip(0, 1) * size, *size, 12)
    dispersed = density_map(rng.random((162, 2)) * size, *size, 12)
    assert shoal.crowding(gathered) > 4 * shoal.crowding(dispersed) > 20
    assert shoal.centre(gathered) == pytest.approx((0.3, 0.6), abs=0.02)
    assert shoal.centre(dispersed) == pytest.approx((0.5, 0.5), abs=0.05)


def test_crowding_counts_neighbours_and_empty_water_has_no_centre():
    density = np.zeros((48, 80), np.float32)
    empty = Result(Frame(np.zeros((9, 9, 3), np.uint8)), "cpu", 0.0, None, density.copy(), None)
    assert (empty.crowding, empty.centre) == (0, None)
    density[5, [5, 7, 9]] = density[40, 70] = 1  # three with two neighbours each, and a loner
    assert shoal.crowding(density) == pytest.approx(6 / 4)

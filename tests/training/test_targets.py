"""What the networks are taught: density maps, augmentations, simulated labels and losses."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from shoalrt_export.data.augment import AUGMENTATIONS, noise
from shoalrt_export.data.density import adaptive_sigmas, density_map
from shoalrt_export.data.sample import IGNORE, Example
from shoalrt_export.simulator.bodies import cut_out_bodies, procedural_body
from shoalrt_export.simulator.school import Fish, add_school, render, simulate
from shoalrt_export.training.batches import collate
from shoalrt_export.training.losses import batch_loss, class_shares, mask_loss, poisson_loss
from shoalrt_export.training.recipe import RECIPES

BODY = procedural_body(np.random.default_rng(0))
WATER = np.full((120, 240, 3), 120, np.float32)


@given(st.lists(st.tuples(st.floats(0, 64), st.floats(0, 40)), max_size=12))
def test_density_sums_to_the_count_at_borders_and_for_few_fish(points):
    density = density_map(np.array(points).reshape(-1, 2), 64, 40, 32)
    assert density.shape == (5, 8) and density.sum() == pytest.approx(len(points), abs=1e-4)


def test_density_is_equation_5():
    points = np.array([[100, 100], [130, 100], [100, 140], [160, 180], [300, 90]], float)
    expected, (ys, xs) = 0, np.mgrid[4:320:8, 4:480:8]
    for point in points:
        sigma = 0.3 * np.mean(sorted(math.dist(point, other) for other in points)[1:4])
        kernel = np.exp(-((xs - point[0]) ** 2 + (ys - point[1]) ** 2) / (2 * sigma**2))
        expected += kernel / kernel.sum()
    assert density_map(points, 480, 320, 999) == pytest.approx(expected, abs=1e-6)
    assert adaptive_sigmas(points, 999)[0] == pytest.approx(0.3 * (30 + 40 + 100) / 3)


@given(st.sampled_from(sorted(AUGMENTATIONS)), st.integers(0, 999))
def test_picture_mask_and_points_move_together(name, seed):
    mask = cv2.circle(np.zeros((96, 160), np.uint8), (70, 40), 9, 1, cv2.FILLED)
    image = np.repeat(60 + 150 * mask[..., None], 3, 2)
    example = Example(image, mask, np.float32([[70.5, 40.5]]))
    room = 480, 400  # for the whole disc, at the closest zoom
    moved = AUGMENTATIONS[name](example, room, np.random.default_rng(seed))
    ys, xs = np.nonzero(moved.mask)
    assert moved.points[0] == pytest.approx([xs.mean() + 0.5, ys.mean() + 0.5], abs=0.4)
    assert moved.image[ys, xs].mean() > moved.image.mean() + 15


def test_the_counting_papers_noises():
    grey = Example(np.full((200, 300, 3), 100, np.uint8), None, None)
    images = [noise(grey, (300, 200), np.random.default_rng(seed)).image for seed in range(16)]
    assert any((image / 255).var() == pytest.approx(0.001, rel=0.05) for image in images)
    assert any(np.isin(image, (0, 255)).mean() == pytest.approx(0.001, rel=0.4) for image in images)
    assert any((image == 100).all() for image in images) and (grey.image == 100).all()


def fish(x, length_px=100, **traits):
    return Fish(BODY, x, 60, length_px, 0, **({"tone": -0.7} | traits))


@pytest.mark.parametrize(
    ("school", "count"),
    [
        ([fish(60), fish(180)], 2),
        ([fish(120, 40), fish(110, 160)], 1),  # hidden
        ([fish(240)], 1),  # half in the picture
        ([fish(-25)], 0),  # only its tail
        ([fish(120, clarity=0.01)], 0),  # lost in the haze
    ],
)
def test_simulated_fish_are_labelled_by_what_shows(school, count):
    _, mask, points = render(school, WATER)
    assert len(points) == count and all(mask[int(y), int(x)] for x, y in points)


def test_a_half_hidden_fish_is_labelled_on_its_exposed_part():
    alone = render([fish(100)], WATER)[2][0]
    behind = render([fish(100), fish(190, 190)], WATER)[2][0]
    assert behind[0] < alone[0] - 5


def test_scenes_repeat_by_seed_and_range_from_empty_to_crowded():
    scenes = [simulate([BODY], 320, 192, np.random.default_rng(seed % 40)) for seed in range(41)]
    counts = [len(scene.points) for scene in scenes]
    assert min(counts) == 0 and max(counts) > 30
    assert np.array_equal(scenes[0].image, scenes[40].image)


def test_only_whole_lone_fish_are_cut_out():
    mask = np.zeros((120, 240), np.uint8)
    for centre in ((60, 30), (60, 90), (230, 60)):
        cv2.ellipse(mask, centre, (40, 12), 0, 0, 360, 1, cv2.FILLED)
    points = np.float32([[60, 30], [50, 90], [70, 90], [225, 60]])
    (body,) = cut_out_bodies(Example(WATER.astype(np.uint8), mask, points))
    assert body.area_share == pytest.approx(mask[:60, :120].sum() / 81**2)


def test_mask_loss_is_cross_entropy_over_the_labelled_pixels():
    generator = torch.Generator().manual_seed(0)
    scores = torch.randn(2, 2, 3, 5, generator=generator)
    mask = torch.randint(3, (2, 12, 20), generator=generator, dtype=torch.uint8)
    mask[0, :7] = IGNORE
    logits = F.interpolate(torch.cat([torch.zeros(2, 1, 3, 5), scores], 1), scale_factor=4)
    expected = F.cross_entropy(logits, mask.long(), ignore_index=IGNORE)
    assert mask_loss(scores, class_shares(mask, scores), dice=False) == pytest.approx(
        expected.item()
    )


def test_poisson_loss_is_zero_at_the_truth_and_sees_a_faint_haze():
    truth = torch.tensor([[0.0, 0.5, 0.5, 0.0]])
    assert poisson_loss(truth, truth) == 0
    assert poisson_loss(torch.full((1, 4000), 5e-4), torch.zeros(1, 4000)) > 0.5


def test_an_unlabelled_kind_teaches_nothing():
    both = Example(np.zeros((32, 32, 3), np.uint8), np.ones((32, 32), np.uint8), np.ones((1, 2)))
    batch = collate([replace(both, mask=None), replace(both, points=None)], 12)
    outputs = {"mask": torch.zeros(2, 1, 8, 8), "density": torch.ones(2, 1, 4, 4)}
    batch_loss(
        {k: v.requires_grad_() for k, v in outputs.items()}, batch, RECIPES["edge"]
    ).backward()
    assert outputs["mask"].grad.flatten(1).any(1).tolist() == [False, True]
    assert outputs["density"].grad.flatten(1).any(1).tolist() == [True, False]


def test_a_school_in_a_real_picture_keeps_the_labels_of_the_fish_that_it_leaves_in_view():
    grid = np.float32([(x, y) for x in range(5, 240, 10) for y in range(5, 120, 10)])
    real = Example(WATER.astype(np.uint8), np.zeros((120, 240), np.uint8), grid)
    scene = add_school(real, [BODY], np.random.default_rng(0))
    on_added = scene.mask[tuple(scene.points.astype(int).T[::-1])] > 0
    in_view = grid[scene.mask[tuple(grid.astype(int).T[::-1])] == 0]
    assert on_added.any() and len(in_view) < len(grid)
    assert np.array_equal(scene.points[: len(in_view)], in_view)
    assert add_school(replace(real, points=None), [BODY], np.random.default_rng(0)).points is None

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from shoalrt import InputError
from shoalrt.bundle import Training
from shoalrt_export.checkpoint import Checkpoint
from shoalrt_export.data.augment import rotation, warp
from shoalrt_export.data.formats import read_dataset
from shoalrt_export.data.sample import Example, Sample
from shoalrt_export.networks import Network, NetworkConfig, build
from shoalrt_export.settings import recipe_with
from shoalrt_export.training.batches import Lesson, collate
from shoalrt_export.training.echoes import echoed
from shoalrt_export.training.hints import Hints
from shoalrt_export.training.losses import batch_loss
from shoalrt_export.training.recipe import RECIPES
from shoalrt_export.training.rounding import EXPANDED_PEAK, STEP, Rounding
from shoalrt_export.training.teacher import LiveTeacher, Teacher
from shoalrt_export.training.trainer import LESSONS, Trainer

CPU = torch.device("cpu")


class Bright(Network):
    """Takes white for fish, with one fish to 400 pixels."""

    outputs = ("mask", "density")

    def forward(self, image):
        white = image[:, None, ..., 0] / 255
        return {"mask": 20 * F.avg_pool2d(white, 4) - 10, "density": F.avg_pool2d(white, 8) * 0.16}


@pytest.fixture(scope="module")
def blob(tmp_path_factory):
    """A white ellipse off the centre, and a teacher that has seen it at another size."""
    folder = tmp_path_factory.mktemp("blob")
    mask = cv2.ellipse(np.zeros((192, 320), np.uint8), (180, 85), (40, 20), 20, 0, 360, 1, -1)
    cv2.imwrite(str(folder / "a.png"), cv2.resize(mask * 255, (640, 576)))
    model = Checkpoint(Bright(NetworkConfig(320, 192)), Bright.outputs, None)
    teacher = Teacher(
        model, [Sample(folder / "a.png", "", None, None)], folder / "t", CPU, mixed=False
    )
    return Example(cv2.merge([mask * 255] * 3), mask, None), teacher


@settings(max_examples=15)
@given(st.floats(0, 360), st.floats(0.5, 1.2), st.booleans(), st.integers(0, 99))
def test_a_teachers_maps_follow_any_crop(blob, degrees, zoom, mirror, seed):
    example, teacher = blob
    linear = rotation(degrees) * zoom * np.array([-1 if mirror else 1, 1.1])
    crop = warp(example, linear, (384, 256), np.random.default_rng(seed))
    lesson = teacher.lesson(collate([crop, crop], 12, [-1, 0]))
    taught, labelled = lesson.mask[0, 1].numpy() > 0.5, crop.mask[2::4, 2::4] > 0
    assert (
        lesson.rows.tolist() == [1] and (taught & labelled).sum() > 0.75 * (taught | labelled).sum()
    )
    assert lesson.density.sum() == pytest.approx(example.mask.sum() / 400, rel=0.05)


@pytest.mark.parametrize("own", [(320, 192), (448, 256), (256, 128)])
def test_a_live_teachers_maps_fit_the_students_at_any_size_of_its_own(blob, own):
    example, _ = blob
    model = Checkpoint(Bright(NetworkConfig(*own)), Bright.outputs, None)
    teacher = LiveTeacher(model, NetworkConfig(320, 192), CPU, mixed=False)
    lesson = teacher.lesson(collate([example, example], 12))
    taught, labelled = lesson.mask[1, 1].numpy() > 0.5, example.mask[2::4, 2::4] > 0
    assert (taught & labelled).sum() > 0.85 * (taught | labelled).sum()
    seen = example.mask.mean() * own[0] * own[1] / 400
    assert lesson.density.shape == (2, 1, 24, 40)
    assert lesson.density[1].sum() == pytest.approx(seen, rel=0.02)


def test_a_teacher_fills_in_the_labels_that_a_picture_lacks():
    batch = collate([Example(np.zeros((32, 32, 3), np.uint8), None, None)], 12, [0])
    fish = torch.tensor([0.0, 1.0]).view(1, 2, 1, 1).expand(1, 2, 8, 8)
    lesson = Lesson(torch.tensor([0]), fish, torch.ones(1, 1, 4, 4), None)
    outputs = {"mask": torch.zeros(1, 1, 8, 8), "density": torch.full((1, 1, 4, 4), 0.1)}
    learning = {k: v.requires_grad_() for k, v in outputs.items()}
    batch_loss(learning, batch._replace(lesson=lesson), RECIPES["edge"]).backward()
    assert all((output.grad < 0).all() for output in outputs.values())


def test_hints_cost_nothing_for_any_linear_copy_of_the_teacher():
    torch.manual_seed(0)
    teacher, noise = torch.randn(2, 4, 4, 24, 24) + 3
    copy = nn.Conv2d(4, 6, 1)(teacher)
    assert Hints().loss([copy], teacher) < 0.1 and Hints().loss([noise], teacher) > 0.95


def test_a_run_with_a_teacher_resumes_with_that_teacher_alone(labelled, tmp_path):
    samples = [replace(s, points=None) for s in read_dataset([labelled]).samples[:8]]
    recipe = recipe_with(RECIPES["edge"], {"batch": 4, "epochs": 2, "simulated": 0})

    def trainer(teacher):
        student = Checkpoint(build("edge", width=128, height=96), ("mask", "density"), None)
        return Trainer(student, samples, [], recipe, tmp_path, CPU, teacher)

    teacher = Checkpoint.load("edge")
    trainer(teacher)  # stopped before its first step
    assert {path.stem for path in (tmp_path / LESSONS).iterdir()} == {"mask", "density", "features"}
    with pytest.raises(InputError, match="another teacher"):
        trainer(replace(teacher, training=Training(data={"other": 1})))
    list(trainer(teacher).run())
    student = Checkpoint.load(tmp_path)
    assert student.outputs == ("mask", "density") and not (tmp_path / LESSONS).exists()
    assert (student.training.taught_by, student.licences) == (teacher.training, teacher.licences)


def test_a_live_teacher_trains_a_head_that_has_no_labels_and_stores_nothing(labelled, tmp_path):
    samples = [replace(s, points=None) for s in read_dataset([labelled]).samples[:10]]
    changes = {"batch": 1, "epochs": 1, "simulated": 0, "echoes": 1, "live_teacher": True}
    recipe = recipe_with(RECIPES["edge"], changes | {"cropped": 0, "weight_decay": 0})
    student = Checkpoint(build("edge", width=128, height=96), ("mask", "density"), None)
    before = student.network.density_output.weight.clone()
    teacher = Checkpoint(Bright(NetworkConfig(192, 128)), Bright.outputs, None)
    for _ in Trainer(student, samples, [], recipe, tmp_path, CPU, teacher).run():
        assert not (tmp_path / LESSONS).exists()
    trained = Checkpoint.load(tmp_path)
    assert trained.training.examples == 20
    assert not torch.allclose(trained.network.density_output.weight, before)


@pytest.mark.parametrize("encoded", [False, True])
def test_echoes_mirror_all_of_a_batch_and_tint_only_what_is_not_encoded(encoded):
    batches = []
    for fish in np.random.default_rng(0).integers(2, size=(30, 8, 16), dtype=np.uint8):
        batch = collate([Example(cv2.merge([fish * 200] * 3), fish, None)], 12)
        maps = batch.mask[:, None]
        lesson = Lesson(torch.tensor([0]), maps, None, maps)
        batches.append(batch._replace(encoded=maps if encoded else None, lesson=lesson))

    shown = list(echoed(batches, 2, 0))
    assert 30 < len({batch.mask.numpy().tobytes() for batch in shown}) < len(shown)
    assert all(batch.image.max() == 200 for batch in shown) == encoded
    for batch in shown:
        assert torch.equal(batch.mask, (batch.image[..., 0] > 100).byte())
        for maps in (batch.lesson.mask, batch.lesson.features, *[batch.encoded] * encoded):
            assert torch.equal(maps[:, 0], batch.mask)


def test_rounding_shrinks_only_the_channels_that_pass_the_peak():
    torch.manual_seed(0)
    network = build("edge", width=64, height=64)
    rounding, norm, seen = Rounding(network), network.encoder.stages[3][0].bn1, []
    norm.register_forward_hook(lambda *given: seen.append(given[2]))
    norm.bias.data[0] = 2 * EXPANDED_PEAK
    for step in range(2):
        rounding.begin(0.9, step)
        network(torch.randint(255, (2, 64, 64, 3), dtype=torch.uint8))
        rounding.shrink(0.1)
    assert norm.weight[0] < 1 and (norm.weight[1:] == 1).all() and not (seen[1] % STEP).any()


def test_validation_images_with_no_label_for_the_student_choose_nothing(labelled, tmp_path):
    samples = [replace(s, points=None) for s in read_dataset([labelled]).samples[:6]]
    recipe = recipe_with(RECIPES["edge"], {"batch": 4, "epochs": 3, "simulated": 0})
    student = Checkpoint(build("hybrid", width=64, height=64, back_end=(8,)), ("density",), None)
    run = Trainer(
        student, samples[:4], samples[4:], recipe, tmp_path, CPU, Checkpoint.load("hybrid")
    )
    list(run.run())
    assert Checkpoint.load(tmp_path).training.examples == 12

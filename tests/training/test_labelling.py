import numpy as np
import pytest

from shoalrt import Frame, Pipeline, Result
from shoalrt.demo import CLIP
from shoalrt_export.data.formats import read_dataset
from shoalrt_export.labelling.drafts import Draft, write_draft
from shoalrt_export.labelling.selection import MostVaried
from tests.runtime.clips import write_clip


def test_selection_keeps_one_of_each_scene_however_long_the_others_last():
    rng, chosen = np.random.default_rng(0), MostVaried(4)
    for scene in [0] * 200 + [1] + [2] * 50 + [0] * 20 + [3] * 3:
        chosen.offer(scene, np.eye(4)[scene] + rng.normal(0, 0.02, 4))
    assert sorted(chosen.items) == [0, 1, 2, 3]


def test_a_blank_picture_is_never_picked(cli, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [np.full((96, 160, 3), 90, np.uint8)] * 3)
    assert "nothing to label" in cli("label", clip, "-o", tmp_path / "out", status=1).stderr


def test_a_draft_reads_back_as_the_result(tmp_path):
    scores, density = np.full((1, 1, 48, 80), -9, np.float32), np.zeros((1, 1, 24, 40), np.float32)
    scores[..., 4:30, 4:50] = 9  # a patch of three fish,
    scores[..., 12:20, 20:30] = -9  # with a hole in it
    density[0, 0, [4, 4, 12], [4, 22, 12]] = 1
    scores[..., 36:44, 60:76], density[..., 20, 34] = 9, 0.8  # a lone fish
    scores[..., 2:5, 70:73] = 9  # a speck
    frame = Frame(np.zeros((1080, 1800, 3), np.uint8))
    result = Result.from_outputs(frame, "", {"mask": scores, "density": density})
    write_draft(Draft.of("dive_000001", result), ("background", "salmon"), tmp_path)
    dataset = read_dataset([tmp_path])
    example = dataset.samples[0].load()
    assert dataset.classes == ("background", "salmon")
    assert (example.mask & result.mask).sum() / (example.mask | result.mask).sum() > 0.97
    cells = sorted((example.points // 45).tolist())
    assert cells == [[4, 4], [12, 12], [22, 4], [34, 20]]


def test_label_writes_a_set_that_agrees_with_the_model_and_never_overwrites(cli, tmp_path):
    cli("label", CLIP, "-o", tmp_path, "--frames=3")
    examples = [sample.load() for sample in read_dataset([tmp_path]).samples]
    assert len(examples) == 3
    with Pipeline() as pipeline:
        for example in examples:
            assert len(example.points) == pytest.approx(pipeline(example.image).count, rel=0.2)
    assert "not empty" in cli("label", CLIP, "-o", tmp_path, status=1).stderr

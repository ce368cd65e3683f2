import json
import pickle
import subprocess
import sys

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal

from shoalrt_export.data.formats import read_dataset
from tests.data.builders import blocks, corners, labelme, only, picture, refusal, shape, write


def species(folder, *names):
    boxes = (corners(4 * i, 0, 4 * i + 2, 2) for i in range(len(names)))
    return labelme(folder, *map(shape, ["polygon"] * len(names), boxes, names))


def ids(example):
    return example.mask[0, :8:4].tolist()


def test_classes_merge_by_name_whatever_the_order(tmp_path):
    a, b = species(tmp_path / "a", "salmon", "cod"), species(tmp_path / "b", "Salmon ", "wrasse")
    dataset = read_dataset([a, b])
    assert dataset.classes == read_dataset([b, a]).classes
    assert dataset.classes == ("background", "cod", "salmon", "wrasse")
    assert [ids(sample.load()) for sample in dataset.samples] == [[2, 1], [2, 3]]


def test_a_models_classes(tmp_path):
    species(tmp_path, "salmon", "cod")
    assert ids(only(tmp_path, ["background", "Salmon", "eel", "cod"])) == [1, 3]
    assert ids(only(tmp_path, ["background", "fish"])) == [1, 1]
    message = refusal(tmp_path, ["background", "salmon", "eel"])
    assert "a.json: the class 'cod' is not one of the model's (salmon, eel)" in message


def test_a_set_named_twice_repeats_its_samples(tmp_path):
    a, _ = species(tmp_path / "a", "cod"), species(tmp_path / "b", "cod")
    first, second, third = read_dataset([tmp_path, a / ".." / "a"]).samples
    assert first is third and (first.source, second.source) == ("a", "b")


def test_sets_get_different_short_names(tmp_path):
    folders = ["x/2024/pen", "y/2024/pen", "2025/pen", "net/labels", "reef/train"]
    dataset = read_dataset([species(tmp_path / folder, "cod") for folder in folders])
    sources = [sample.source for sample in dataset.samples]
    assert sources == ["2024/pen", "2024/pen-2", "2025/pen", "net", "reef/train"]


def test_clutter_odd_names_and_pickling(tmp_path):
    root = tmp_path / "merd å 鱼"
    picture(root / "Images/Ørret.1.JPG")
    write(root / "Masks/ørret.1.PNG", blocks((0, 0, 2, 2, 255)))
    for clutter in ("Images/._a.jpg", "Masks/.DS_Store", "Masks/Thumbs.db", "../__MACOSX/x/a.json"):
        write(root / clutter, b"\0")
    (sample,) = pickle.loads(pickle.dumps(read_dataset([tmp_path]).samples))
    assert sample.source == root.name
    assert_array_equal(sample.load().mask, blocks((0, 0, 2, 2, 1)))


def test_problems_are_reported_together(tmp_path):
    labelme(tmp_path / "a", shape("point", [[99, 1]]))
    write(labelme(tmp_path / "a", name="b") / "b.jpg", b"")
    write(labelme(tmp_path / "a", name="c") / "c.json", "{")
    write(tmp_path / "b/data.yaml", "names: [")
    lines = refusal(tmp_path).splitlines()
    for name in ("a.json", "b.jpg", "c.json", "data.yaml"):
        assert sum(name in line for line in lines) == 1
    assert len(lines) == 4


def test_a_long_report_is_cut_short(tmp_path):
    picture(tmp_path / "images/a.jpg")
    write(tmp_path / "points.json", {str(name): [] for name in range(13)})
    assert refusal(tmp_path).splitlines()[10:] == ["... and 3 more."]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gone", "no such file"), ("images", "no labels found"), ("images/a.jpg", "not a COCO")],
)
def test_paths_that_are_no_set(tmp_path, name, cause):
    picture(tmp_path / "images/a.jpg")
    assert cause in refusal(tmp_path / name)


def test_two_pictures_of_one_name(tmp_path):
    picture(tmp_path / "images/a.jpg")
    picture(tmp_path / "images/a.png")
    write(tmp_path / "points.json", {"a": []})
    assert "a.png: has the same name as a.jpg" in refusal(tmp_path)


def test_reading_and_splitting_need_no_torch():
    code = (
        "import sys, shoalrt_export.data.formats, shoalrt_export.data.splits;"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_real_sets_have_the_labels_that_their_files_hold(shared):
    folder = shared / "data" / "val"
    samples = read_dataset([folder / "suim", folder / "kelp"]).samples
    kinds = {(s.source, s.read_mask is not None, s.points is not None) for s in samples}
    assert kinds == {("suim", True, False), ("kelp", False, True)}
    stated = json.loads((folder / "kelp" / "points.json").read_bytes())
    counts = {s.image_path.stem: len(s.points) for s in samples if s.source == "kelp"}
    assert counts == {name: len(points) for name, points in stated.items()}
    stored = PIL.Image.open(folder / "suim" / "masks" / f"{samples[0].image_path.stem}.png")
    assert_array_equal(samples[0].load().mask, np.asarray(stored) != 0)

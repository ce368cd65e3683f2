import pytest
from numpy.testing import assert_allclose, assert_array_equal

from shoalrt_export.data.formats import read_dataset
from tests.data.builders import blocks, only, picture, refusal, write

BOX = "0 0.25 0.5 0.125 0.25"


def yolo(folder, text):
    picture(folder / "images/a.jpg")
    write(folder / "labels/a.txt", text)
    return folder


@pytest.mark.parametrize(
    "text", [BOX, f"\ufeff{BOX} \r\n\r\n", f"{BOX} 0.9", "0.0\t.25 5e-1 .5 .5"]
)
def test_boxes(tmp_path, text):
    example = only(yolo(tmp_path, text))
    assert example.points.tolist() == [[10, 10]] and example.mask is None


def test_polygons_and_background_frames(tmp_path):
    yolo(tmp_path, "1 0.05 0.2 0.25 0.2 0.25 0.4 0.05 0.4")
    write(tmp_path / "classes.txt", "cod\nsea bass\n")
    picture(tmp_path / "images/absent.jpg")
    picture(tmp_path / "images/empty.jpg")
    write(tmp_path / "labels/empty.txt", "")
    dataset = read_dataset([tmp_path])
    assert dataset.classes == ("background", "sea bass")
    fish, *empty = (sample.load() for sample in dataset.samples)
    assert_array_equal(fish.mask, blocks((2, 4, 10, 8, 1)))
    assert_allclose(fish.points, [[6, 6]])
    assert [(e.mask.sum(), len(e.points)) for e in empty] == [(0, 0), (0, 0)]


@pytest.mark.parametrize(
    ("layout", "settings"),
    [
        ("{kind}/{part}", "path: /gone/fish\ntrain: images/train\nval: [images/valid]\ntest:"),
        ("{part}/{kind}", "train: ../train/images\nval: ../valid/images\ntest: ../test/images"),
        ("{part}/{kind}", "train: D:\\fish\\train\\images\nval: val.txt"),
        ("{part}", "train: train\nval: valid"),
    ],
)
@pytest.mark.parametrize("names", ["names: [no]", "names:\n  0: no"])
def test_settings(tmp_path, layout, settings, names):
    for part in ("train", "valid"):
        picture(tmp_path / "pen" / layout.format(kind="images", part=part) / "a.jpg")
        write(tmp_path / "pen" / layout.format(kind="labels", part=part) / "a.txt", BOX)
    write(tmp_path / "pen/val.txt", "./valid/images/a.jpg\n")
    path = write(tmp_path / "pen/data.yaml", f"{settings}\n{names}\n")
    for given in (path, path.parent):
        dataset = read_dataset([given])
        assert dataset.classes == ("background", "no")
        found = [(s.source, s.subset, len(s.points)) for s in dataset.samples]
        assert found == [("pen", "train", 1), ("pen", "val", 1)]


def test_one_part_of_an_export_takes_its_names_from_above(tmp_path):
    write(tmp_path / "data.yaml", "names: [cod]\nkpt_shape: [1, 2]")
    dataset = read_dataset([yolo(tmp_path / "valid", f"{BOX} 0.1 0.1")])
    assert dataset.classes == ("background", "cod")
    assert dataset.samples[0].points.tolist() == [[10, 10]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 10 10 5 5", "not between 0 and 1"),
        ("0 0,5 0,5 0,1 0,1", "'0,5', not a number"),
        ("0 nan 0.5 0.1 0.1", "'nan', not a number"),
        ("0 0.5 0.5", "has 2 numbers"),
        ("4 0.5 0.5 0.1 0.1", "class 4 has no name"),
    ],
)
def test_bad_lines(tmp_path, line, cause):
    message = refusal(yolo(tmp_path, f"{BOX}\n{line}"))
    assert "a.txt, line 2" in message and cause in message


def test_misplaced_labels_do_not_pass_for_empty_water(tmp_path):
    picture(tmp_path / "images/train/a.jpg")
    write(tmp_path / "lables/train/a.txt", BOX)
    write(tmp_path / "data.yaml", "train: images/train\nnames: [cod]")
    assert "no label files were found" in refusal(tmp_path)


def test_text_that_is_not_utf8(tmp_path):
    write(tmp_path / "classes.txt", "ørret".encode("cp1252"))
    assert "classes.txt: not UTF-8" in refusal(yolo(tmp_path, BOX))

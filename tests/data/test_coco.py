import pytest
from numpy.testing import assert_array_equal

from shoalrt_export.data.formats import read_dataset
from tests.data.builders import blocks, only, picture, refusal, write

BOX = {"bbox": [2, 4, 8, 4]}
POLYGON = [2, 4, 10, 4, 10, 8, 2, 8]
RUNS = {"size": [20, 40], "counts": [44, 4, 16, 4, 16, 2, 714]}
# 44 = 12 + 32; 4; 16 needs a second digit to be positive; 0; 0; -2; 698 = 26 + 21 * 32, likewise.
PACKED = {"size": [20, 40], "counts": "\\14`000Nje0"}
RUN_BLOCKS = [(2, 4, 4, 8, 1), (4, 4, 5, 6, 1)]


def document(*annotations, name="a.jpg"):
    return {
        "images": [{"id": 7.0, "file_name": name, "width": 40, "height": 20}],
        "annotations": [{"image_id": "7", "category_id": 3} | each for each in annotations],
        "categories": [{"id": 0, "name": "unused"}, {"id": 3, "name": "cod"}],
    }


def coco(folder, *annotations):
    picture(folder / "a.jpg")
    return write(folder / "fish.json", document(*annotations))


@pytest.mark.parametrize(
    ("annotation", "count", "mask"),
    [
        ({"segmentation": [POLYGON]} | BOX, 1, [(2, 4, 10, 8, 1)]),
        ({"segmentation": POLYGON}, 1, [(2, 4, 10, 8, 1)]),
        (
            {"segmentation": [[20, 0, 22, 0, 22, 2, 20, 2], POLYGON]},
            1,
            [(2, 4, 10, 8, 1), (20, 0, 22, 2, 1)],
        ),
        ({"segmentation": RUNS}, 1, RUN_BLOCKS),
        ({"segmentation": PACKED}, 1, RUN_BLOCKS),
        ({"segmentation": RUNS, "iscrowd": 1}, None, RUN_BLOCKS),
        ({"segmentation": RUNS, "iscrowd": 1, "attributes": {"occluded": False}}, 1, RUN_BLOCKS),
    ],
)
def test_outlines(tmp_path, annotation, count, mask):
    example = only(coco(tmp_path, annotation))
    assert_array_equal(example.mask, blocks(*mask))
    assert (None if example.points is None else len(example.points)) == count


@pytest.mark.parametrize(
    "annotation", [BOX, BOX | {"segmentation": []}, {"keypoints": [2, 6, 2, 0, 0, 0, 10, 6, 1]}]
)
def test_boxes_and_keypoints_give_only_points(tmp_path, annotation):
    example = only(coco(tmp_path, annotation))
    assert example.points.tolist() == [[6, 6]] and example.mask is None


@pytest.mark.parametrize(
    ("pictures", "labels"),
    [
        ("{}", "{}/_annotations.coco.json"),
        ("{}2017", "annotations/instances_{}2017.json"),
        ("images/{}", "annotations/{}.json"),
    ],
)
def test_layouts_with_a_split(tmp_path, pictures, labels):
    root = tmp_path / "pen"
    paths = [picture(root / pictures.format(part) / "a.jpg") for part in ("train", "valid")]
    write(root / labels.format("train"), document(BOX))
    write(root / labels.format("valid"), document())
    dataset = read_dataset([root])
    assert dataset.classes == ("background", "cod")
    assert [(s.image_path, s.source, s.subset, len(s.points)) for s in dataset.samples] == [
        (paths[0], "pen", "train", 1),
        (paths[1], "pen", "val", 0),
    ]


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (BOX | {"category_id": 9}, "no category has the id 9"),
        (BOX | {"image_id": 8}, "no image has the id 8"),
        ({"segmentation": [POLYGON[:-1]]}, "odd number"),
        ({"segmentation": RUNS | {"counts": [1, 2]}}, "do not fill 40x20"),
        ({"segmentation": RUNS | {"size": [40, 20]}}, "not 40x20"),
        ({"bbox": [1, 2]}, "no outline"),
    ],
)
def test_bad_annotations(tmp_path, annotation, cause):
    message = refusal(coco(tmp_path, annotation))
    assert "fish.json" in message and cause in message


def test_missing_picture(tmp_path):
    assert "'a.jpg' was not found" in refusal(write(tmp_path / "fish.json", document(BOX)))

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_array_equal

from shoalrt_export.data.formats import read_dataset
from tests.data.builders import blocks, only, picture, refusal, write

INDICES = blocks((0, 0, 4, 4, 1), (10, 0, 14, 4, 2), (20, 0, 24, 4, 255))
BY_NAME = blocks((0, 0, 4, 4, 2), (10, 0, 14, 4, 1), (20, 0, 24, 4, 255))
PALETTE = np.zeros((256, 3), np.uint8)
PALETTE[[1, 2, 255]] = (128, 0, 0), (0, 128, 0), (224, 224, 192)
XML = """<annotation><size><width>{width}</width><height>20</height></size>
<object><name>cod</name>
<part><bndbox><xmin>0</xmin><ymin>0</ymin><xmax>1</xmax><ymax>1</ymax></bndbox></part>
<bndbox><xmin>{left}</xmin><ymin>4</ymin><xmax>10</xmax><ymax>8</ymax></bndbox></object>
</annotation>"""


def voc(folder, mask, **texts):
    picture(folder / "JPEGImages/a.jpg")
    write(folder / "SegmentationClass/a.png", mask)
    for name, text in texts.items():
        write(folder / f"{name}.txt", text)
    return folder


@pytest.mark.parametrize("mode", ["P", "L", "RGB"])
@pytest.mark.parametrize(
    "legend",
    [
        {"class_names": "_background_\nsalmon\ncod"},
        {"class_names": "\ufeff__ignore__\r\n_background_\r\nsalmon \r\ncod\r\n\r\n"},
        {"class_names": "salmon\ncod\n"},
        {"labelmap": "# label:color\nbackground:0,0,0::\nsalmon:128,0,0::\ncod:0,128,0::\n"},
    ],
)
def test_classes_and_ignored_pixels(tmp_path, mode, legend):
    mask = PIL.Image.fromarray(PALETTE[INDICES] if mode == "RGB" else INDICES)
    if mode == "P":
        mask.putpalette(PALETTE.tobytes())
    dataset = read_dataset([voc(tmp_path, mask, **legend)])
    assert dataset.classes == ("background", "cod", "salmon")
    assert_array_equal(dataset.samples[0].read_mask(), BY_NAME)
    assert dataset.samples[0].points is None


def test_black_and_white_masks_are_not_all_ignored(tmp_path):
    voc(tmp_path, blocks((0, 0, 4, 4, 255)), class_names="_background_\nsalmon")
    assert_array_equal(only(tmp_path).mask, blocks((0, 0, 4, 4, 1)))


@pytest.mark.parametrize(
    ("mask", "legend", "cause"),
    [
        (INDICES, {}, "Name them in class_names.txt"),
        (INDICES, {"class_names": "_background_\ncod"}, "value 2 is not among"),
        (PALETTE[INDICES], {"labelmap": "cod:128,0,0::"}, "colour (0, 128, 0) is not among"),
        (INDICES, {"labelmap": "cod:red::"}, "line 1"),
        (blocks((0, 0, 4, 4, 255)), {"class_names": "cod\nsalmon"}, "value 255"),
    ],
)
def test_values_need_names(tmp_path, mask, legend, cause):
    assert cause in refusal(voc(tmp_path, mask, **legend))


def test_instances_give_points(tmp_path):
    write(tmp_path / "SegmentationObject/a.png", INDICES)
    assert only(voc(tmp_path, blocks((0, 0, 14, 4, 1)))).points.tolist() == [[2, 2], [12, 2]]


@pytest.mark.parametrize(("images", "labels"), [("JPEGImages", "Annotations"), (".", ".")])
@pytest.mark.parametrize("width", [40, 0])
def test_boxes_give_only_points(tmp_path, images, labels, width):
    picture(tmp_path / images / "a.jpg")
    write(tmp_path / labels / "a.xml", XML.format(width=width, left=2))
    example = only(tmp_path)
    assert example.points.tolist() == [[6, 6]] and example.mask is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (XML.format(width=80, left=2), "80x20"),
        (XML.format(width=40, left="2,5"), "bndbox/xmin is '2,5'"),
        (XML[:50], "not valid XML"),
        ("<annotations/>", "Pascal VOC"),
    ],
)
def test_bad_xml(tmp_path, text, cause):
    picture(tmp_path / "JPEGImages/a.jpg")
    write(tmp_path / "Annotations/a.xml", text)
    assert cause in refusal(tmp_path)


def test_image_sets(tmp_path):
    for name in ("a", "b.1", "c"):
        picture(tmp_path / f"JPEGImages/{name}.jpg")
        write(tmp_path / f"SegmentationClass/{name}.png", blocks())
    write(tmp_path / "ImageSets/Main/val.txt", "a\n")
    write(tmp_path / "ImageSets/Segmentation/train.txt", "a\n")
    write(tmp_path / "ImageSets/Segmentation/val.txt", "b.1\n")
    write(tmp_path / "ImageSets/Segmentation/trainval.txt", "a\nb.1\nc\n")
    assert [s.subset for s in read_dataset([tmp_path]).samples] == ["train", "val", None]

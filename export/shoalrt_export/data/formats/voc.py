"""Pascal VOC: class masks, instance masks and boxes in XML, each of them optional."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from shoalrt_export.data.formats.faults import Fault, blame
from shoalrt_export.data.formats.files import (
    IMAGE_SUFFIXES,
    by_key,
    child,
    files_below,
    key_of,
)
from shoalrt_export.data.formats.frames import Entry, Labels, stated_size
from shoalrt_export.data.formats.masks import VOIDS, distinct, read_codes, read_legend
from shoalrt_export.data.formats.pairing import lie_beside_pictures, pair
from shoalrt_export.data.formats.patches import Patch
from shoalrt_export.data.formats.shapes import Shape
from shoalrt_export.data.formats.text import parse_number, read_lines
from shoalrt_export.data.names import subset_named
from shoalrt_export.data.sample import Subset

MAX_INSTANCES = 4096
"""More colours than this make a photograph, which would take hours to take apart."""


def recognise(folder: Path) -> list[Entry] | None:
    images, annotations = child(folder, "JPEGImages", "images"), child(folder, "Annotations")
    if images is None:  # LabelImg and Roboflow put each file beside its picture.
        if not lie_beside_pictures(folder, ".xml"):
            return None
        images = annotations = folder
    # Older versions of labelme2voc keep arrays in SegmentationClass, and the images apart.
    masks, instances = (
        by_key(child(folder, f"{name}PNG", name), IMAGE_SUFFIXES)
        for name in ("SegmentationClass", "SegmentationObject")
    )
    boxes = by_key(annotations, [".xml"])
    if not masks and not boxes:
        return None
    pictures, subsets = by_key(images, IMAGE_SUFFIXES), _read_subsets(folder)
    legend = read_legend(folder, one_class=False)

    def read(key: str) -> Labels:
        labels = _read_boxes(pictures[key], boxes[key]) if key in boxes else None
        # CVAT writes an XML file with no objects for a picture that has only outlines.
        if key in instances and key in masks and not (labels and labels.shapes):
            labels = _read_instances(pictures[key], instances[key])
        labels = labels or Labels(pictures[key], masks[key], None)
        return replace(labels, mask=masks.get(key), legend=legend, subset=subsets.get(key))

    return pair(pictures, masks | boxes, read)


def _read_subsets(folder: Path) -> dict[str, Subset]:
    """Lists for segmentation are read last, and so outrank those for detection."""
    lists = files_below(child(folder, "ImageSets"), [".txt"])
    subsets: dict[str, Subset] = {}
    for path in sorted(lists, key=lambda p: (p.parent.name, subset_named(p.stem) != "test")):
        if subset := subset_named(path.stem):
            subsets |= {key_of(line): subset for _, line in read_lines(path)}
    return subsets


def _read_instances(picture: Path, path: Path) -> Labels:
    with blame(path):
        codes = read_codes(path)
        fish = [code for code in distinct(codes) if code and code not in VOIDS]
        if len(fish) > MAX_INSTANCES:
            raise Fault(f"has {len(fish)} colours. Save it with one colour for each fish.")
    shapes = [Shape.of_patch(None, Patch.of(codes == code)) for code in fish]
    return Labels(picture, path, shapes, (codes.shape[1], codes.shape[0]))


def _read_boxes(picture: Path, path: Path) -> Labels:
    with blame(path):
        try:
            root = ElementTree.fromstring(path.read_bytes())
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise Fault(f"not valid XML ({error}). Correct it or save it again.") from None
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2].lower()
        if root.tag != "annotation":
            raise Fault(f"starts with <{root.tag}>, not <annotation>. Export it as Pascal VOC.")
        shapes = [
            Shape("box", (each.findtext("name") or "").strip() or None, _corners(each))
            for each in root.findall("object")
        ]
        width, height = (round(_number(root, f"size/{side}", "0")) for side in ("width", "height"))
    return Labels(picture, path, shapes, stated_size(width, height), counts_only=True)


def _corners(element: ElementTree.Element) -> np.ndarray:
    return np.array(
        [[_number(element, f"bndbox/{a}{end}") for a in "xy"] for end in ("min", "max")]
    )


def _number(element: ElementTree.Element, tag: str, default: str = "") -> float:
    return parse_number((element.findtext(tag) or "").strip() or default, tag)

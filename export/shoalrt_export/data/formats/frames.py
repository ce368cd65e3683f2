"""One picture's labels: as a reader finds them, once checked, and as a `Sample`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from shoalrt.arrays import Floats, Mask
from shoalrt_export.data.formats.faults import Fault, blame
from shoalrt_export.data.formats.masks import Legend, Survey, distinct, read_codes, read_mask
from shoalrt_export.data.formats.patches import paint_mask
from shoalrt_export.data.formats.pictures import Canvas, inspect_picture
from shoalrt_export.data.formats.shapes import Layer, Shape, interpret
from shoalrt_export.data.sample import Sample, Subset


@dataclass(frozen=True)
class Labels:
    """What every format comes down to."""

    image: Path
    origin: Path
    """The file that holds the shapes."""
    shapes: Sequence[Shape] | None
    """None if the fish were not marked one by one."""
    size: tuple[int, int] | None = None
    """The width and height that `origin` states."""
    upright_only: bool = False
    """Whether to refuse a `size` that fits the picture only before its EXIF rotation."""
    relative: bool = False
    """Whether coordinates are shares of the width and height."""
    counts_only: bool = False
    """Whether `origin` is of a kind that cannot hold outlines."""
    mask: Path | None = None
    legend: Legend = field(default_factory=Legend)
    subset: Subset | None = None
    read_embedded: Callable[[], bytes] | None = None


def stated_size(width: int | None, height: int | None) -> tuple[int, int] | None:
    """Tools that do not know a picture's size leave it out, or write 0."""
    return (width, height) if width and height else None


Entry = Callable[[], Labels | None]
"""Readers put off the work for each picture, so that a bad one does not hide the others.

None means that the file turned out to hold no labels.
"""


@dataclass(frozen=True)
class Frame:
    """Labels that fit their picture. Their classes are still names."""

    labels: Labels
    canvas: Canvas
    """Of the mask."""
    points: Floats | None = None
    layers: Sequence[Layer] | None = None
    shape_names: Collection[str] = ()
    codes: Collection[int] = ()
    """The values in the mask file."""
    code_names: Mapping[int, str] = field(default_factory=dict)

    def names(self) -> dict[str, Path]:
        """The classes that it uses, each with the file that does."""
        file = self.labels.mask or self.labels.origin
        return dict.fromkeys([*self.shape_names, *self.code_names.values()], file)

    def in_set(self, survey: Survey, *, outlined: bool) -> "Frame":
        """Settle what one frame cannot tell, from the masks and outlines of its whole set."""
        if self.labels.mask is None:
            # An empty frame has an empty mask only where fish would have had outlines.
            return self if outlined else replace(self, layers=None)
        with blame(self.labels.mask):
            return replace(self, code_names=self.labels.legend.explain(self.codes, survey))

    def sample(self, source: str, class_ids: Mapping[str, int]) -> Sample:
        labels = self.labels
        read: Callable[[], Mask] | None = None
        if labels.mask is not None:
            ids = {code: class_ids[name] for code, name in self.code_names.items()}
            read = partial(read_mask, labels.mask, self.canvas, ids, bool(labels.legend.colours))
        elif self.layers is not None:
            layers = [(patch, class_ids[name]) for patch, name in self.layers]
            read = partial(paint_mask, self.canvas, layers)
        return Sample(labels.image, source, read, self.points, labels.subset, labels.read_embedded)


def check_frame(entry: Entry) -> Frame | None:
    labels = entry()
    if labels is None:
        return None
    with blame(labels.image):
        picture = inspect_picture(labels.read_embedded() if labels.read_embedded else labels.image)
    frame = Frame(replace(labels, shapes=None), picture)
    if labels.shapes is not None:
        with blame(f"{labels.origin} ({labels.image.name})"):
            canvas = picture.for_labels(labels.size)
            if labels.upright_only and canvas.orientation != 1:
                raise Fault(
                    "its tool gives the wrong size for a picture with EXIF rotation. "
                    "Export the labels in YOLO format instead."
                )
            scale = np.array(canvas.size if labels.relative else 1)
            points, layers = interpret([replace(s, xy=s.xy * scale) for s in labels.shapes], canvas)
        frame = replace(
            frame,
            canvas=canvas,
            points=None if points is None else canvas.upright_points(points),
            layers=None if labels.counts_only else layers,
            shape_names=list(dict.fromkeys(shape.name for shape in labels.shapes if shape.name)),
        )
    if labels.mask is not None:
        with blame(labels.mask):
            codes = read_codes(labels.mask, by_colour=bool(labels.legend.colours))
            canvas = picture.for_labels((codes.shape[1], codes.shape[0]))
        frame = replace(frame, canvas=canvas, layers=None, shape_names=(), codes=distinct(codes))
    return frame

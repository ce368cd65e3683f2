"""From the shapes drawn on a picture to its mask and one point per fish."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from shoalrt.arrays import Floats
from shoalrt_export.data.formats.classes import IGNORED, is_fish
from shoalrt_export.data.formats.faults import Fault
from shoalrt_export.data.formats.patches import Patch, fill_polygon, inner_point
from shoalrt_export.data.formats.pictures import Canvas

OVERSHOOT = 0.05
"""How far a shape may pass the picture's edge, as a share of that side."""
SLIP_PX = 3
"""How far a click may miss the outline of its fish."""
SAME_FISH_IOU = 0.7
"""A box that overlaps an outline's own box this much was drawn around the same fish."""

Layer = tuple[Patch, str]
"""Pixels and the name of their class."""


@dataclass(frozen=True)
class Shape:
    kind: Literal["outline", "box", "point"]
    name: str | None
    """Its class, where the format gives one."""
    xy: Floats
    """[N, 2] an outline's vertices, a box's corners, or one point."""
    group: Hashable = field(default_factory=object)
    """Equal for the shapes that make up one fish."""
    patch: Patch | None = None
    """The pixels of an outline that has no vertices."""
    crowd: bool = False
    """It covers an unknown number of fish."""

    @classmethod
    def of_patch(cls, name: str | None, patch: Patch) -> "Shape":
        return cls("outline", name, patch.corners(), patch=patch)


class Drawing(NamedTuple):
    points: Floats | None
    """[N, 2] on the canvas; None if a crowd hides the count."""
    layers: list[Layer] | None
    """What to paint, in order; None if there are fish but no outlines."""


class _Fish(NamedTuple):
    centre: Floats
    bounds: Floats
    """[2, 2] top left and bottom right."""
    patches: list[Patch]


def interpret(shapes: Sequence[Shape], canvas: Canvas) -> Drawing:
    for shape in shapes:
        _check_bounds(shape, canvas)
    shapes = [_filled(shape) for shape in shapes]
    groups: dict[Hashable, list[Shape]] = {}
    for shape in shapes:
        if is_fish(shape.name):
            groups.setdefault(shape.group, []).append(shape)
    outlined, boxed, clicked = (_fish(groups, kind, canvas) for kind in ("outline", "box", "point"))

    boxed = _unmatched(boxed, _overlaps(boxed, outlined) >= SAME_FISH_IOU)
    bodies = outlined + boxed
    clicks = np.reshape([fish.centre for fish in clicked], (-1, 2))
    unclicked = _unmatched(bodies, np.array([_touches(fish, clicks) for fish in bodies]))
    points = np.reshape([fish.centre for fish in clicked + unclicked], (-1, 2))

    # A box says that a fish is somewhere in it, so none of its pixels is known to be water.
    layers = [(_fill_box(fish.bounds), IGNORED) for fish in boxed] if outlined else []
    layers += [(shape.patch, shape.name) for shape in shapes if shape.patch and shape.name]
    return Drawing(
        None if any(shape.crowd for shape in shapes) else points,
        layers if outlined or not groups else None,
    )


def _check_bounds(shape: Shape, canvas: Canvas) -> None:
    size = np.array(canvas.size)
    slack = np.maximum(OVERSHOOT * size, 1)
    inside = ((shape.xy >= -slack) & (shape.xy <= size + slack)).all(1)
    if not inside.all():
        x, y = shape.xy[inside.argmin()]
        raise Fault(
            f"the {shape.kind} at ({x:g}, {y:g}) lies outside the {size[0]}x{size[1]} picture. "
            "Move it, or use the picture that was labelled."
        )


def _filled(shape: Shape) -> Shape:
    if shape.kind == "outline" and shape.patch is None:
        return replace(shape, patch=fill_polygon(shape.xy))
    if shape.kind == "box" and not is_fish(shape.name):
        return replace(shape, patch=_fill_box(_bounds(shape.xy)))
    return shape


def _bounds(xy: Floats) -> Floats:
    return np.array([xy.min(0), xy.max(0)])


def _fill_box(bounds: Floats) -> Patch:
    (left, top), (right, bottom) = bounds
    return fill_polygon(np.array([[left, top], [right, top], [right, bottom], [left, bottom]]))


def _fish(groups: dict[Hashable, list[Shape]], kind: str, canvas: Canvas) -> list[_Fish]:
    """The fish whose most telling shape is of this kind."""
    found = []
    for group in groups.values():
        if kind != min((s.kind for s in group), key=("outline", "box", "point").index):
            continue
        bounds = _bounds(np.concatenate([shape.xy for shape in group if shape.kind == kind]))
        patches = [shape.patch for shape in group if shape.patch]
        inner = inner_point(patches, canvas)
        found.append(_Fish(bounds.mean(0) if inner is None else inner, bounds, patches))
    return found


def _overlaps(these: Sequence[_Fish], those: Sequence[_Fish]) -> Floats:
    """[len(these), len(those)] intersection over union of their boxes."""
    a = np.reshape([fish.bounds for fish in these], (-1, 1, 2, 2))
    b = np.reshape([fish.bounds for fish in those], (1, -1, 2, 2))
    shared = (np.minimum(a, b)[..., 1, :] - np.maximum(a, b)[..., 0, :]).clip(0).prod(-1)
    areas = np.ptp(a, axis=2).prod(-1) + np.ptp(b, axis=2).prod(-1)
    return shared / np.maximum(areas - shared, 1e-9)


def _touches(fish: _Fish, clicks: Floats) -> NDArray[np.bool_]:
    """[N] whether each click is on the fish."""
    hits = ((clicks >= fish.bounds[0] - SLIP_PX) & (clicks <= fish.bounds[1] + SLIP_PX)).all(1)
    if any(patch.width for patch in fish.patches):
        for index in np.flatnonzero(hits):
            around = np.zeros((2 * SLIP_PX + 1,) * 2, bool)
            for patch in fish.patches:
                patch.paint(around, 1, *(clicks[index].astype(int) - SLIP_PX))
            hits[index] = around.any()
    return hits


def _unmatched(fish: list[_Fish], same: NDArray[Any]) -> list[_Fish]:
    """Those left once as many as possible are paired, one to one, with a column of `same`."""
    if not same.any():
        return fish
    rows, columns = linear_sum_assignment(same, maximize=True)
    matched = set(rows[same[rows, columns]])
    return [each for row, each in enumerate(fish) if row not in matched]

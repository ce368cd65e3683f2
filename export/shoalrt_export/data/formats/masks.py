"""Masks that are stored as images, and what their values mean."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from shoalrt.arrays import Mask
from shoalrt.errors import InputError
from shoalrt_export.data.formats.classes import BACKGROUND, FISH, IGNORED, is_fish
from shoalrt_export.data.formats.faults import Fault, blame
from shoalrt_export.data.formats.files import child
from shoalrt_export.data.formats.pictures import Canvas, opened
from shoalrt_export.data.formats.text import read_lines
from shoalrt_export.data.sample import IGNORE

Codes = NDArray[Any]
"""H x W integers: indices or grey levels as they are, and colours as `colour_code` packs them."""

_COLOUR = 1 << 24
_LABELMAP_LINE = re.compile(
    r"([^:,][^:]*):\s*(?:(\d{1,3})\s*,\s*(\d{1,3})\s*,\s*(\d{1,3}))?\s*(:.*)?"
)


def colour_code(red: Any, green: Any, blue: Any) -> Any:
    """One number for a colour. A grey is its level, so a mask means the same when saved as RGB."""
    packed = _COLOUR | red << 16 | green << 8 | blue
    return np.where((red == green) & (green == blue), red, packed)


def _voc_colour(index: int) -> int:
    """Pascal VOC deals an index's bits to red, green and blue in turn, from their top bits down."""
    rgb = (sum((index >> 3 * i + channel & 1) << 7 - i for i in range(3)) for channel in range(3))
    return int(colour_code(*rgb))


_VOC_INDICES = {_voc_colour(index): index for index in range(256)}
VOIDS = (IGNORE, _voc_colour(IGNORE))


class Survey(NamedTuple):
    """What the masks of a whole set hold."""

    marks: frozenset[int]
    """Every code but zero."""
    void_beside_fish: bool
    """Whether some mask has one of `VOIDS` as well as another mark."""

    @classmethod
    def of(cls, masks: Collection[Collection[int]]) -> "Survey":
        marks = [set(codes) - {0} for codes in masks]
        beside = any(len(each) > 1 and each.intersection(VOIDS) for each in marks)
        return cls(frozenset().union(*marks), beside)


@dataclass(frozen=True)
class Legend:
    """What a set says about the values in its masks."""

    names: tuple[str, ...] = ()
    """By index. Without any, all that is not zero is fish."""
    colours: Mapping[int, str] = field(default_factory=dict)
    one_class: bool = True
    """Whether different values may be different fish, rather than classes that lack their names."""

    def explain(self, codes: Collection[int], survey: Survey) -> dict[int, str]:
        """The class name of each code in one mask."""
        if not self.names:
            self._check_nameless(codes, survey)
        return {code: self._name(code, survey) for code in codes}

    def _check_nameless(self, codes: Collection[int], survey: Survey) -> None:
        if 0 not in codes and len(set(codes).difference(VOIDS)) > 1:
            raise Fault("has no black background. Save it with 0 for water.")
        if IGNORE in codes and any(IGNORE // 2 < code < IGNORE for code in codes):
            raise Fault("has shades of grey, as from smoothing. Save it in black and white only.")
        if len(survey.marks.difference(VOIDS)) > 1 and not self.one_class:
            raise Fault("the masks hold several classes. Name them in class_names.txt, one a line.")

    def _name(self, code: int, survey: Survey) -> str:
        if code in self.colours:
            return self.colours[code]
        kinds = [name for name in self.names if is_fish(name)] or [FISH]
        binary = len(survey.marks) == 1 and len(kinds) == 1
        # 255 is the usual "ignore", but also the white of a black and white mask.
        if code in VOIDS and survey.marks.difference(VOIDS):
            ignores = survey.void_beside_fish or self.names or not self.one_class
            return IGNORED if ignores else FISH
        if not self.names or (binary and not survey.marks & self.colours.keys()):
            return kinds[0] if code else BACKGROUND
        index = code if code < len(self.names) or self.colours else _VOC_INDICES.get(code, code)
        if index < len(self.names):
            return self.names[index]
        value = f"colour {tuple(code.to_bytes(4)[1:])}" if code & _COLOUR else f"value {code}"
        raise Fault(
            f"the {value} is not among the set's {len(self.names)} classes. "
            "List its class, or save the mask again without smoothing."
        )


def read_legend(folder: Path, *, one_class: bool) -> Legend:
    """From labelme2voc's class_names.txt or CVAT's labelmap.txt."""
    path = child(folder, "labelmap.txt", "class_names.txt")
    if path is None:
        return Legend(one_class=one_class)
    names, colours = [], {}
    lines = read_lines(path)
    has_fields = path.stem.lower() == "labelmap" and any(":" in line for _, line in lines)
    for number, line in lines:
        if has_fields:
            if not (match := _LABELMAP_LINE.fullmatch(line)):
                raise InputError(f"{path}: line {number} is not like fish:128,0,0::. Correct it.")
            line = match[1]
            if match[2]:
                colours[int(colour_code(*map(int, match.group(2, 3, 4))))] = line
        if line != IGNORED:  # LabelMe's own list starts with it, at index -1
            names.append(line)
    if names and all(map(is_fish, names)) and 0 not in colours:
        names.insert(0, BACKGROUND)
    return Legend(tuple(names), colours, one_class)


def read_codes(source: Path | bytes, *, by_colour: bool = False) -> Codes:
    """`by_colour` reads a palette image's colours rather than its indices."""
    with opened(source) as image:
        if image.format in ("JPEG", "MPO") or image.mode == "F":
            raise Fault("a JPEG or floating-point image holds no exact classes. Save it as PNG.")
        if image.mode == "P":
            indices = np.asarray(image)
            palette = np.array(image.getpalette(), np.int32).reshape(-1, 3)
            codes = colour_code(*palette.T)
            # An editor that builds its own palette need not put black first.
            if by_colour or (codes[0] and not codes.take(indices, mode="clip").all()):
                return codes.take(indices, mode="clip")
            return indices
        if len(image.getbands()) == 1:
            return np.asarray(image.convert("L") if image.mode == "1" else image)
        return _colour_codes(image)


def _colour_codes(image: PIL.Image.Image) -> Codes:
    red, green, blue, alpha = np.moveaxis(np.asarray(image.convert("RGBA")), -1, 0)
    codes = colour_code(red.astype(np.int32), green.astype(np.int32), blue.astype(np.int32))
    if not alpha.all() and alpha[codes == 0].any():
        raise Fault("is both black and transparent, and either may be water. Use white on black.")
    return np.where(alpha, codes, 0)


def _runs(codes: Codes) -> tuple[NDArray[Any], NDArray[Any]]:
    """The value and length of each run. A mask has so few that this beats any work per pixel."""
    flat = codes.ravel()
    ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1)
    return flat[ends], np.diff(ends, prepend=-1)


def distinct(codes: Codes) -> list[int]:
    return np.unique(_runs(codes)[0]).tolist()


def read_mask(path: Path, canvas: Canvas, class_ids: Mapping[int, int], by_colour: bool) -> Mask:
    """The upright mask, given the class id of each of the file's codes."""
    with blame(path):
        codes = read_codes(path, by_colour=by_colour)
        values, lengths = _runs(codes)
        present, places = np.unique(values, return_inverse=True)
        if codes.shape[::-1] != canvas.size or not class_ids.keys() >= set(present.tolist()):
            raise Fault("has changed since it was checked. Start again.")
    ids = np.array([class_ids[code] for code in present.tolist()], np.uint8)
    return canvas.upright_mask(np.repeat(ids[places], lengths).reshape(codes.shape))

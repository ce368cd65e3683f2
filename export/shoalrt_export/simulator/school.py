"""Draws a school into water, and labels what can be seen of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from shoalrt.arrays import Floats, Mask
from shoalrt.resize import resize
from shoalrt_export.data.sample import Example
from shoalrt_export.simulator.bodies import Body
from shoalrt_export.simulator.camera import filmed
from shoalrt_export.simulator.water import (
    add_far_school,
    add_foreground,
    add_structures,
    open_water,
)

MAX_FISH_PER_PX = 300 / (640 * 384)
MIN_CONTRAST, MIN_CONTRAST_IN_CLUTTER = 3.0, 7.0
"""Levels by which a fish must differ from the water, on average, to be labelled.

A label on a fish that cannot be seen teaches a network to spread its count over any texture.
"""
MIN_IN_FRAME = 0.4
"""The counting paper labels a fish that is about half in the picture."""
MIN_EXPOSED = 0.2

Range = tuple[float, float]


@dataclass(frozen=True)
class Fish:
    body: Body
    x: float
    y: float
    length_px: float
    heading: float
    """Radians clockwise from swimming left."""
    girth: float = 1.0
    """Over 1 when it is foreshortened, under 1 when it is seen from above or below."""
    clarity: float = 1.0
    """The share of its light that the water lets through."""
    tone: float = 0.0
    """Logarithm of its brightness over the water's."""
    sheen: float = 1.0
    """0 for a flat silhouette, over 1 for silver that burns out."""
    glare: float = 0.0
    """How strongly its brightest parts mirror the surface. At 1, they burn out."""
    own_colour: float = 0.0
    """0 when it takes the water's colour, 1 when it is lit by white light."""
    defocus_px: float = 0.5
    smear: float = 0.0
    """Motion blur, as a share of its length."""


@dataclass(frozen=True)
class Look:
    """The ranges from which one kind of scene draws its school."""

    share: float
    tone: Range
    sheen: Range
    glare: Range = (0, 0)
    length_px: Range = (22, 420)
    cover: Range = (0.03, 1.3)
    """The fish's summed area over the picture's."""
    murk: Range = (0.1, 1.1)
    own_colour: Range = (0, 1)
    softness: Range = (0.3, 1.3)
    smeared: float = 0.4
    """The share of scenes with motion blur."""
    disorder: tuple[float, ...] = (0.07, 0.07, 0.15, 0.3, 1.0)
    """Deviations of the heading, in radians."""
    smear: Range = (0.02, 0.14)
    near: float = 0
    """The share of scenes in which a fish or two pass close to the camera."""
    flashing: float = 0
    """The share of scenes in which a few flanks catch the sun, and burn out whole."""
    packed: bool = False
    """Whether the fish swim level and fill the picture, in front of more, under a glow."""


LOOKS = (
    Look(0.23, tone=(-0.9, -0.15), sheen=(0.05, 0.8)),  # silhouettes
    Look(0.22, tone=(-0.15, 0.4), sheen=(0.6, 1.6)),  # lit fish
    # A school that fades into turbid water.
    Look(
        0.17,
        tone=(-0.4, -0.1),
        sheen=(0.05, 0.5),
        length_px=(45, 300),
        cover=(0.1, 1.2),
        murk=(0.4, 1.2),
        own_colour=(0, 0.15),
        softness=(0.8, 2.4),
    ),
    # A wall of silver, which mirrors the water and shows mostly by its highlights.
    Look(
        0.38,
        tone=(-0.2, 0.12),
        sheen=(0.1, 0.55),
        glare=(0.15, 0.9),
        length_px=(110, 560),
        cover=(0.3, 2),
        murk=(0.2, 0.8),
        own_colour=(0, 0.25),
        softness=(0.4, 1.5),
        smeared=0.7,
    ),
)
AMONG_ROCKS = Look(
    0,
    tone=(-0.6, 0.2),
    sheen=(0.5, 1.2),
    length_px=(55, 220),
    cover=(0.04, 0.5),
    murk=(0.05, 0.5),
    own_colour=(0, 0.3),
    softness=(0.3, 0.9),
    smeared=0.1,
    disorder=(0.2, 0.5, 1.0),
    near=0.2,
)
"""Fish in the colours of a real scene, which show by their shape and markings."""
PEN = Look(
    0,
    tone=(-0.12, 0.15),
    sheen=(0.1, 0.5),
    glare=(0.15, 0.9),
    length_px=(180, 560),
    cover=(0.35, 1.2),
    murk=(0.15, 0.6),
    own_colour=(0, 0.2),
    softness=(0.2, 0.7),
    smeared=0.5,
    disorder=(0.04, 0.08, 0.15),
    smear=(0.01, 0.06),
    near=0.4,
    flashing=0.5,
    packed=True,
)
"""Silver bodies circling in a pen."""


def random_school(
    bodies: Sequence[Body], width: int, height: int, rng: Generator, look: Look | None = None
) -> list[Fish]:
    """From one fish to a wall of them, alike in kind and lighting, the farthest first."""
    look = look or LOOKS[rng.choice(len(LOOKS), p=[look.share for look in LOOKS])]
    length, cover = (math.exp(rng.uniform(*np.log(span))) for span in (look.length_px, look.cover))
    tone, sheen, glare, murk, own_colour, softness = (
        rng.uniform(*span)
        for span in (look.tone, look.sheen, look.glare, look.murk, look.own_colour, look.softness)
    )
    kinds = [bodies[i] for i in rng.integers(len(bodies), size=rng.choice([2, 6, 16]))]
    farthest = rng.uniform(1.5, 3.2)
    area = np.mean([kind.area_share for kind in kinds]) * (2 * length / (1 + farthest)) ** 2
    count = 1 + int(width * height * min(cover / area, MAX_FISH_PER_PX * rng.uniform(0.1, 1)))
    loose = 0.2 if look.packed else 1
    heading = rng.uniform(0, 2 * math.pi) if rng.random() < 0.25 * loose else rng.normal(0, 0.25)
    heading += math.pi * rng.integers(2)
    disorder, both_ways = rng.choice(look.disorder), rng.choice([0, 0, 0.4])
    smear = rng.uniform(*look.smear) if rng.random() < look.smeared else 0
    centre, spread = rng.random(2), rng.uniform(0.15, 0.4) if rng.random() < 0.2 * loose else None

    distances = (1 + (farthest - 1) * rng.random(count) ** 0.7).tolist()
    if look.near and rng.random() < look.near:
        distances += rng.uniform(0.45, 0.9, rng.integers(1, 3)).tolist()

    school = []
    for distance in sorted(distances, reverse=True):
        place = rng.uniform(-0.08, 1.08, 2) if spread is None else rng.normal(centre, spread)
        turned = rng.uniform(0.45, 1) if rng.random() < 0.3 * disorder + 0.05 else 1
        clarity = math.exp(-murk * (distance - 0.9))
        school.append(
            Fish(
                body=kinds[rng.integers(len(kinds))],
                x=place[0] * width,
                y=place[1] * height,
                length_px=length / distance * turned * rng.uniform(0.85, 1.15),
                heading=rng.normal(heading, disorder) + math.pi * (rng.random() < both_ways),
                girth=rng.uniform(0.65, 1.1) / turned,
                clarity=clarity,
                tone=rng.normal(tone, 0.1),
                sheen=sheen * rng.uniform(0.7, 1.3),
                glare=glare * rng.lognormal(0, 0.9),
                own_colour=own_colour * clarity,
                defocus_px=softness * (0.4 + 0.25 * distance + length / 250),
                smear=smear,
            )
        )
    if look.flashing and rng.random() < look.flashing:
        for index in rng.integers(len(school), size=rng.integers(1, 7)):
            tone, sheen, glare, blur = rng.uniform((0.1, 0.8, 2, 1), (0.6, 2, 10, 4))
            school[index] = replace(
                school[index], tone=tone, sheen=sheen, glare=glare, defocus_px=blur, clarity=1
            )
    return school


def render(
    school: Sequence[Fish], backdrop: Floats, least: float = MIN_CONTRAST
) -> tuple[Floats, Mask, Floats]:
    """Draw the fish in order over a backdrop. Returns the picture, its mask and its points."""
    picture = backdrop.copy()
    height, width = picture.shape[:2]
    ambient = cv2.resize(backdrop[::4, ::4], (6, 4), interpolation=cv2.INTER_AREA)
    ambient = cv2.resize(ambient, (width, height))
    owner = np.zeros((height, width), np.int16)
    seen = []
    for number, fish in enumerate(school, 1):
        if (placed := _place(fish, width, height)) is None:
            continue
        box, patch, whole_area = placed
        water, opacity = ambient[box], cv2.merge([patch[..., 3]] * 3)
        shade = cv2.max(patch[..., :3] / (opacity + 1e-4), 0.02)
        tint = water[len(water) // 2, water.shape[1] // 2]
        light = math.exp(fish.tone) * (tint + fish.own_colour * (tint.max() * 0.9 - tint))
        colour: Floats = cv2.transform(cv2.pow(shade, fish.sheen), np.diag(light))
        if fish.glare:
            surface = fish.glare * (170 + 130 * tint / max(tint.max(), 1))
            highlight = np.clip(shade - 0.95, 0, 1.5) ** 1.5
            colour += cv2.transform(highlight, np.outer(surface, [1 / 3] * 3))
        change = fish.clarity * (colour - water)
        picture[box] += opacity * (water + change - picture[box])
        solid = patch[..., 3] > 0.5
        if max(cv2.mean(np.abs(change), solid.view(np.uint8))) >= least:
            owner[box][solid] = number
            if np.count_nonzero(solid) >= MIN_IN_FRAME * whole_area:
                seen.append((number, box, whole_area))
    centres = (_exposed_centre(owner[box] == number, box, area) for number, box, area in seen)
    points = np.array([centre for centre in centres if centre], np.float32).reshape(-1, 2)
    return picture, (owner > 0).view(np.uint8), points


Box = tuple[slice, slice]


def _place(fish: Fish, width: int, height: int) -> tuple[Box, Floats, float] | None:
    """The part of the picture that a fish touches, its sprite there, and its whole area."""
    sprite = fish.body.sprite(fish.length_px)
    extent = np.array(sprite.shape[1::-1])
    if (smear_px := round(fish.smear * extent[0])) > 1:
        sprite = cv2.blur(sprite, (smear_px, 1))
    scale = fish.length_px / (extent[0] * fish.body.length_share)
    cos, sin = math.cos(fish.heading), math.sin(fish.heading)
    belly_down = math.copysign(fish.girth, cos)
    linear = scale * np.array([[cos, -sin * belly_down], [sin, cos * belly_down]])
    centre, reach = np.array([fish.x, fish.y]), np.abs(linear) @ extent / 2 + 2
    left, top = np.maximum(centre - reach, 0).astype(int)
    right, bottom = np.minimum(centre + reach, (width, height)).astype(int)
    if right - left < 2 or bottom - top < 2:
        return None
    matrix = np.column_stack([linear, centre - (left, top) - linear @ extent / 2])
    patch = cv2.warpAffine(sprite, matrix, (right - left, bottom - top))
    area = fish.body.area_share * fish.length_px**2 * fish.girth
    return np.s_[top:bottom, left:right], cv2.GaussianBlur(patch, (0, 0), fish.defocus_px), area


def _exposed_centre(exposed: Mask, box: Box, whole_area: float) -> tuple[float, float] | None:
    """The counting paper's label for a partly hidden fish: the centre of its largest part."""
    if np.count_nonzero(exposed) < MIN_EXPOSED * whole_area:
        return None
    _, _, stats, centres = cv2.connectedComponentsWithStats(exposed.view(np.uint8))
    x, y = centres[1 + stats[1:, cv2.CC_STAT_AREA].argmax()]
    return box[1].start + x + 0.5, box[0].start + y + 0.5


def simulate(
    bodies: Sequence[Body],
    width: int,
    height: int,
    rng: Generator,
    scenery: Floats | None = None,
    look: Look | None = None,
    tries: int = 1,
    least: float = MIN_CONTRAST,
) -> Example:
    """A random labelled scene, one in eight of them empty. `scenery` is a picture with no fish.

    It shows the largest of `tries` schools, and labels fish of the `least` contrast or more.
    """
    backdrop = open_water(width, height, rng)
    if scenery is not None:
        backdrop += min(rng.uniform(0.1, 1.3), 1) * (scenery - backdrop)
    add_structures(backdrop, rng)
    schools = (random_school(bodies, width, height, rng, look) for _ in range(tries))
    school = max(schools, key=len) if rng.random() > 1 / 8 else []
    if packed := bool(school and look and look.packed):
        if rng.random() < 0.7:
            backdrop = open_water(width, height, rng)  # they hide the net
        add_far_school(backdrop, rng.uniform(0, 0.08), rng)
    least = MIN_CONTRAST_IN_CLUTTER if packed else least
    picture, mask, points = render(school, backdrop.clip(0, 255), least)
    # Above 0 this is the glow of light scattered forwards, and below it a camera's sharpening.
    scattered = cv2.GaussianBlur(
        resize(picture, width // 4, height // 4), (0, 0), rng.uniform(0.7, 3)
    )
    glow = rng.uniform(0, 0.6) if packed else rng.uniform(-0.15, 0.35)
    picture += glow * (cv2.resize(scattered, (width, height)) - picture)
    add_foreground(picture, rng)
    return Example(filmed(picture, rng), mask, points)


def add_school(example: Example, bodies: Sequence[Body], rng: Generator) -> Example:
    """A real picture with more fish in front of its own, and the labels of both."""
    height, width = example.image.shape[:2]
    school = random_school(bodies, width, height, rng, AMONG_ROCKS)
    picture, added, centres = render(
        school, example.image.astype(np.float32), MIN_CONTRAST_IN_CLUTTER
    )
    mask = None if example.mask is None else np.where(added, added, example.mask)
    if (points := example.points_outside(added)) is not None:
        points = np.concatenate([points, centres])
    return Example(filmed(picture, rng), mask, points)

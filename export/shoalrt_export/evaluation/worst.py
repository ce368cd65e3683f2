"""A sheet of the pictures that a model got most wrong."""

import heapq
from collections.abc import Sequence

import cv2
import numpy as np

from shoalrt.arrays import Image
from shoalrt.overlay import draw_caption, draw_outlines, jpeg
from shoalrt.pipeline import Pipeline
from shoalrt_export.data.sample import IGNORE
from shoalrt_export.evaluation.metrics import mask_metrics
from shoalrt_export.evaluation.scoring import Score

WIDTH, HEIGHT, COLUMNS, EACH_KIND = 480, 288, 4, 8
TRUTH = (60, 255, 60)
LEGEND = "Worst masks, then worst counts. Green: the labels. Other colours: the model."


def worst_sheet(pipeline: Pipeline, scores: Sequence[Score]) -> bytes:
    """A JPEG of the pictures with the largest share of wrong pixels, then the largest miscounts."""
    wrong = {
        s: 1 - s.pixels.trace() / max(s.pixels.sum(), 1) for s in scores if s.pixels is not None
    }
    miscounted = {s: abs(s.counts[0] - s.counts[1]) for s in scores if s.counts}
    worst = [s for by in (wrong, miscounted) for s in heapq.nlargest(EACH_KIND, by, by.__getitem__)]
    tiles = [_tile(pipeline, score) for score in dict.fromkeys(worst)]
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % COLUMNS)
    legend = np.zeros((48, COLUMNS * WIDTH, 3), np.uint8)
    draw_caption(legend, [LEGEND])
    rows = [np.hstack(tiles[start : start + COLUMNS]) for start in range(0, len(tiles), COLUMNS)]
    return jpeg(np.vstack([legend, *rows]))


def _tile(pipeline: Pipeline, score: Score) -> Image:
    example = score.sample.load()
    result, small = pipeline(example.image), example.resized(WIDTH, HEIGHT)
    caption = [f"{score.sample.source}/{score.sample.image_path.stem}"[-36:]]
    if small.mask is not None:
        draw_outlines(small.image, np.where(small.mask == IGNORE, 0, small.mask), [TRUTH])
    if (found := result.mask_at(WIDTH, HEIGHT)) is not None:
        draw_outlines(small.image, found)
    for point in [] if small.points is None else small.points.astype(int).tolist():
        cv2.circle(small.image, point, 3, TRUTH, cv2.FILLED)
    if score.pixels is not None and (iou := mask_metrics(score.pixels)["iou"]) is not None:
        caption.append(f"IoU {iou:.2f}")
    if score.counts:
        caption.append("{:.0f} fish, counted {:.1f}".format(*score.counts))
    draw_caption(small.image, caption)
    return small.image

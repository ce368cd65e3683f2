"""How well two sets' masks agree on the photos that both hold.

python -m benchmarks.label_agreement SET OTHER_SET
"""

import argparse
from pathlib import Path

import cv2
import numpy as np

from shoalrt_export.data.formats import read_dataset
from shoalrt_export.evaluation.metrics import confusion, mask_metrics

SIZE = 640, 384
SAME_PHOTO = 0.97
"""The least correlation of their thumbnails' detail."""


def load(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each picture's thumbnail, as a vector of length 1, and its mask."""
    thumbnails, masks = [], []
    for sample in read_dataset([folder], ("background", "fish")).samples:
        if sample.read_mask is None:
            continue
        example = sample.load().resized(*SIZE)
        grey = cv2.resize(example.image.mean(2), (32, 32), interpolation=cv2.INTER_AREA)
        detail = (grey - cv2.GaussianBlur(grey, (0, 0), 3)).ravel()
        thumbnails.append(detail / (np.linalg.norm(detail) + 1e-6))
        masks.append(example.mask)
    return np.array(thumbnails), np.array(masks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs=2)
    (thumbnails, masks), (other_thumbnails, other_masks) = map(load, parser.parse_args().sets)
    likeness = other_thumbnails @ thumbnails.T
    shared = likeness.max(1) > SAME_PHOTO
    ours, theirs = masks[likeness.argmax(1)[shared]], other_masks[shared]
    if not shared.any():
        raise SystemExit("The two sets hold no photo in common.")
    pixels = confusion(np.vstack(ours), np.vstack(theirs), 2)
    print(f"{shared.sum()} photos, pooled IoU {mask_metrics(pixels)['iou']:.3f}")


if __name__ == "__main__":
    main()

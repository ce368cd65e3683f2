"""What a camera leaves in a picture's single pixels: grain, and the blocks of compression."""

import cv2
import numpy as np
from numpy.random import Generator

from shoalrt.arrays import Floats, Image


def filmed(picture: Floats, rng: Generator) -> Image:
    grain = rng.uniform(0, 3) * cv2.merge([rng.standard_normal(picture.shape[:2], np.float32)] * 3)
    image = cv2.convertScaleAbs(cv2.max(picture + grain, 0))
    _, jpeg = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 98))])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))

"""The one resize between a picture and a network, used in training and in inference.

The resize convention
    A picture is stretched to the network's input, never padded or cropped, and pixel centres sit
    at half-integers. So every output map covers the whole picture, and a position in it is the
    same fraction of the picture's width and height.
"""

import cv2

from shoalrt.arrays import Image


def resize(image: Image, width: int, height: int) -> Image:
    """Stretch to width x height, into a new array.

    Exact halvings average the noise away at a fraction of the cost of a general area filter.
    """
    while image.shape[0] >= 2 * height and image.shape[1] >= 2 * width:
        half = (image.shape[1] // 2, image.shape[0] // 2)
        image = cv2.resize(image, half, interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)

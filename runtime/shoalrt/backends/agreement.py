"""Whether two runs of one model agree: the test of an exported graph and of a new engine."""

import numpy as np

from shoalrt.backends.session import Outputs
from shoalrt.errors import BackendError

TOLERANCE = {"fp32": 1e-3, "fp16": 3e-2, "int8": 0.2}
"""Relative error allowed against FP32. Overflow, or a wrong layout, gives errors near 1."""


class Disagreement(BackendError):
    """A backend ran, and its answer was wrong."""


def relative_error(found: Outputs, reference: Outputs) -> float:
    """The worst output's summed error over its summed size. Infinite if anything is not a number.

    One is added to the size, so that an empty scene's density is judged in fish.
    """
    errors = []
    for name, expected in reference.items():
        if name not in found or found[name].shape != expected.shape:
            return np.inf
        errors.append(np.abs(found[name] - expected).sum() / (np.abs(expected).sum() + 1))
    return float(max(errors)) if np.isfinite(errors).all() else np.inf

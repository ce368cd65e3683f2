"""The one shape that every backend has."""

from typing import Protocol

from shoalrt.arrays import Floats, Image

INPUT = "image"

Outputs = dict[str, Floats]
"""A graph's outputs by name, each with its batch axis."""


class Session(Protocol):
    """One model, ready to run. Several threads may call it at once."""

    device: str
    """The processor that it runs on, by name."""

    def __call__(self, image: Image) -> Outputs:
        """Run on a contiguous picture of the model's input size. The caller owns the outputs."""
        ...

    def close(self) -> None:
        """Release it, once any running calls have ended. Closing twice is harmless."""
        ...

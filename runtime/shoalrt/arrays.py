"""Names for the array types that pass through shoalrt."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
"""Of any type and shape."""

Image = NDArray[Any]
"""H x W x 3 uint8, RGB."""

Mask = NDArray[Any]
"""H x W uint8 class ids, where 0 is background."""

Floats = NDArray[Any]
"""float32, of the shape that its owner states."""

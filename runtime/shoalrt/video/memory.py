"""Having each frame's arrays reuse the memory of the last one's."""

from functools import cache

import numpy as np

BLOCK_BYTES = 31 << 20
"""Just under the largest block that glibc adapts to."""


@cache
def keep_freed_pictures() -> None:
    """Free one large block, which is never touched, and so costs nothing.

    glibc returns free memory to the system once it is twice the largest block freed so far. One
    frame's arrays come to more than that, so the next frame would fault each page in again.
    """
    np.empty(BLOCK_BYTES, np.uint8)

"""Progress bars, on standard error."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(label: str, **settings: Any) -> tqdm:
    """In a log, where it cannot redraw itself, it is written only now and then."""
    interval_s = 0.2 if sys.stderr.isatty() else 30
    return tqdm(desc=label, mininterval=interval_s, maxinterval=60, miniters=0, **settings)

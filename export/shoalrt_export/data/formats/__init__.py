"""Reading labelled data sets, whichever tool wrote them.

`discovery` recognises a format, whose reader turns each picture's labels into `Labels`. From there
on all formats share one path: `frames` checks them, and `dataset` numbers the classes.
"""

from shoalrt_export.data.formats.dataset import read_dataset

__all__ = ["read_dataset"]

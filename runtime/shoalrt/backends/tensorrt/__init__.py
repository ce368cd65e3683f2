"""The `tensorrt` and `tensorrt-rtx` backends, which differ only by a `Flavour`."""

"""The PyTorch half of shoalrt: networks, training and export to bundles."""

"""Labelled images: reading, splitting and augmenting them."""

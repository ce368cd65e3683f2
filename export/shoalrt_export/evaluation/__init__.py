"""Measuring a model on labelled images, through the runtime."""

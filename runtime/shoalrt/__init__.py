"""Segment and count fish in underwater video."""

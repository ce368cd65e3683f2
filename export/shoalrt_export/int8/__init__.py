"""An 8-bit copy of a graph for the CPU, calibrated on real frames. See docs/networks.md."""

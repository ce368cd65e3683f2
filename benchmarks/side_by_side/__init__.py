"""Every speed that the manual gives for the CPU, in one run."""

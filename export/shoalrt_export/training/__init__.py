"""Training any of the networks from masks, points or both."""

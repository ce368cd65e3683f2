"""Sources that do not wait: network streams, capture cards and frames pushed by the caller."""

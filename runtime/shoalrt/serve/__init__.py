"""The pilot's page: the live overlay, the count and the state of the link."""

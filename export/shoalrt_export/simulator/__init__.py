"""Simulated schools with exact labels, for the crowding that real labels lack."""

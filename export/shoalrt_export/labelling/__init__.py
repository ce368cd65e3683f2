"""Drafting labels for a user to correct: which frames, and what the model sees in them."""

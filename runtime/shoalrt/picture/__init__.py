"""How far a picture can be trusted, whatever is in it."""

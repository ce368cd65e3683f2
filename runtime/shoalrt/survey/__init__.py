"""What `shoalrt run` writes for each recording. See docs/formats.md."""

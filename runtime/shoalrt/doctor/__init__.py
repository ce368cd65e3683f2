"""What `shoalrt doctor` finds out about this machine."""

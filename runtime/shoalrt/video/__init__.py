"""Reading and writing video, all through PyAV."""

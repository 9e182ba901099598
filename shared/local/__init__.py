"""Running without Azure: the embedded host, and the demo servers."""

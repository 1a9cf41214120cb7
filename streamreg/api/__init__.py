"""The public functions: keywords become settings, and the engine does the work."""

"""Statistics that reweight labelled draws and need no model."""

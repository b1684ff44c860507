"""The run folder: writing, resuming and loading it."""

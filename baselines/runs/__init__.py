"""The run folder: writing and resuming it."""

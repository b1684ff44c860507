"""Turns a run's network into an export's files."""

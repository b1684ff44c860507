"""Stored files: atomic writes, versioned formats, and the guard of an output folder."""

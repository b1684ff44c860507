"""Errors, stored formats, atomic files, options and flags. It knows nothing of parts."""

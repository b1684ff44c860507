"""All that a station keeps, and all of its SQL."""

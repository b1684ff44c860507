"""Whole camera frames, and the parts in them."""

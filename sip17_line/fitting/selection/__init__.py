"""Chooses what suits the photos, by cross-validation."""

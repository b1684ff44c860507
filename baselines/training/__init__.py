"""Batches, the step and the one loop."""

"""An export: its manifest, finishing it, running it, evaluating and calibrating it."""

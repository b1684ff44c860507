"""Pixels to features: the light, varied copies, and the pooled backbone."""

"""Cameras and videos in, dated frames out."""

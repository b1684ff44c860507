"""A frame in; detections, tracks and crops out."""

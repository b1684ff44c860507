"""Runs the finders of older exports, so that those decide as they did. Nothing learns here."""

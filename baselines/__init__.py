"""The ensemble methods, their training and their export."""

from baselines import _aliases

_aliases.install()

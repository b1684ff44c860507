"""The routes, by what they are about. Each module has a `router`, and its own bodies."""

"""The named signals, their weighted sum, and the network that computes it."""

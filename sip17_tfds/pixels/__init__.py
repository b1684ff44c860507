"""From a file or an array to a network's input."""

"""Features to votes and distances."""

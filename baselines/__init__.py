"""The five ensemble methods, their training and their export."""

"""What a fit writes beside its export."""

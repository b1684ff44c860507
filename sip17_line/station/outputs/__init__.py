"""What takes results and figures from the station."""

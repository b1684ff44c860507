"""What gives the station pictures, beside HTTP."""

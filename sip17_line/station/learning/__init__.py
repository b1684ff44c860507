"""How the station gets better: teaching, review, the audit, and updates."""

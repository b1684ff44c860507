"""From a run folder to an export that `sip17_line` runs."""

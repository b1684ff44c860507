"""The `sip17` command, with a thin module for each subcommand."""

"""The commands: study, tune, report, export and predict."""

"""What a fit learns from: folders of photos, whole frames, CAD files, and a `table` of examples."""

from sip17_line.fitting.examples.table import (
    FORMAT,
    TABLE,
    Example,
    Examples,
    Mark,
    Origin,
    table_in,
)

__all__ = ["FORMAT", "TABLE", "Example", "Examples", "Mark", "Origin", "table_in"]

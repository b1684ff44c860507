"""From folders, zips, tables and arrays to a catalog of labelled images."""

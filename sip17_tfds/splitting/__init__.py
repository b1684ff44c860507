"""From a catalog to splits in which no photo has a copy in another."""

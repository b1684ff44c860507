"""Architectures, the kinds of layers and ensembles that methods pick, and backbones."""

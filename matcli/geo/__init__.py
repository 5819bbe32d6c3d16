"""Rasters, map grids, vectors, labels and legends."""

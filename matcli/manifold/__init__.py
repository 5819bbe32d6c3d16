"""The texture manifold: a two-dimensional layout of photos by their features."""

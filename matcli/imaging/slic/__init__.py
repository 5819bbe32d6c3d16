"""SLIC (simple linear iterative clustering) superpixels for any number of bands.

`superpixels` drives the passes, `assignment` gives each pixel a seed, and `connectivity` turns the result into
connected segments. `row_store` holds an image that may be too large for memory.
"""

from matcli.imaging.slic.superpixels import slic

__all__ = ["slic"]

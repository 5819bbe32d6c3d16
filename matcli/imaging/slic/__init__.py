"""SLIC superpixels for any number of bands."""

from matcli.imaging.slic.superpixels import slic

__all__ = ["slic"]

"""Vendor metadata, calibration, RPC geometry and orthorectification."""

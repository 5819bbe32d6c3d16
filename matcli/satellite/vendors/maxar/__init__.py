"""Maxar (DigitalGlobe): WorldView-1 to -4, GeoEye-1 and QuickBird."""

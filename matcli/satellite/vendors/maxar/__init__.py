"""Maxar (DigitalGlobe): WorldView-1 to -4, Legion, GeoEye-1 and QuickBird."""

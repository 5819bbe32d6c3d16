"""Working out what satellite.mk must do with a folder of scenes, before any work starts.

The functions here append each problem that they find to a list and carry on, so that a user learns of all at once.
"""

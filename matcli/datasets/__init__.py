"""Turning inputs into manifests: the folder layouts of data sets, and the other sources that stages take."""

"""The scene probe, which is the default scene model: frozen pretrained features, with a head that is quick to fit.

The head is a `pixel_classifier` if the labels are sparse, and a `matcli.nets.decoder` if they are dense.
"""

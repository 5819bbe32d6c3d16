"""Torch modules: backbones, pooling heads for photos, and segmenters for scenes.

A feature map is a tensor of batch x channels x height x width. Its stride is the side, in pixels of the image, of one
of its cells. Attribute names are the keys of the weights in model files, so they must not change.
"""

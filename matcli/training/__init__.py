"""The training loop, devices, training on several processes, and pretrained weights."""

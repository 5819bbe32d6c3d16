"""Features that need no pretrained weights: learned patch dictionaries, and hand-crafted texture histograms."""

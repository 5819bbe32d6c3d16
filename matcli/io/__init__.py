"""Reading and writing files: locations, atomic outputs, checkpoints, photos, videos, arrays and models."""

"""Image processing on arrays."""

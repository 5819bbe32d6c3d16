"""What differs from one vendor of satellite imagery to the next."""

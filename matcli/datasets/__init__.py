"""Data set layouts, splits and loading."""

"""Classifiers that are fitted to fixed feature vectors, and their cross-validation."""

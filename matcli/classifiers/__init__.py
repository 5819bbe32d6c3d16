"""Classifiers that are fitted to fixed feature vectors, and their cross-validation.

Throughout this package, a row is one example. `vectors` are rows x features, and `labels` holds each row's class as a
number from 0.
"""

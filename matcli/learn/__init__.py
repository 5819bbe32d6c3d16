"""Training, classifiers, inference and metrics."""

"""Scoring predictions and maps against their labels."""

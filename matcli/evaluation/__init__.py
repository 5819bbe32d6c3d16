"""Scoring predictions and maps against their labels.

`runs` turns the inputs of `evaluate` into runs, `predictions` scores those of photos, and `maps` those of maps. The
formulas are in `metrics`, and the types of the results in `metric_types`.
"""

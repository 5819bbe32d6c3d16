"""Plots and self-contained HTML pages. `page.py` has the frame that all the pages share."""

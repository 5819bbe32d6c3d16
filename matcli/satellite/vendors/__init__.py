"""What differs from one vendor of satellite imagery to the next.

Each vendor has a subclass of `product.Product` in a module of its own, and a row in `table.VENDORS`. The rest of
matcli reaches the vendors through `lookup`, `deliveries` and `satellite.images`, and names none of them.
"""

"""Each class's share of each zone with rasterstats or exactextract, written as CSV.

Usage: zonal_counts.py rasterstats|exactextract MAP.tif ZONES.gpkg OUT.csv
"""

import csv
import sys
from pathlib import Path

library, raster, zones, output = sys.argv[1:]
if library == "rasterstats":
    from rasterstats import zonal_stats

    counts = zonal_stats(zones, raster, categorical=True)
else:
    import shapely
    from exactextract import exact_extract
    from pyogrio import raw

    shapes = shapely.from_wkb(raw.read(zones)[2])
    features = [{"type": "Feature", "properties": {}, "geometry": shape.__geo_interface__} for shape in shapes]
    results = (feature["properties"] for feature in exact_extract(raster, features, ["unique", "frac", "count"]))
    counts = [dict(zip(zone["unique"], zone["frac"] * zone["count"], strict=True)) for zone in results]

with Path(output).open("w", newline="") as stream:
    writer = csv.DictWriter(stream, sorted({key for zone in counts for key in zone}), restval=0)
    writer.writeheader()
    writer.writerows(counts)

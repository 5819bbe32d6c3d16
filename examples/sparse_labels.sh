#!/usr/bin/env bash
# Make a material map from simulated satellite images and a few labelled polygons, and classify outlines from it.
# Usage: examples/sparse_labels.sh NEW_FOLDER
set -euo pipefail
matcli example satellite "$1"
cd "$1/data/north"

# Put three views on one map grid, calibrate them, align them on the first one, and list them in a manifest.
views=$(ls views/*.TIF | head -3)
matcli grid $views --aoi aoi.geojson -o grid.tif
echo path,mask > scene.csv
reference=
for view in $views; do
    name=$(basename "$view" .TIF).tif
    reference=${reference:-ortho/$name}  # The first view sets it.
    matcli orthorectify "$view" --dsm dsm.tif --geoid none --like grid.tif | matcli radiance-calib - -o "ortho/$name"
    matcli align "ortho/$name" --ref "$reference" -o "aligned/$name"
    echo "aligned/$name,labels.tif" >> scene.csv
done

# Hold out 30% of the polygons for testing, train on the others, and map the whole scene.
matcli labels labels.geojson --like grid.tif --test 0.3 -o labels.tif
matcli train scene.csv --arch pixelnet --steps 300 -o pixelnet.safetensors
matcli predict -m pixelnet.safetensors aligned/*.tif -o map.tif

# Add the map's class to each outline, so that a person can check it in QGIS.
matcli labels labels.geojson --from map.tif -o to-check.geojson

# Score the map on the polygons that were held out.
matcli evaluate map.tif --truth labels.tif -o ../../metrics.json

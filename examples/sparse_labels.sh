#!/usr/bin/env bash
# From deliveries and a few polygons to a map, and on to outlines for checking. Usage: sparse_labels.sh NEW_FOLDER
set -euo pipefail
matcli example satellite "$1" && cd "$1/data/north"

views=$(ls views/*.TIF | head -3)
matcli grid $views --aoi aoi.geojson -o grid.tif
echo path,mask > scene.csv
for view in $views; do
    name=$(basename "$view" .TIF).tif
    matcli orthorectify "$view" --dsm dsm.tif --geoid none --like grid.tif | matcli radiance-calib - -o "ortho/$name"
    matcli align "ortho/$name" --ref "ortho/${first:=$name}" -o "aligned/$name"
    echo "aligned/$name,labels.tif" >> scene.csv
done
matcli labels labels.geojson --like grid.tif --test 0.3 -o labels.tif
matcli train scene.csv --arch pixelnet -o pixelnet.safetensors
matcli predict -m pixelnet.safetensors aligned/*.tif -o map.tif
matcli labels labels.geojson --from map.tif -o to-check.geojson
matcli evaluate map.tif --truth labels.tif -o ../../metrics.json

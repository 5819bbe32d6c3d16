#!/usr/bin/env bash
# Checks an install for prediction alone: its size, and that it can name and map a photo, and answer for a video.
# Usage: tests/predict_install.sh VENV
set -euo pipefail
venv=$(realpath "$1")
released=$(realpath "$(dirname "$0")/released")
photo=$released/inputs/photos/bars4a.png
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

megabytes=$(du -sm "$venv" | cut -f1)
echo "the install takes $megabytes MiB"
[ "$megabytes" -lt 572 ] # That is 600 MB.

"$venv/bin/python" - "$released/0.3.0/probe.safetensors.xz" "$photo" <<'PYTHON'
import lzma, sys
from importlib.util import find_spec
from pathlib import Path

import imageio.v3 as iio
import matcli

assert not find_spec("torch")
Path("model").write_bytes(lzma.decompress(Path(sys.argv[1]).read_bytes()))
model, photo = matcli.load("model"), iio.imread(sys.argv[2])
assert model.predict([photo]).shape == (1, 3) and model.segment(photo).shape == photo.shape[:2]
iio.imwrite("video.mp4", [photo] * 3, plugin="pyav", codec="mpeg4")
iio.imwrite("deep.tif", photo.astype("uint16") * 257, compression="lzw")
PYTHON

matcli=$venv/bin/matcli
expected=$(grep bars4a "$released/0.3.0/probe.csv" | cut -d, -f5)
[ "$("$matcli" predict -m model "$photo" deep.tif | cut -d, -f2 | grep -cx "$expected")" = 2 ]
"$matcli" predict -m model "$photo" --dense -o map.tif
"$matcli" show "$photo" map.tif --overlay -o overlay.png
[ "$("$matcli" predict -m model video.mp4 --dense --overlay overlay.mp4 | wc -l)" = 4 ]
("$matcli" export model -o model.onnx 2>&1 || true) | grep -q "which is not installed"

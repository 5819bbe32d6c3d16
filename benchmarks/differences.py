"""Accuracy and speed of `diffimg`, and of `tean` on a live pipe. Usage: MATCLI_DATA=... differences.py [PART...]"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from peers.ecc import ecc
from timing import DATA, PEERS, PYTHON, compare, cost, describe_machine, words

from matcli.imaging.differences import difference, fit_pair
from matcli.imaging.registration.lucas_kanade import RegistrationError
from matcli.io.photos import read_photo

PHOTOS = sorted((DATA / "fmd").rglob("*.jpg"))


def warped(photo: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """An offset view, the corners, and where they move to: up to 5 degrees, 3% and 50 px in 512; 15% in exposure."""
    height, width = photo.shape[:2]
    corners, reach = np.array([[0, width - 1] * 2, [0, 0, height - 1, height - 1], [1] * 4]), 50 * width / 512
    while True:
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), random.uniform(-5, 5), random.uniform(0.97, 1.03))
        matrix[:, 2] += random.uniform(-reach, reach, 2)
        if np.linalg.norm(matrix @ corners - corners[:2], axis=0).max() <= reach:
            break
    view = cv2.warpAffine(photo, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    return cv2.convertScaleAbs(view, alpha=random.uniform(0.85, 1.15)), corners, matrix @ corners


def accuracy(folder: Path, first: int = 0) -> None:
    random, errors = np.random.default_rng(first), []
    for path in PHOTOS[first::5]:
        offset, corners, moved = warped(base := read_photo(path), random)
        try:
            errors.append(np.linalg.norm(fit_pair(base, offset).matrix[:2] @ corners - moved, axis=0).max())
        except RegistrationError:
            errors.append(np.nan)
    within, failed = np.sum(np.less_equal(errors, 0.25)), np.isnan(errors).sum()
    print(f"{within} of {len(errors)} within 0.25 px, {failed} failed; worst corner:", end=" ")
    print(f"median {np.nanmedian(errors):.3f}, largest {np.nanmax(errors):.3f}")


def stereo(folder: Path) -> None:
    for scene in sorted(path for path in (DATA / "stereo").iterdir() if path.is_dir()):
        base, offset = (read_photo(scene / f"view{number}.png") for number in (1, 5))
        matrices = fit_pair(base, offset).matrix, np.vstack([ecc(base, offset), [0, 0, 1]])
        residuals = np.array([difference(base, offset, matrix) for matrix in matrices])
        ours, theirs = 255 * np.sqrt(np.square(residuals[:, np.isfinite(residuals).all(0)]).mean(1))
        print(f"{scene.name}: RMS residual where both overlap {ours:.2f}, ECC {theirs:.2f}")


def write_pairs(folder: Path, side: int, count: int) -> Path:
    """Mosaics of photos, so that a large pair has detail down to its pixels."""
    random, across, lines = np.random.default_rng(side), -(-side // 384), ["path,offset,label"]
    for number in range(count):
        tiles = [[read_photo(path)[:384, :384] for path in row] for row in random.choice(PHOTOS, (across, across))]
        base = np.ascontiguousarray(np.vstack([np.hstack(row) for row in tiles])[:side, :side])
        names = [str(folder / f"{side}-{number}{suffix}.jpg") for suffix in "ab"]
        for name, view in zip(names, (base, warped(base, random)[0]), strict=True):
            cv2.imwrite(name, view[..., ::-1])
        lines.append(",".join([*names, str(number % 2)]))
    (folder / f"{side}.csv").write_text("\n".join(lines))
    return folder / f"{side}.csv"


def speed(folder: Path) -> None:
    for side, count in ((512, 1500), (2048, 100)):
        pairs = write_pairs(folder, side, count)
        cost("matcli diffimg -q", *pairs.read_text().split()[1].split(",")[:2], "-o", folder / "warm.tif")
        peer = cost(PYTHON, PEERS / "ecc.py", pairs, folder / "theirs")
        made = [len([path.unlink() for path in (folder / "theirs").iterdir()])]
        ours = cost("matcli diffimg -q", pairs, "--out-dir", folder / "ours")
        made.append(len([path.unlink() for path in (folder / "ours").iterdir()]))
        compare(f"{count} pairs of {side} px (ECC made {made[0]}, matcli {made[1]})", ours, ecc=peer)


def live(folder: Path) -> None:
    pairs, model = write_pairs(folder, 512, 200), folder / "tean.safetensors"
    cost("matcli train -q --arch tean --epochs 0", pairs, "-o", model)
    command, times = words("matcli predict -q --stream - -m", model), []
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for line in pairs.read_text().split():
            print(line, file=process.stdin, flush=True)
            process.stdout.readline()
            times.append(time.perf_counter())
    print(f"tean, one 512 px pair at a time: {1 / np.diff(times[1:]).mean():.1f} pairs a second")


if __name__ == "__main__":
    describe_machine()
    for part in sys.argv[1:] or ("accuracy", "stereo", "speed", "live"):
        with tempfile.TemporaryDirectory() as name:
            globals()[part](Path(name))

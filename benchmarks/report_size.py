"""The size of `evaluate --report` for 50,000 predictions, and the time to write it and to open it in Chromium.

    MATCLI_DATA=... python benchmarks/report_size.py [FOLDER]

Each row has a path of its own, which links to a photo of FMD. The answers are simulated: 80% are right, and the
mistakes are spread over the whole matrix, which is the worst case for the page. The files are kept in FOLDER, if given.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, sync_playwright
from timing import DATA, PYTHON, cost, describe_machine

ROWS = 50_000
ACCURACY = 0.8
PHOTOS_PER_SAMPLE = 20
OPENINGS = 3
CASES = [(39, False), (39, True), (400, False), (2000, True)]  # The number of classes, and whether with --against.
PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def link_photos(folder: Path) -> list[str]:
    """Return a path for each row, relative to `folder`."""
    photos = sorted((DATA / "fmd").glob("*/*.jpg"))
    paths = [f"photos/sample_{row // PHOTOS_PER_SAMPLE:04}/IMG_{row % PHOTOS_PER_SAMPLE:04}.jpg" for row in range(ROWS)]
    for row, path in enumerate(paths):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).unlink(missing_ok=True)
        (folder / path).symlink_to(photos[row % len(photos)])
    return paths


def write_predictions(table: Path, paths: list[str], classes: int, seed: int) -> Path:
    random = np.random.default_rng(seed)
    lines = ["path,label,sample,pred,prob,model"]
    for row, path in enumerate(paths):
        sample = row // PHOTOS_PER_SAMPLE
        label = sample % classes
        answer = label if random.random() < ACCURACY else (label + random.integers(1, classes)) % classes
        lines.append(f"{path},material_{label},{sample},material_{answer},{random.uniform(0.2, 1):.4f},m{seed}")
    table.write_text("\n".join(lines) + "\n")
    return table


def seconds_to_show(browser: Browser, report: Path) -> tuple[float, float]:
    """Return the time until the page is painted, and then that from a click on the matrix until its photos are."""
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        started = time.perf_counter()
        page.goto(report.as_uri())
        page.evaluate(PAINTED)
        opened = time.perf_counter()
        page.evaluate(f"document.querySelector('.matrix .wrong button').click(), {PAINTED}")
        return opened - started, time.perf_counter() - opened


def main(folder: Path) -> None:
    describe_machine()
    paths = link_photos(folder)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        for classes, is_compared in CASES:
            inputs: list[object] = [write_predictions(folder / "new.csv", paths, classes, 0)]
            if is_compared:
                inputs += ["--against", write_predictions(folder / "old.csv", paths, classes, 1)]
            name = f"{classes} classes{', compared' if is_compared else ''}"
            report = folder / f"report-{classes}{'-compared' if is_compared else ''}.html"
            writing = cost(PYTHON, "-m matcli evaluate -q", *inputs, "--report", report)
            times = [seconds_to_show(browser, report) for _ in range(OPENINGS)]
            opening, clicking = map(statistics.median, zip(*times, strict=True))
            print(
                f"{ROWS:,} rows, {name}: {report.stat().st_size / 1e6:.1f} MB; written in {writing}; "
                f"opens in {opening:.2f} s; a cell's photos in {clicking:.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else temporary).resolve())

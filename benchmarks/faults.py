"""Kills each workflow at 20 random moments, and fills its disk once; a rerun must then equal an unbroken run.

Usage: MATCLI_DATA=... faults.py WORK [WORKFLOW...]. The full disk is a small tmpfs, so that part needs root.
"""

import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from matcli.simulate.deliveries import write_deliveries
from matcli.simulate.surfaces import write_gtos, write_photos
from matcli.stages.example import PIPELINES

KILLS = 20
WORKFLOWS = {
    "gtos": (lambda data: write_gtos(data, 0, 2), ["MODELS=dain", "MULTIVIEW=single voting", "SIZE=64"]),
    "satellite": (
        lambda data: write_deliveries(data, 0, blocks=4, views=3),
        ["GEOID=none", "TEST=south"],
    ),
    "s3c": (
        lambda data: write_photos(data, 0, 8),
        ["METHODS=lbp s3c-12", "ATOMS=64", "SPLITS=0 1", "SHARDS=2", "DICTIONARY=shared", "CLASSIFIERS=linear"],
    ),
}


class Trial:
    def __init__(self, name: str, folder: Path) -> None:
        write, settings = WORKFLOWS[name]
        shutil.rmtree(folder, ignore_errors=True)
        write(folder / "data")
        self.disk, self.log = folder / "disk", (folder / "log").open("w")
        self.disk.mkdir()
        self.command = [
            "make",
            "-j2",
            "-C",
            folder,
            "-f",
            PIPELINES / f"{name}.mk",
            "DATA=data",
            "OUT=disk/out",
            *settings,
        ]

    def start(self) -> subprocess.Popen:
        (self.disk / "tmp").mkdir(exist_ok=True)
        environment = os.environ | {"TMPDIR": str(self.disk / "tmp"), "TORCHINDUCTOR_CACHE_DIR": str(self.disk.parent)}
        return subprocess.Popen(self.command, env=environment, stdout=self.log, stderr=self.log, start_new_session=True)

    def finish(self) -> dict[str, str]:
        """Everything on the disk, hidden or not, which is then emptied."""
        assert self.start().wait() == 0
        paths = sorted(self.disk.rglob("*"))
        self.size = sum(path.stat().st_blocks * 512 for path in paths)
        found = {
            str(path.relative_to(self.disk)): hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
            for path in paths
        }
        for path in self.disk.iterdir():
            shutil.rmtree(path)
        return found


def verdict(expected: dict[str, str], found: dict[str, str]) -> str:
    wrong = sorted({name for name, _ in expected.items() ^ found.items()})
    return f"DIFFERENT: {wrong[:8]}" if wrong else f"all {len(found)} files and folders are the same"


for name in sys.argv[2:] or WORKFLOWS:
    trial, chance, started = Trial(name, Path(sys.argv[1], name).resolve()), random.Random(0), time.perf_counter()
    expected, seconds, kills = trial.finish(), time.perf_counter() - started, 0
    while kills < KILLS:
        process = trial.start()
        try:
            process.wait(chance.uniform(0.1, seconds / 2.5))
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGTERM if kills % 4 == 3 else signal.SIGKILL)
            process.wait()
            kills += 1
            if kills < KILLS:
                continue
        print(f"{name} ({seconds:.0f} s), after {kills} kills: {verdict(expected, trial.finish())}", flush=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={trial.size // 2}", "tmpfs", trial.disk], check=True)
    try:
        assert trial.start().wait() != 0
        subprocess.run(["mount", "-o", "remount,size=4g", trial.disk], check=True)
        print(f"{name}, after a full disk: {verdict(expected, trial.finish())}", flush=True)
    finally:
        subprocess.run(["umount", trial.disk], check=True)

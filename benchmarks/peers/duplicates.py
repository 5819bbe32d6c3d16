"""The near-duplicate pairs in a folder, by cleanvision or imagededup with their defaults.

python duplicates.py cleanvision|imagededup FOLDER OUT.json
"""

import json
import sys
from itertools import combinations
from pathlib import Path


def by_cleanvision(folder):
    from cleanvision import Imagelab

    lab = Imagelab(data_path=folder, verbose=False)
    lab.find_issues({"exact_duplicates": {}, "near_duplicates": {}}, n_jobs=2, verbose=False)
    groups = [*lab.info["exact_duplicates"]["sets"], *lab.info["near_duplicates"]["sets"]]
    return [pair for group in groups for pair in combinations(group, 2)]


def by_imagededup(folder):
    from imagededup.methods import PHash

    found = PHash(verbose=False).find_duplicates(folder, recursive=True, num_enc_workers=2, num_dist_workers=2)
    return [(name, other) for name, others in found.items() for other in others if name < other]


if __name__ == "__main__":
    peer, folder, output = sys.argv[1:]
    Path(output).write_text(json.dumps({"cleanvision": by_cleanvision, "imagededup": by_imagededup}[peer](folder)))

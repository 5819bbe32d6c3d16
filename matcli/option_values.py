"""The values that each stage's options may take. The command line and the Python functions both check against this."""

import math
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

from matcli.errors import UsageError

if TYPE_CHECKING:
    pass


class Range(NamedTuple):
    """Numbers from `low` to `high`. An open range excludes its limits."""

    low: float | None = None
    high: float | None = None
    is_whole: bool = False
    is_open: bool = False

    def holds(self, value: object) -> bool:
        """Return whether `value` is a finite number of the right type inside the range."""
        if not isinstance(value, Integral if self.is_whole else Real):
            return False
        number = float(value)
        low = -math.inf if self.low is None else self.low
        high = math.inf if self.high is None else self.high
        return math.isfinite(number) and (low < number < high if self.is_open else low <= number <= high)

    def __str__(self) -> str:
        words = ("above", "and below") if self.is_open else ("from", "to")
        limits = [f"{word} {limit:g}" for word, limit in zip(words, self[:2], strict=True) if limit is not None]
        return " ".join(["a whole number" if self.is_whole else "a number", *limits])


Allowed = Range | list[str]


def _whole(low: int, high: int | None = None) -> Range:
    return Range(low, high, is_whole=True)


_COUNT = _whole(1)
_POSITIVE = Range(0, 1e12, is_open=True)
_FRACTION = Range(0, 1, is_open=True)

_IN_EVERY_STAGE: dict[str, Allowed] = {
    "bits": _whole(8, 16),
    "device": ["auto", "cpu", "cuda"],
    "fold": _COUNT,
    "precision": ["auto", "fp32", "bf16", "int8"],
    "res": _POSITIVE,
    "resampling": ["nearest", "bilinear", "cubic"],
    "seed": _whole(0, 2**32 - 1),
    "test": _FRACTION,
}
_BY_STAGE: dict[str, dict[str, Allowed]] = {
    "align": {"motion": ["translation", "affine", "homography", "flow"]},
    "anghist": {"bins": _whole(1, 1024), "fine_bins": _whole(1, 1024)},
    "diffimg": {"motion": ["affine", "translation", "homography", "none"], "format": ["tif", "png"]},
    "embed_manifold": {"method": ["tsne", "parametric"], "perplexity": Range(2, 300)},
    "example": {"workflow": ["gtos", "satellite", "s3c"]},
    "frames": {"fps": _POSITIVE, "gap": Range(0, 60), "size": _whole(16)},
    "grid": {"height": Range()},
    "index": {
        "layout": [
            *("auto", "folders", "fmd", "kth-tips", "dtd", "minc"),
            *("gtos", "gtos-mobile", "masks", "voc", "scenes"),
        ],
        "pairing": ["even-odd", "odd-even", "next", "none"],
    },
    "match": {"method": ["moments", "histogram"]},
    "orthorectify": {"height": Range(-900, 9000), "fill_voids": _whole(0, 256)},
    "plan": {"max_cloud": Range(0, 1)},
    "predict": {
        "top_k": _COUNT,
        "multiview": ["voting", "average", "none", "pooling", "filter3d"],
        "views": _COUNT,
        "tile": _whole(64),
    },
    "radiance_calib": {"to": ["reflectance", "radiance"]},
    "show": {"size": _whole(16, 8192)},
    "split": {"folds": _whole(2)},
    "superpixel": {"segments": _COUNT, "size": Range(4, 1e12), "compactness": _POSITIVE},
    "train": {
        "size": _whole(32, 2048),
        "classifier": ["linear", "logistic", "exp-chi2", "knn", "none"],
        "neighbours": _whole(1, 1000),
        "recipe": ["tuned", "paper"],
        "epochs": _whole(0),
        "head_epochs": _whole(0),
        "stages": _COUNT,
        "lr": _POSITIVE,
        "batch_size": _whole(2),
        "stream": ["diff", "offset"],
        "fusion": ["hybrid", "final", "intermediate"],
        "combine": ["sum", "max"],
        "fuse_at": _COUNT,
        "views": _whole(2, 64),
        "multiview": ["pooling", "voting", "filter3d"],
        "stride": _whole(1, 256),
        "atoms": _whole(2, 16384),
        "patches": _whole(1000, 2_000_000),
        "pooling": ["root", "mean"],
        "pattern": ["plain", "uniform", "rotation", "both"],
        "steps": _COUNT,
        "stacks": _whole(1, 3),
        "coarse_weight": Range(0, 100),
    },
}


def allowed_values(stage: str) -> dict[str, Allowed]:
    """Return the choices or the range of each restricted option. `stage` is the name of the stage's module."""
    return _IN_EVERY_STAGE | _BY_STAGE.get(stage, {})


def check_values(stage: str, options: Mapping[str, object]) -> None:
    """Raise UsageError for the first option whose value is not allowed. None stands for an option's default."""
    for name, allowed in allowed_values(stage).items():
        value = options.get(name)
        if value is not None and not (allowed.holds(value) if isinstance(allowed, Range) else value in allowed):
            wanted = allowed if isinstance(allowed, Range) else f"one of {', '.join(allowed)}"
            raise UsageError(f"--{name.replace('_', '-')} takes {wanted}, not {value!r}")


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in options.items() if value is not None and value not in ((), [], {})}


def first_option(options: Iterable[str]) -> str:
    return "--" + next(iter(options)).replace("_", "-")

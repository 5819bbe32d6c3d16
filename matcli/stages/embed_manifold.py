from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from matcli.datasets.sources import open_sources
from matcli.errors import InputError, UsageError
from matcli.io import streams
from matcli.io.locations import Location, as_list, display_name
from matcli.io.metadata import provenance
from matcli.io.models import open_model_file
from matcli.manifold.model import Manifold, Placed, load_manifold, save_manifold
from matcli.photo.feature_files import one_feature_file, open_features
from matcli.progress import log
from matcli.stages import stage_function
from matcli.tables.csv_tables import Row
from matcli.tables.features import FeatureFile
from matcli.tables.labels import class_names, class_numbers
from matcli.tables.manifests import files_read, write_manifest
from matcli.tables.selection import in_split, no_rows
from matcli.tables.splits import sample_of
from matcli.training.hardware import Compute

_MIN_ROWS = 8
_NEAREST = ("nearest", "nearest_2", "nearest_3")


@stage_function
def embed_manifold(
    features: Location | Sequence[Location],
    output: Location | None = None,
    *,
    model: Location | None = None,
    save: Location | None = None,
    plot: Location | None = None,
    method: str | None = None,
    perplexity: float | None = None,
    split: str | None = None,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
) -> None:
    """Fit a manifold to feature files, or with `model` place them on a saved one. Writes the rows with `x` and `y`."""
    inputs = as_list(features)
    if model and (save or method or perplexity):
        raise UsageError("-m places points on a saved manifold; leave out --save, --method and --perplexity")
    if plot and Path(plot).suffix.lower() not in (".png", ".html"):
        raise UsageError(f"{plot}: --plot draws a .png or an .html file; name it so")
    for option, first, second in (("--save", save, output), ("--plot", plot, output), ("--plot", plot, save or "-")):
        streams.keep_apart(first, second, option)
    with ExitStack() as stack:
        saved = load_manifold(open_model_file(stack, model)) if model else None
        files = open_features(open_sources(stack, inputs), None)
        if not files:
            raise InputError(f"{display_name(inputs[0])}: is not a feature file; make one with `matcli features`")
        file = one_feature_file(files)
        protected = list(files_read([], file.manifest))
        scratch = stack.enter_context(streams.output(output, protected))
        model_scratch = stack.enter_context(streams.output(save, protected, binary=True)) if save else None
        plot_scratch = stack.enter_context(streams.output(plot, protected)) if plot else None
        is_wanted = np.fromiter(map(in_split(file.manifest, split), file.manifest), bool)
        rows = [row for row, wanted in zip(file.manifest, is_wanted, strict=True) if wanted]
        if not rows:
            raise no_rows(file.manifest.name, split)
        file = file if is_wanted.all() else replace(file, vectors=file.vectors[is_wanted])
        if saved:
            _require_same_features(file, saved, display_name(str(model)))
            placed, added = saved.place(file.vectors), [*_NEAREST[: len(saved.classes)], "novelty", "novel"]
            log.info(f"{np.sum(placed.novelty > 1):,} of {len(rows):,} resemble nothing seen")
            positions, rows = placed.positions, list(_with_neighbours(rows, placed, saved.classes))
        else:
            settings = {"method": method or "tsne", "perplexity": perplexity or 30, "seed": seed}
            fitted, added = _fitted(file, rows, Compute(device, precision), **settings), []  # type: ignore[arg-type]
            positions = fitted.positions(fitted.projection(file.vectors))
            if model_scratch:
                save_manifold(model_scratch, fitted, provenance("embed-manifold", **settings))
        table = (row | {"x": f"{x:.4f}", "y": f"{y:.4f}"} for row, (x, y) in zip(rows, positions.tolist(), strict=True))
        write_manifest(scratch, output, list(dict.fromkeys([*file.manifest.columns, "x", "y", *added])), table)
        if plot and plot_scratch:
            from matcli.report.manifolds import Points, draw_mosaic, write_explorer

            points = Points(rows, positions, saved.positions(saved.known) if saved else positions[:0])
            (draw_mosaic if Path(plot).suffix.lower() == ".png" else write_explorer)(plot_scratch, points)


def _fitted(
    file: FeatureFile, rows: Sequence[Row], compute: Compute, method: str, perplexity: float, seed: int
) -> Manifold:
    if len(rows) < _MIN_ROWS:
        raise InputError(f"{file.manifest.name}: has {len(rows)} rows; a manifold needs at least {_MIN_ROWS}")
    from matcli.manifold.fitting import fit_manifold
    from matcli.training.placement import place

    names = [row.get("label", "") for row in rows]
    classes = class_names(filter(None, names), file.manifest.name)
    labels = np.array(class_numbers(names, ["", *classes])) - 1
    samples = np.unique([sample_of(row, number) for number, row in enumerate(rows)], return_inverse=True)[1]
    fitted = fit_manifold(
        file.vectors, file.emphasis, labels, classes, samples, method, perplexity, place(compute), seed
    )
    return replace(fitted, fingerprint=file.meta.get("fingerprint"))


def _require_same_features(file: FeatureFile, manifold: Manifold, name: str) -> None:
    own, width = file.meta.get("fingerprint"), len(manifold.projection.mean)
    if file.vectors.shape[1] != width or (own and manifold.fingerprint and own != manifold.fingerprint):
        raise InputError(
            f"{file.manifest.name}: has {file.vectors.shape[1]} features of encoder {own}, but {name} takes {width} "
            f"of encoder {manifold.fingerprint}; run `matcli features` with that model"
        )


def _with_neighbours(rows: Sequence[Row], placed: Placed, classes: Sequence[str]) -> Iterator[Row]:
    names = [*classes, ""]
    for row, nearest, novelty in zip(rows, placed.nearest.tolist(), placed.novelty.tolist(), strict=True):
        row |= {column: names[number] for column, number in zip(_NEAREST, nearest, strict=False)}
        yield row | {"novelty": f"{novelty:.2f}", "novel": "yes" if novelty > 1 else "no"}

"""The `split` stage, which marks each row as train or test and keeps every sample on one side."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from fnmatch import fnmatchcase

from matcli.datasets.sources import open_sources, photo_manifest, with_piped_names
from matcli.errors import InputError, UsageError, listing
from matcli.io import streams
from matcli.io.locations import Location, as_list
from matcli.photo.duplicates import mark_near_duplicates
from matcli.progress import log
from matcli.stages import stage_function
from matcli.tables.groups import group_names
from matcli.tables.labels import class_key
from matcli.tables.manifests import Manifest, files_read, write_manifest
from matcli.tables.selection import no_rows_error
from matcli.tables.splits import deal_folds, held_out_samples, sample_of, samples_by_class

DEFAULT_TEST_FRACTION = 0.25


@stage_function
def split(
    data: Location | Sequence[Location],
    output: Location | None = None,
    *,
    test: float | None = None,
    folds: int | None = None,
    fold: int | None = None,
    test_samples: str | None = None,
    resplit: bool = False,
    ignore_near_duplicates: bool = False,
    seed: int = 0,
) -> None:
    """Add a `split` column to a manifest, a folder's listing or a feature file.

    Give at most one of `test`, `folds` and `test_samples`.

    Args:
        data: Photos, folders, manifests or lists of paths, or else a feature file or its shards.
        output: The manifest to write, or the feature file if `data` is one. None or `-` is standard output.
        test: The fraction of each class's samples to hold out. The default is 0.25.
        folds: The number of folds for cross-validation. It needs `fold`.
        fold: The fold to hold out, from 1 to `folds`.
        test_samples: Hold out the samples whose names match this shell pattern.
        resplit: Replace a split that the rows already have, instead of refusing.
        ignore_near_duplicates: Do not search for near-duplicates among photos that have no `sample`.
        seed: The seed of the random choice of samples.
    """
    if (folds is None) != (fold is None) or (folds and fold and fold > folds):
        raise UsageError("give --folds N together with --fold K, from 1 to N")
    if sum(option is not None for option in (test, folds, test_samples)) > 1:
        raise UsageError("give only one of --test, --folds and --test-samples")
    with ExitStack() as stack:
        sources = open_sources(stack, as_list(data))
        feature_file = None
        if all(kind == "arrays" for _, _, kind in sources):
            from matcli.photo.feature_files import one_feature_file, open_features
            from matcli.tables.features import write_features

            feature_file = one_feature_file(open_features(sources, None))
        manifest = feature_file.manifest if feature_file else photo_manifest(sources)
        scratch = stack.enter_context(streams.output(output, files_read([], manifest), binary=bool(feature_file)))
        rows = list(manifest)
        if not rows:
            raise no_rows_error(manifest.name, None)
        if not resplit and any(row.get("split") for row in rows):
            raise InputError(f"{manifest.name}: is split already; pass --resplit to replace that split")
        samples = [sample_of(row, number) for number, row in enumerate(rows)]
        if tied := len(set(samples)) - len(set(group_names(rows))):
            log.info(
                f"{tied:,} samples stay with another, since they share a photo, a copy of one, a capture or a mask"
            )
        found = None if ignore_near_duplicates else mark_near_duplicates(rows)
        groups = group_names(rows)
        group_of_sample = dict(zip(samples, groups, strict=True))
        if test_samples is None:
            classes = samples_by_class(groups, [class_key(row.get("label", "")) for row in rows], seed)
            sizes = Counter(group_of_sample.values())
            held_out = _random_groups(manifest.name, classes, sizes, test or DEFAULT_TEST_FRACTION, folds, fold)
        else:
            held_out = _matching_groups(manifest.name, group_of_sample, test_samples)
        if found:
            log.info(found)
        for row, group in zip(rows, groups, strict=True):
            row["split"] = "test" if group in held_out else "train"
        columns = list(dict.fromkeys([*manifest.columns, "split"]))
        result = Manifest(manifest.name, columns, lambda: iter(rows))
        if feature_file:
            write_features(scratch, replace(feature_file, manifest=result))
        else:
            write_manifest(scratch, output, columns, with_piped_names(rows, sources))


def _random_groups(
    name: str, classes: dict[str, list[str]], sizes: Counter[str], fraction: float, folds: int | None, fold: int | None
) -> set[str]:
    """Return the groups to hold out: fold `fold` of `folds` if those are given, or else `fraction` of each class."""
    if folds and fold:
        held_out = {sample for sample, number in deal_folds(classes, folds).items() if number == fold - 1}
    else:
        held_out = held_out_samples(classes, fraction, sizes)
    if not held_out:
        raise InputError(
            f"{name}: has too few samples a class to hold one out (a subfolder of a class is one sample, and so are "
            "the copies and near-duplicates of a photo); add samples, or if the photos show different surfaces, drop "
            "the sample column or pass --ignore-near-duplicates"
        )
    if lone := [label for label, members in classes.items() if len(members) == 1]:
        log.warning(f"with a single sample, and so not tested: {listing(lone)}")
    return held_out


def _matching_groups(name: str, samples: dict[str, str], pattern: str) -> set[str]:
    """Return the groups of the samples that match. `samples` gives each sample's group."""
    held_out = {group for sample, group in samples.items() if fnmatchcase(sample, pattern)}
    if len(held_out) in (0, len(set(samples.values()))):
        raise InputError(
            f"{name}: '{pattern}' matches {'all' if held_out else 'none'} of the samples "
            f"({listing(sorted(samples), 3)}); change --test-samples"
        )
    return held_out

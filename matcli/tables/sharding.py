"""`--shard`: the part of a stage's rows that one job works on."""

from collections.abc import Callable, Iterator

from matcli.hashing import digest
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import Manifest, rows_digest
from matcli.tables.shards import parse_shard, shard_column, shard_of
from matcli.tables.splits import sample_of


def select_shard(manifest: Manifest, shard: str | None, settings: object) -> Manifest:
    """Return the part of a manifest that belongs to `shard`, which is `I/N`. `settings` are as in `numbered_shard`."""
    if shard is None:
        return manifest
    columns, numbered = numbered_shard(manifest, shard, settings)
    return Manifest(manifest.name, columns, lambda: (row for _, row in numbered()))


def numbered_shard(
    manifest: Manifest, shard: str | None, settings: object
) -> tuple[list[str], Callable[[], Iterator[tuple[int, Row]]]]:
    """Return a shard's columns, and a function that yields its rows, each after its position in `manifest`.

    Samples are dealt to the shards in turn. A manifest that is this shard already keeps its rows. The stage's
    `settings` go into the name of the shard's column, so that shards of different runs cannot be joined.
    """
    if shard is None:
        return manifest.columns, lambda: enumerate(manifest)
    earlier = shard_of(manifest.columns)
    old_column = shard_column(manifest.columns)
    wanted = parse_shard(shard)
    inputs_hash = earlier.run if earlier else rows_digest(manifest)
    wanted = wanted._replace(run=digest([inputs_hash, settings]))

    def rows() -> Iterator[tuple[int, Row]]:
        shard_by_sample: dict[str, int] = {}
        for number, row in enumerate(manifest):
            if old_column:
                row[wanted.column] = row.pop(old_column)
                yield number, row
            elif (
                shard_by_sample.setdefault(sample_of(row, number), len(shard_by_sample) % wanted.total) == wanted.number
            ):
                yield number, row | {wanted.column: str(number)}

    return [*(name for name in manifest.columns if name != old_column), wanted.column], rows


def run_size(manifest: Manifest) -> int:
    """Return the number of rows in the whole run. From one shard, it is an estimate by the highest row number."""
    column = shard_column(manifest.columns)
    if column is None:
        return sum(1 for _ in manifest)
    return max((int(row[column]) + 1 for row in manifest), default=0)

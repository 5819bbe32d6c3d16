"""`--shard`: the part of a stage's rows that one job works on."""

from collections.abc import Iterator

from matcli.io.names import digest
from matcli.tables.csv_tables import Row
from matcli.tables.manifests import Manifest, rows_digest
from matcli.tables.shards import parse_shard, shard_column, shard_of
from matcli.tables.splits import sample_of


def own_shard(manifest: Manifest, shard: str | None, settings: object) -> Manifest:
    """Samples are dealt to the shards in turn. A manifest that is this shard already keeps its rows."""
    if shard is None:
        return manifest
    wanted, earlier, old = parse_shard(shard), shard_of(manifest.columns), shard_column(manifest.columns)
    column = wanted._replace(run=digest([earlier.run if earlier else rows_digest(manifest), settings])).column

    def rows() -> Iterator[Row]:
        turns: dict[str, int] = {}
        for number, row in enumerate(manifest):
            if old:
                row[column] = row.pop(old)
                yield row
            elif turns.setdefault(sample_of(row, number), len(turns) % wanted.total) == wanted.number:
                yield row | {column: str(number)}

    return Manifest(manifest.name, [*(name for name in manifest.columns if name != old), column], rows)


def run_size(manifest: Manifest) -> int:
    """The rows of the whole run; from one shard of it, about as many."""
    column = shard_column(manifest.columns)
    return max((int(row[column]) + 1 for row in manifest), default=0) if column else sum(1 for _ in manifest)

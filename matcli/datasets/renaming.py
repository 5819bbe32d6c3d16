"""Renaming classes, and leaving some out, by the table of `index --classes`."""

from collections.abc import Iterable

from matcli.errors import InputError, listing
from matcli.io.locations import Location, display_name
from matcli.progress import log
from matcli.tables.csv_tables import read_small_table
from matcli.tables.labels import class_key
from matcli.tables.manifests import Manifest


class Renaming:
    """A table with the columns `from` and `to`. A class that it does not list keeps its name."""

    def __init__(self, source: Location) -> None:
        self._name = display_name(source)
        self._targets: dict[str, str] = {}
        for row in read_small_table(source, ("from", "to"), ("from", "to")):
            if self._targets.setdefault(class_key(row["from"]), row["to"]) != row["to"]:
                raise InputError(f"{self._name}: maps '{row['from']}' twice; keep one row")

    def new_name(self, label: str) -> str:
        """Return what a class is to be called, which is "" if it is to be left out."""
        return self._targets.get(class_key(label), label)

    def check(self, labels: Iterable[str], source: str) -> None:
        """Warn of the table's classes that `source` has not among its `labels`. Raise InputError if it has none."""
        present = set(map(class_key, labels))
        if not present & self._targets.keys():
            raise InputError(f"{self._name}: names no class of {source} ({listing(sorted(present))}); correct it")
        if unused := sorted(self._targets.keys() - present):
            log.warning(f"{self._name}: {source} has no {listing(unused)}")

    def applied_to(self, manifest: Manifest) -> Manifest:
        """Return the manifest with its classes renamed, and without the rows that are left with none."""
        self.check((row.get("label", "") for row in manifest), manifest.name)
        rows = [row | {"label": self.new_name(row["label"])} for row in manifest]
        return Manifest(manifest.name, manifest.columns, lambda: (row for row in rows if row["label"]))

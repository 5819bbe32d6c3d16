"""The options of `index` that decide which labels and photos it takes from a labelling tool's export."""

from dataclasses import dataclass

from matcli.datasets.renaming import Renaming
from matcli.errors import UsageError
from matcli.tables.manifests import Manifest


@dataclass(frozen=True)
class ExportOptions:
    """The choices in listing an export.

    Attributes:
        use: Which annotations give the labels: `outlines`, `tags`, `boxes` or `filled-boxes`. By default it is chosen.
        renaming: Applies before a photo's one class is chosen, so it can settle photos that have several.
        with_unlabelled: List the photos that get no label too, as prediction needs.
    """

    use: str | None = None
    renaming: Renaming | None = None
    with_unlabelled: bool = False

    def applied_to_other(self, manifest: Manifest) -> Manifest:
        """Return a manifest that has no annotations to choose from, with its classes renamed."""
        if self.use:
            raise UsageError(f"--use is for a labelling tool's export, and {manifest.name} is not read as one")
        return self.renaming.applied_to(manifest) if self.renaming else manifest

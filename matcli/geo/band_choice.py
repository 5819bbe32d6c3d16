"""The bands of a raster that `--bands` asks for."""

from collections.abc import Sequence

from matcli.errors import InputError
from matcli.geo.rasters import Raster
from matcli.io.bands import common_name, describe_bands


def pick_bands(view: Raster, wanted: Sequence[str]) -> list[int]:
    """Return the indices of bands that are given by name, or by a number that counts from 1."""
    known = {str(number + 1): number for number in range(len(view.bands))}
    known |= {common_name(name): number for number, name in enumerate(view.bands) if name}
    if missing := [name for name in wanted if common_name(name) not in known]:
        raise InputError(f"{view.name}: has {describe_bands(view.bands)}, and no '{missing[0]}'; correct --bands")
    return list(dict.fromkeys(known[common_name(name)] for name in wanted))

"""Choosing the layers of a vector file that hold labels.

A GIS keeps polygons, lines and points in separate layers, so one set of labels may be spread over three. The same file
may also hold layers that are no labels at all, such as roads or control points.
"""

from collections.abc import Sequence
from pathlib import Path

from matcli.errors import InputError, listing
from matcli.geo.class_fields import class_field, field_texts, is_class_field, known_keys
from matcli.geo.legends import Legend
from matcli.geo.vectors import (
    KIND_NAMES,
    POLYGON,
    Features,
    Layer,
    field_names,
    list_layers,
    read_features,
    several_layers_error,
)
from matcli.io.locations import Location, display_name
from matcli.progress import log
from matcli.tables.labels import class_key


def read_labels(
    path: Path, source: Location, layer: str | None, field: str | None, legend: Legend
) -> tuple[list[Features], str]:
    """Return the labels in a vector file, and the name of their class field in lower case.

    The labels are at most one set of polygons, one of lines and one of points. The polygons decide which field holds
    the classes, and the others are labels if they have it too. `layer` and `field` are the user's choices, if any.
    """
    name = display_name(source)
    layers = _chosen_layers(list_layers(path, source), layer, name)
    found = [group for one in layers if one.may_hold_polygons for group in read_features(path, source, one.name)]
    _require_one_layer_of_each_kind([group for group in found if group.kind == POLYGON])
    unread = [one for one in layers if not one.may_hold_polygons]
    leader = next((group for group in found if group.kind == POLYGON and _may_have_classes(group, field)), None)
    if leader:
        field = class_field(name, leader.fields, len(leader.shapes), field, legend)
        # The other layers may be large or damaged, so they are read only if they could be labels.
        unrelated = [one for one in unread if field not in field_names(path, source, one.name)]
        if unrelated:
            log.warning(
                f"{name}: left out layers that have no field '{field}': {listing(one.name for one in unrelated)}"
            )
        unread = [one for one in unread if one not in unrelated]
    found += [group for one in unread for group in read_features(path, source, one.name)]
    if not found:
        raise InputError(f"{name}: holds no polygon, line or point; draw the labels, and save the layer")
    if not leader:
        leader = max(found, key=lambda group: (_may_have_classes(group, field), any(map(is_class_field, group.fields))))
        field = class_field(name, leader.fields, len(leader.shapes), field, legend)
    assert field
    labels = [group for group in found if group is leader or _are_labels(group, leader, field, legend)]
    _require_one_layer_of_each_kind(labels)
    if len({group.layer for group in labels}) > 1:
        log.info(f"{name}: the labels are {listing(map(_title, labels))}; to read only one layer, pass --layer")
    return labels, field


def _chosen_layers(layers: list[Layer], wanted: str | None, name: str) -> list[Layer]:
    """Return the `wanted` layer alone, or else all of them."""
    if wanted is None:
        return layers
    if chosen := [layer for layer in layers if layer.name.lower() == wanted.lower()]:
        return chosen
    raise InputError(f"{name}: has no layer '{wanted}' (it has: {listing(one.name for one in layers)}); check --layer")


def _may_have_classes(group: Features, given: str | None) -> bool:
    """Return whether any field that could hold the classes is filled in."""
    names = [given] if given else ["name", *filter(is_class_field, group.fields)]
    return any(_class_keys(group, name.strip().lower()) for name in names)


def _are_labels(group: Features, leader: Features, field: str, legend: Legend) -> bool:
    """Return whether some features belong to the same set of labels as `leader`, and warn if they do not."""
    keys = _class_keys(group, field)
    known = known_keys(legend) if legend else _class_keys(leader, field)
    if not keys:
        cause = f"have no '{field}'"
    elif legend and keys.isdisjoint(known):
        cause = f"have no class of --legend in their field '{field}'"
    elif field == "name" and not keys <= known:  # Places and streets have names too.
        cause = f"have names that may be no classes ({listing(sorted(keys - known), 3)}); list any that are in --legend"
    else:
        return True
    log.warning(f"{group.name}: left out {_title(group)}, which {cause}")
    return False


def _class_keys(group: Features, field: str) -> set[str]:
    """Return the distinct values of a field, as `class_key` spells them."""
    return set(map(class_key, field_texts(group.fields, field, len(group.shapes)))) - {""}


def _require_one_layer_of_each_kind(groups: Sequence[Features]) -> None:
    """Raise InputError if two layers have the same kind of feature. One may be a draft, or be meant for testing."""
    for kind in KIND_NAMES:
        layers = [group.layer for group in groups if group.kind == kind]
        if len(layers) > 1:
            raise several_layers_error(groups[0].name, kind, layers)


def _title(group: Features) -> str:
    return f"the {KIND_NAMES[group.kind]} of the layer '{group.layer}'"

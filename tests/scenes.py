"""Small simulated satellite scenes with known answers."""

import json

import numpy as np
import rasterio
from affine import Affine
from rasterio.rpc import RPC
from scipy import ndimage

DEGREES_PER_PIXEL = 1e-5


def linear_rpc(size=64, east=0.5, south=0.0, longitude=10.0, latitude=0.0):
    """A camera in which a metre of height moves a point `east` and `south` pixels."""
    middle = (size - 1) / 2
    return RPC(
        **{"height_off": 0, "height_scale": 100, "line_off": middle, "samp_off": middle},
        **{"long_off": longitude, "lat_off": latitude, "line_scale": size / 2, "samp_scale": size / 2},
        **{"long_scale": size / 2 * DEGREES_PER_PIXEL, "lat_scale": size / 2 * DEGREES_PER_PIXEL},
        samp_num_coeff=[0, 1, 0, east * 200 / size] + [0] * 16,
        line_num_coeff=[0, 0, -1, south * 200 / size] + [0] * 16,
        samp_den_coeff=[1] + [0] * 19,
        line_den_coeff=[1] + [0] * 19,
    )


def ground(size=64, longitude=10.0, latitude=0.0, cells_per_pixel=1, crs="EPSG:4326"):
    """The grid on which that camera's image lies unchanged at height zero."""
    half, step = size / 2 * DEGREES_PER_PIXEL, DEGREES_PER_PIXEL / cells_per_pixel
    return {"crs": crs, "transform": Affine(step, 0, longitude - half, 0, -step, latitude + half)}


def write(path, pixels, bands=None, **profile):
    pixels = pixels[None] if pixels.ndim == 2 else pixels
    count, height, width = pixels.shape
    with rasterio.open(
        path, "w", profile.pop("driver", "GTiff"), width, height, count, dtype=pixels.dtype, **profile
    ) as file:
        file.write(pixels)
        if bands:
            file.descriptions = bands
    return path


def read(path):
    with rasterio.open(path) as file:
        return file.read().squeeze()


def texture(shape, seed=0):
    """Detail at several scales, with a mean near 1000."""
    noise = np.random.default_rng(seed).standard_normal((3, *shape), np.float32)
    return 1000 + sum(
        100 * sigma * ndimage.gaussian_filter(plane, sigma) for plane, sigma in zip(noise, (1.2, 3, 8), strict=True)
    )


def imd(bands="B G R N", satellite="WV03", factor=0.01, **fields):
    fields = {"panSharpenAlgorithm": '"None"', "bitsPerPixel": 16} | fields
    groups = "".join(
        f"BEGIN_GROUP = BAND_{band}\n\tabsCalFactor = {factor};\n"
        f"\teffectiveBandwidth = 5.0e-02;\nEND_GROUP = BAND_{band}\n"
        for band in bands.split()
    )
    image = f'\tsatId = "{satellite}";\n\tfirstLineTime = 2020-01-04T12:00:00.000000Z;\n'
    image += "\tmeanSunEl = 30.0;\n\tmeanSatAz = 95.5;\n"
    head = "".join(f"{key} = {value};\n" for key, value in fields.items())
    return f"{head}{groups}BEGIN_GROUP = IMAGE_1\n{image}END_GROUP = IMAGE_1\nEND;\n"


UTM = {"crs": "EPSG:32631", "transform": Affine(1, 0, 500_000, 0, -1, 5_000_000)}


def polygons(path, *items, crs="EPSG:32631"):
    """Each item is (left, top, right, bottom) in pixels of the UTM grid, and its properties."""
    from rasterio.warp import transform_geom

    features = []
    for (left, top, right, bottom), properties in items:
        corners = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
        shape = {"type": "Polygon", "coordinates": [[UTM["transform"] @ corner for corner in corners]]}
        features.append(
            {"type": "Feature", "properties": properties, "geometry": transform_geom(UTM["crs"], crs, shape)}
        )
    named = {} if crs == "EPSG:4326" else {"crs": {"type": "name", "properties": {"name": crs}}}
    path.write_text(json.dumps({"type": "FeatureCollection", **named, "features": features}))
    return path


def convert_vectors(source, target, **options):
    """Copy a vector file to the format that the target's suffix names."""
    from pyogrio import raw

    meta, _, geometries, columns = raw.read(source)
    settings = {"crs": meta["crs"], "geometry_type": meta["geometry_type"]} | options
    raw.write(str(target), geometries, columns, meta["fields"], **settings)
    return target


def edit(path, **properties):
    """Set properties of a raster that cannot be given when it is made, such as `scales` or `colorinterp`."""
    with rasterio.open(path, "r+") as file:
        for name, value in properties.items():
            setattr(file, name, value)
    return path


STRIPES = np.repeat(np.uint8([1, 2, 3]), 20)[None].repeat(60, axis=0)
SPECTRA = np.float32([[0, 0, 0, 0], [0.08, 0.09, 0.10, 0.12], [0.11, 0.10, 0.08, 0.16], [0.13, 0.14, 0.13, 0.10]])


def striped_scene(seed=0):
    """Four bands of simulated reflectance, in which the classes of STRIPES have different spectra."""
    noise = np.random.default_rng(seed).normal(0, 0.002, (4, *STRIPES.shape))
    return (np.moveaxis(SPECTRA[STRIPES], 2, 0) + noise).astype(np.float32)


def shifted(columns, rows=0, scale=1):
    """The UTM grid, moved by so many of its pixels and with cells of `scale` metres."""
    return UTM | {"transform": UTM["transform"] @ Affine.translation(columns, rows) @ Affine.scale(scale)}

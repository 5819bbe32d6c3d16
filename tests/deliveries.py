"""Tiny deliveries of each vendor, with only the metadata that matters and with made-up constants."""

from pathlib import Path

import numpy as np
from affine import Affine

from tests.scenes import imd, linear_rpc, write

SIDE = 12
LOSSLESS = {"driver": "JP2OpenJPEG", "quality": 100, "reversible": "YES"}


def on_map(metres, east=0):
    return {"crs": "EPSG:32631", "transform": Affine(metres, 0, 500_000 + east, 0, -metres, 5_000_000)}


def numbers(band, side=SIDE):
    """Digital numbers that tell each band and each pixel from the others."""
    return (2000 + 1000 * band + np.arange(side * side)).reshape(side, side).astype(np.uint16)


def xml(tag, *children, attributes="", **fields):
    inside = "".join(children) + "".join(f"<{key}>{value}</{key}>" for key, value in fields.items())
    return f"<{tag} {attributes}>{inside}</{tag}>"


def made(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    return Path(folder)


def landsat(folder, satellite=8, level=1, row=30, day=4, collection=2, sun=30):
    """Return the MTL file. Pixel (0, 1) is cloud, (0, 2) is shadow and (0, 3) is snow."""
    folder = made(folder)
    sensor, letter, count = {5: ("TM", "T", 7), 7: ("ETM", "E", 8), 8: ("OLI_TIRS", "C", 9)}[satellite]
    code = "L2SP" if level == 2 else "L1TP"
    name = f"L{letter}0{satellite}_{code}_1990{row}_202001{day:02}_20200201_0{collection}_T1"
    bands = range(1, 8 if level == 2 else count + 1)
    files = {band: f"{name}_{'SR_' if level == 2 else ''}B{band}.TIF" for band in bands}
    east = 360 * (row - 30)
    for band, file in files.items():
        scale = 2 if band == 8 else 1
        write(folder / file, numbers(band, SIDE * scale), **on_map(30 / scale, east))
    flags = np.full((SIDE, SIDE), 21824 if collection == 2 else 2720, np.uint16)
    flags[0, 1:4] = (22280, 23888, 30048) if collection == 2 else (2800, 2976, 3744)
    write(folder / f"{name}_{'QA_PIXEL' if collection == 2 else 'BQA'}.TIF", flags, **on_map(30, east))

    def lines(quantity, scale, offset):
        return {f"{quantity}_MULT_BAND_{band}": scale for band in bands} | {
            f"{quantity}_ADD_BAND_{band}": offset for band in bands
        }

    groups = {
        "PRODUCT_CONTENTS": {"PROCESSING_LEVEL" if collection == 2 else "DATA_TYPE": f'"{code}"'}
        | {f"FILE_NAME_BAND_{band}": f'"{file}"' for band, file in files.items()},
        "IMAGE_ATTRIBUTES": {"SPACECRAFT_ID": f'"LANDSAT_{satellite}"', "SENSOR_ID": f'"{sensor}"', "WRS_PATH": 199}
        | {"DATE_ACQUIRED": f"2020-01-{day:02}", "SCENE_CENTER_TIME": f'"10:00:{row}.1234567Z"', "CLOUD_COVER": row}
        | {"SUN_AZIMUTH": -20, "SUN_ELEVATION": sun},
        **({"LEVEL2_SURFACE_REFLECTANCE_PARAMETERS": lines("REFLECTANCE", 2.75e-5, -0.2)} if level == 2 else {}),
        "LEVEL1_RADIOMETRIC_RESCALING": lines("RADIANCE", 0.01, -5) | lines("REFLECTANCE", 2e-5, -0.1),
    }
    root = "LANDSAT_METADATA_FILE" if collection == 2 else "L1_METADATA_FILE"
    text = f"GROUP = {root}\n"
    for group, fields in groups.items():
        text += f"  GROUP = {group}\n" + "".join(f"    {key} = {value}\n" for key, value in fields.items())
        text += f"  END_GROUP = {group}\n"
    (folder / f"{name}_MTL.txt").write_text(text + f"END_GROUP = {root}\nEND\n")
    return folder / f"{name}_MTL.txt"


SENTINEL_BANDS = "B01 B02 B03 B04 B05 B06 B07 B08 B8A B09 B10 B11 B12".split()  # noqa: SIM905
SENTINEL_METRES = dict(zip(SENTINEL_BANDS, (60, 10, 10, 10, 20, 20, 20, 10, 20, 60, 60, 20, 20), strict=True))
CLOUD_GML = xml(
    "Mask", xml("Polygon", xml("exterior", posList="500000 5e6 500060 5e6 500060 4999940 500000 4999940 500000 5e6"))
)


def sentinel2(folder, level="2A", baseline="04.00", tile="31TEL", east=0):
    """Return the MTD file. The first 60 m square is cloud, and the one beside it is snow."""
    safe = made(Path(folder, f"S2A_MSIL{level}_20200104T100000_T{tile}.SAFE"))
    granule = made(safe / "GRANULE/G")
    references = []
    for index, (band, finest) in enumerate(SENTINEL_METRES.items()):
        for metres in sorted({60, finest}, reverse=True) if level == "2A" else [finest]:
            name = f"T{tile}_20200104T100000_{band}"
            references.append("GRANULE/G/IMG_DATA/" + (f"R{metres}m/{name}_{metres}m" if level == "2A" else name))
            if metres == finest:
                made((safe / references[-1]).parent)
                pixels = numbers(index, 120 // metres)
                write(safe / f"{references[-1]}.jp2", pixels, **on_map(metres, east), **LOSSLESS)
    if level == "2A":
        classes = np.uint8([[9, 11], [4, 6]]).repeat(3, 0).repeat(3, 1)
        write(granule / f"IMG_DATA/R20m/T{tile}_20200104T100000_SCL_20m.jp2", classes, **on_map(20, east), **LOSSLESS)
    elif baseline >= "04":
        flags = np.uint8([[[1, 0], [0, 0]], [[0, 0], [0, 0]], [[0, 1], [0, 0]]])
        write(made(granule / "QI_DATA") / "MSK_CLASSI_B00.jp2", flags, **on_map(60, east), **LOSSLESS)
    else:
        (made(granule / "QI_DATA") / "MSK_CLOUDS_B00.gml").write_text(CLOUD_GML)
    view = xml("Mean_Viewing_Incidence_Angle", attributes='bandId="3"', ZENITH_ANGLE=9, AZIMUTH_ANGLE=100)
    (granule / "MTD_TL.xml").write_text(xml("Tile", xml("Mean_Sun_Angle", ZENITH_ANGLE=60, AZIMUTH_ANGLE=160), view))
    offset = "BOA_ADD_OFFSET" if level == "2A" else "RADIO_ADD_OFFSET"
    text = xml(
        f"Level-{level}_User_Product",
        *(xml("IMAGE_FILE", reference) for reference in references),
        *(xml(offset, str(-1000 - n), attributes=f'band_id="{n}"') for n in range(13 if baseline >= "04" else 0)),
        *(xml("SOLAR_IRRADIANCE", str(2000 - 100 * n), attributes=f'bandId="{n}"') for n in range(13)),
        xml("BOA_QUANTIFICATION_VALUE" if level == "2A" else "QUANTIFICATION_VALUE", "10000"),
        PRODUCT_START_TIME="2020-01-04T10:00:00.024Z",
        PROCESSING_BASELINE=baseline,
        SPACECRAFT_NAME="Sentinel-2A",
        SENSING_ORBIT_NUMBER=8,
        U=1.03,
        Cloud_Coverage_Assessment=25,
    )
    (safe / f"MTD_MSIL{level}.xml").write_text(text)
    return safe / f"MTD_MSIL{level}.xml"


# The place of each band in the spectrum, which also gives its numbers and its constants.
AIRBUS_BANDS = {"P": 9, "B0": 1, "B1": 2, "B2": 3, "B3": 5, "DB": 0, "B": 1, "G": 2, "R": 3, "RE": 4, "NIR": 5}


def dimap_rpc(rpc, neo):
    """Pléiades counts pixels from 1, and Pléiades Neo from 0."""
    values = rpc.to_dict()
    coefficients = {
        f"{key.upper()}_{term}": value
        for key in values
        if key.endswith("coeff")
        for term, value in enumerate(values[key], 1)
    }
    ranges = {key.upper(): values[key] for key in values if key.endswith(("off", "scale"))}
    ranges |= {key: ranges[key] + (not neo) for key in ("LINE_OFF", "SAMP_OFF")}
    model = xml("GroundtoImage_Values" if neo else "Inverse_Model", **coefficients)
    return xml(
        "Dimap_Document",
        xml(
            "Metadata_Identification",
            METADATA_PROFILE="PNEO_SENSOR" if neo else "PHR_SENSOR",
            METADATA_SUBPROFILE="RPC",
        ),
        xml("Rational_Function_Model", xml("Global_RFM", model, xml("RFM_Validity", **ranges))),
    )


def airbus(folder, spectral="MS", processing="BASIC", neo=False, mission="PHR"):
    """Return the DIM file of a raw product in 2 x 2 tiles, of which the last ones are smaller."""
    folder = made(folder)
    name = f"{'PNEO4' if neo else 'PHR1A'}_{spectral}_202001041200000_SEN_1"
    files = {"_RGB": ["R", "G", "B"], "_NED": ["NIR", "RE", "DB"]} if neo else {"": ["B2", "B1", "B0", "B3"]}
    files = {"": ["P"]} if spectral == "P" else files
    listings = []
    for word, bands in files.items():
        pixels = np.array([numbers(AIRBUS_BANDS[band]) for band in bands])
        tiles = []
        for row, column in np.ndindex(2, 2):
            tile = f"IMG_{name}{word}_R{row + 1}C{column + 1}.TIF"
            write(
                folder / tile, pixels[:, 8 * row :, 8 * column :][:, :8, :8], photometric="RGB" if bands[1:] else None
            )
            place = f'tile_R="{row + 1}" tile_C="{column + 1}"'
            tiles.append(xml("Data_File", xml("DATA_FILE_PATH", attributes=f'href="{tile}"'), attributes=place))
        indexes = [xml("Raster_Index", BAND_ID=band, BAND_INDEX=n) for n, band in enumerate(bands, 1)]
        listings.append(xml("Data_Files", *tiles, xml("Raster_Display", xml("Raster_Index_List", *indexes)) * neo))
    channels = dict(zip(("RED_CHANNEL", "GREEN_CHANNEL", "BLUE_CHANNEL", "ALPHA_CHANNEL"), bands, strict=False))
    all_bands = sorted((band for bands in files.values() for band in bands), key=AIRBUS_BANDS.get)
    measures = [
        xml("Band_Radiance", BAND_ID=band, GAIN=10 + AIRBUS_BANDS[band], BIAS=2)
        + xml("Band_Reflectance", BAND_ID=band, GAIN=4, BIAS=1) * (processing == "REFLECTANCE")
        + xml("Band_Solar_Irradiance", BAND_ID=band, VALUE=2000 - 100 * AIRBUS_BANDS[band])
        for band in all_bands
    ]
    tiling = xml("NTILES_SIZE", attributes='nrows="8" ncols="8"') + xml(
        "NTILES_COUNT", attributes='ntiles_R="2" ntiles_C="2"'
    )
    rpc = xml("Component", xml("COMPONENT_PATH", attributes=f'href="RPC_{name}.XML"'), COMPONENT_TITLE="RPC Model")
    angles = {"AZIMUTH_ANGLE": 180, "VIEWING_ANGLE": 9, "INCIDENCE_ANGLE": 10, "SUN_ELEVATION": 30, "SUN_AZIMUTH": 150}
    angles |= {"INCIDENCE_ANGLE_ACROSS_TRACK": 10, "INCIDENCE_ANGLE_ALONG_TRACK": 0}
    settings = {"SPECTRAL_PROCESSING": spectral + "-FS" * neo, "RADIOMETRIC_PROCESSING": processing}
    source = {"MISSION": "PNEO" if neo else mission, "MISSION_INDEX": 4 if neo else "1A"}
    text = xml(
        "Dimap_Document",
        xml("Metadata_Identification", xml("METADATA_FORMAT", "DIMAP", attributes='version="2.0"')),
        xml("Dataset_Content", xml("Dataset_Components", rpc), CLOUD_COVERAGE=12),
        xml("Geoposition", xml("Geoposition_Models", xml("Rational_Function_Model", rpc))),
        xml("Processing_Information", xml("Product_Settings", **settings)),
        xml(
            "Raster_Data",
            xml("Data_Access", *reversed(listings), DATA_FILE_FORMAT="image/tiff", DATA_FILE_TILES="true"),
            xml(
                "Raster_Dimensions",
                xml("Tile_Set", xml("Regular_Tiling", tiling)),
                NROWS=SIDE,
                NCOLS=SIDE,
                NBANDS=len(all_bands),
            ),
            xml("Raster_Display", xml("Band_Display_Order", **channels)) * (not neo),
        ),
        xml("Radiometric_Data", *measures),
        xml("Geometric_Data", xml("Located_Geometric_Values", LOCATION_TYPE="Center", **angles)),
        xml("Dataset_Sources", SOURCE_ID="DS_1", IMAGING_DATE="2020-01-04", IMAGING_TIME="12:00:00.0Z", **source),
    )
    (folder / f"RPC_{name}.XML").write_text(dimap_rpc(linear_rpc(SIDE), neo))
    (folder / f"DIM_{name}.XML").write_text(text)
    return folder / f"DIM_{name}.XML"


def planet(folder, count=4, surface=False, time="100000", east=0):
    """Return the image. Pixel (0, 1) is cloud, (0, 2) is shadow and (0, 3) is snow."""
    folder = made(folder)
    frame = f"20200104_{time}_12_24a1"
    eight = "_8b" * (count == 8)
    text = xml(
        "ps:EarthObservation",
        xml("Platform", shortName="PlanetScope", serialIdentifier="24a1"),
        *(
            xml("bandSpecificMetadata", bandNumber=n, radiometricScaleFactor=0.01, reflectanceCoefficient=n * 1e-5)
            for n in range(1, count + 1)
        ),
        attributes='xmlns:ps="http://schemas.planet.com/ps/v1"',
        identifier=f"{frame}_3B_AnalyticMS{eight}",
        acquisitionDateTime=f"2020-01-04T{time}+00:00",
        **{"illuminationElevationAngle": 30, "illuminationAzimuthAngle": 150, "incidenceAngle": 4},
        **{"spaceCraftViewAngle": -3.5, "numBands": count, "cloudCoverPercentage": 7},
    )
    (folder / f"{frame}_3B_AnalyticMS{eight}_metadata_clip.xml").write_text(text)
    flags = np.zeros((8, SIDE, SIDE), np.uint8)
    flags[[5, 2, 1], 0, [1, 2, 3]] = 1
    write(folder / f"{frame}_3B_udm2_clip.tif", flags, **on_map(3, east))
    image = folder / f"{frame}_3B_AnalyticMS{'_SR' * surface}{eight}_clip.tif"
    return write(image, np.array([numbers(band) for band in range(count)]), **on_map(3, east))


def maxar(folder, code="M1BS", bands="B G R N", catalogue="1040010001", part=1, **fields):
    """Return the image."""
    image = made(folder) / f"20JAN0412000{part}-{code}-01_P00{part}.TIF"
    image.with_suffix(".IMD").write_text(imd(bands, CatId=f'"{catalogue}"', cloudCover=part / 10, **fields))
    pixels = np.array([numbers(band) for band in range(len(bands.split()))])
    return write(image, pixels, rpcs=linear_rpc(SIDE, latitude=part * 1e-4))

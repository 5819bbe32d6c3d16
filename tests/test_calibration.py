import re
import resource
import signal

import numpy as np
import pytest
import rasterio

from matcli.errors import InputError, UsageError
from matcli.satellite.vendors.lookup import read_product
from matcli.stages.info import info
from matcli.stages.orthorectify import orthorectify
from matcli.stages.radiance_calib import radiance_calib
from tests.scenes import imd, linear_rpc, read, texture, write
from tests.support import modules_loaded_by, refusal, run

NUMBERS = np.array([[0, 1, 500, 2047]], np.uint16)


@pytest.fixture
def calibrated(tmp_path):
    def calibrate(text=None, bands=4, name="a.tif", sidecar="a.IMD", **options):
        image = write(tmp_path / name, np.tile(NUMBERS, (bands, 1, 1)))
        (tmp_path / sidecar).write_text(text or imd())
        radiance_calib(image, tmp_path / "out.tif", **options)
        return read(tmp_path / "out.tif")

    return calibrate


def as_xml(text):
    text = re.sub(r"BEGIN_GROUP = (\w+?)(_1)?\n", r"<\1>", re.sub(r"END_GROUP = (\w+?)(_1)?\n", r"</\1>", text))
    text = re.sub(r'(\w+) = "?([^";]*)"?;', lambda found: f"<{found[1].upper()}>{found[2]}</{found[1].upper()}>", text)
    return f'<?xml version="1.0"?><isd><IMD>{text.replace("END;", "")}</IMD></isd>'


def test_equations_4_3_and_4_4(calibrated):
    radiance = 0.969 * NUMBERS[0, 1:] * 0.01 / 0.05 - 4.579  # WorldView-3 red, 2018v0.
    np.testing.assert_allclose(calibrated(to="radiance")[2, 1:], radiance, rtol=1e-5)
    result = calibrated()
    perihelion = 0.98329
    np.testing.assert_allclose(result[2, 1:], np.pi * radiance * perihelion**2 / (1535.33 * 0.5), rtol=1e-4)
    assert np.isnan(result[:, 0]).all() and (result[:, 1] < 0).all()


@pytest.mark.parametrize(
    ("satellite", "bands", "table", "gain", "offset"),
    [
        ("WV03", "R G B", "2016v0", 0.964, -3.021),
        ("WV03", "S2 S1", None, 1.052, 0),
        ("WV03", "S2 S1", "2018v0", 1.227, -2.6),
        ("WV02", "N B", None, 0.966, -5.096),
        ("WV01", "P", None, 1.016, -1.824),
        ("WV04", "P", None, 1, 0),
        ("GE01", "G R", None, 0.972, 0),
        ("LG03", "RE2 RE1", None, 1, 0),
        ("QB02", "B G", None, 1.105, -2.82),
    ],
)
def test_constants_go_by_satellite_and_band_name(calibrated, satellite, bands, table, gain, offset):
    result = calibrated(imd(bands, satellite), len(bands.split()), to="radiance", table=table)
    assert result.ravel()[2] == pytest.approx(gain * 100 + offset, rel=1e-5)


def test_legion_has_an_irradiance_for_each_satellite(calibrated):
    expected = np.pi * 100 * 0.98329**2 / (np.array([1411.14, 1292.678]) * 0.5)
    np.testing.assert_allclose(calibrated(imd("RE1 RE2", "LG02"), 2)[:, 2], expected, rtol=1e-4)


def test_own_table(calibrated, tmp_path):
    (tmp_path / "t.csv").write_text("Satellite;Band;Gain;Offset\nlg01;pan;0,5;-1\n")
    assert calibrated(imd("P", "LG01"), 1, to="radiance", table=tmp_path / "t.csv")[2] == pytest.approx(49)


@pytest.mark.parametrize(
    ("name", "sidecar", "text"),
    [
        ("a.tif", "a.XML", as_xml(imd())),
        ("A.TIF", "a.imd", imd().replace("\n", "\r\n")),
        ("x-M_R1C2-5.tif", "x-M-5.IMD", imd()),
    ],
)
def test_metadata_is_found_in_any_form(calibrated, name, sidecar, text):
    np.testing.assert_array_equal(
        calibrated(text, name=name, sidecar=sidecar), calibrated(name="b.tif", sidecar="b.IMD")
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (imd(panSharpenAlgorithm='"UNB"'), "pan-sharpened"),
        (imd(radiometricEnhancement='"DRA/Color"'), "contrast-stretched"),
        (imd(radiometricEnhancement='"ACOMP"'), "atmospherically corrected"),
        (imd(factor=-999), "-999"),
        (imd(factor=0.001), "units"),
        (imd("B G R"), "has 4 bands"),
        (imd(satellite="IK01"), "no constants for IK01"),
        (imd(satellite="LG07"), "no constants for LG07"),
        (imd().replace("30.0", "-3"), "below the horizon"),
        (imd().replace("meanSunEl", "other"), "no meanSunEl"),
        (imd().replace("effectiveBandwidth", "other"), "no BAND_B.effectiveBandwidth"),
        (as_xml(imd())[:-40], "cut off"),
        ("END;", "no IMD or XML"),
        (" ", "cut off"),
        *((imd()[:length], "cut off") for length in (-2, -6, -27, -45, 150)),
    ],
)
def test_unfit_products_are_refused(calibrated, text, cause):
    with pytest.raises(InputError, match=cause):
        calibrated(text)


def test_output_describes_itself_and_spares_the_vendors_files(calibrated, tmp_path):
    calibrated(name="a.NTF.tif", sidecar="a.NTF.IMD")
    (tmp_path / "out.IMD").write_text(imd())
    (tmp_path / "out.tif.ovr").write_text("of the older output")
    calibrated()
    assert (tmp_path / "out.IMD").read_text() == imd() and not (tmp_path / "out.tif.ovr").exists()
    described = info(tmp_path / "out.tif", tmp_path / "i.json")
    assert (described["bands"], described["units"]) == (["blue", "green", "red", "nir"], "reflectance")
    assert described["angles"] == {"sun_elevation": 30, "view_azimuth": 95.5}
    assert "calibrated already" in refusal("radiance-calib", tmp_path / "out.tif", "-o", tmp_path / "again.tif")
    assert "also an input" in refusal("radiance-calib", tmp_path / "a.tif", "-o", tmp_path / "a.IMD")
    assert not {"torch", "numba"} & modules_loaded_by("radiance-calib", tmp_path / "a.tif", "-o", tmp_path / "b.tif")


def test_unknown_creation_option_is_refused(calibrated):
    for option in ({"COMPRES": "ZSTD"}, {"compress": "fast"}):
        with pytest.raises(UsageError, match="COMPRES"):
            calibrated(co=option)
    assert calibrated(co={"tiled": "no", "compress": "zstd"}).shape == (4, 4)


def test_before_or_after_orthorectification(tmp_path):
    numbers = np.array([texture((64, 64), seed) for seed in range(4)]).astype(np.uint16)
    numbers[:, :9] = 0
    image = write(tmp_path / "a.tif", numbers, rpcs=linear_rpc())
    (tmp_path / "a.IMD").write_text(imd())
    radiance_calib(image, tmp_path / "first.tif")
    orthorectify(tmp_path / "first.tif", tmp_path / "before.tif", height=3)
    for options, tolerance in (([], 6e-4), (["--float"], 1e-6)):  # Half a digital number, or none.
        piped = run("orthorectify", image, "--height", 3, *options).stdout
        run("radiance-calib", "-", "-o", tmp_path / "after.tif", stdin=piped)
        np.testing.assert_allclose(read(tmp_path / "after.tif"), read(tmp_path / "before.tif"), atol=tolerance)
    with rasterio.open(tmp_path / "first.tif") as first, rasterio.open(tmp_path / "after.tif") as after:
        assert first.rpcs.samp_off == 31.5 and after.crs and float(after.tags()["SUN_ELEVATION"]) == 30


@pytest.mark.parametrize("limit", [1000, 300_000, 1_048_600])
@pytest.mark.parametrize("compression", ["NONE", "LZW"])
def test_full_disk_leaves_no_output(tmp_path, limit, compression):
    image = write(tmp_path / "a.tif", np.random.default_rng(0).integers(1, 60_000, (512, 512), np.uint16))
    (tmp_path / "a.IMD").write_text(imd("P"))

    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    options = ["--co", "COMPRESS=LZW"] if compression == "LZW" else []
    result = run("radiance-calib", image, *options, "-o", tmp_path / "out/b.tif", code=1, preexec_fn=small_disk)
    assert b"cannot be written" in result.stderr and not list((tmp_path / "out").iterdir())
    assert result.stderr.count(b"\n") == 1


def test_real_metadata(real_data, tmp_path):
    refused = {"16AUG": "pan-sharpened", "rpc_WV2": "pan-sharpened", "dg_example1": "absCalFactor"}
    results = {}
    for path in (real_data / "maxar-metadata").iterdir():
        if path.suffix.lower() in (".imd", ".xml"):
            bands = max(len(read_product(path, path.name).band_names), 1)
            image = write(tmp_path / "a.tif", np.tile(NUMBERS, (bands, 1, 1)))
            if cause := next((cause for start, cause in refused.items() if path.name.startswith(start)), None):
                with pytest.raises(InputError, match=cause):
                    radiance_calib(image, tmp_path / "out.tif", metadata=path)
                continue
            radiance_calib(image, tmp_path / "out.tif", metadata=path)
            result = read(tmp_path / "out.tif")
            assert (result[..., 2] > 0.05).all() and (result[..., 2] < 1).all()
            np.testing.assert_allclose(result, results.setdefault(path.stem, result), rtol=1e-5)
    assert len(results) == 5

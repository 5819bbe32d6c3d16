"""Scene models on simulated imagery that is not calibrated, or whose views have different bands."""

from pathlib import Path

import numpy as np
import pytest

from matcli.errors import InputError
from matcli.imaging.histograms import ranges_of
from matcli.stages.anghist import anghist
from matcli.stages.info import info
from matcli.stages.predict import predict
from matcli.stages.train import train
from tests.scenes import STRIPES, UTM, read, striped_scene, write

pytestmark = pytest.mark.usefixtures("here")
BANDS = ["blue", "green", "red", "nir"]


def numbers(seed=0, gain=10_000):
    return (striped_scene(seed) * gain).astype(np.uint16)


@pytest.fixture
def anglnet(tiny):
    write("labels.tif", STRIPES, **UTM)
    return {"arch": "anglnet", "stacks": 1, "steps": 1, "batch_size": 2, **tiny}


@pytest.mark.parametrize("scale", [1e-7, 1, 3e4])
def test_ranges_follow_the_data_and_ignore_wild_values(scale):
    values = np.random.default_rng(0).uniform(-scale, 3 * scale, 50_000)
    values[:100] = 1e30
    coarse, fine = ranges_of(values)
    assert np.divide([*coarse, *fine], scale) == pytest.approx([-1, 3, -0.6, 2.6], abs=0.06)
    for constant in (0, scale, -scale):
        assert all(low < constant < high for low, high in ranges_of(np.full(9, constant)))


def test_anghist_takes_bins_from_the_data_and_says_so(caplog):
    caplog.set_level("INFO", "matcli")
    pixels = numbers()
    pixels[:, 0, :5] = 60_000
    anghist(write("a.tif", pixels, BANDS, **UTM), write("segments.tif", STRIPES, **UTM), "h.npz")
    result = np.load("h.npz")
    luminance = pixels[:3].mean(0)
    low, high = result["coarse_edges"][[0, -1]]
    assert [low, high] == pytest.approx(np.quantile(luminance, [0.005, 0.995]), abs=1)
    assert f"come from the data: {low:g} to {high:g}" in caplog.text
    counts = np.histogram(luminance[STRIPES == 2].clip(low, high), result["coarse_edges"])[0]
    assert result["hist"][2, :16] == pytest.approx(counts / counts.sum())


def test_training_scenes_share_bins_which_prediction_takes_from_the_model(anglnet):
    write("dark.tif", numbers(), **UTM)
    write("bright.tif", numbers(gain=30_000), **UTM)
    Path("scenes.csv").write_text("path,sample,mask\ndark.tif,a,labels.tif\nbright.tif,b,labels.tif\n")
    train("scenes.csv", "m.safetensors", bands="1,2", **anglnet)
    edges = info("m.safetensors", "i.json")["histograms"]["coarse_edges"]
    pooled = [read(name)[:2].mean(0) for name in ("dark.tif", "bright.tif")]
    assert [edges[0], edges[-1]] == pytest.approx(np.quantile(pooled, [0.005, 0.995]), abs=10)
    predict("dark.tif", "m.safetensors", "map.tif", confidence="made.tif", superpixels="labels.tif")
    anghist("dark.tif", "labels.tif", "h.npz", like="m.safetensors")
    predict("dark.tif", "m.safetensors", "map.tif", confidence="given.tif", superpixels="labels.tif", anghist="h.npz")
    assert np.load("h.npz")["coarse_edges"].tolist() == edges and (read("made.tif") == read("given.tif")).all()


@pytest.mark.parametrize("arch", ["pixelnet", "anglnet"])
def test_views_need_only_share_the_wanted_bands(arch, anglnet):
    extra = np.random.default_rng(0).integers(1, 9000, (1, *STRIPES.shape), np.uint16)
    mixed = [
        write("eight.tif", np.vstack([extra, numbers(0)]), ["coastal", *BANDS], **UTM),
        write("seven.tif", np.vstack([numbers(1)[::-1], extra, extra]), [*BANDS[::-1], "swir1", "thermal"], **UTM),
    ]
    alike = [write(f"{seed}.tif", numbers(seed), BANDS, **UTM) for seed in range(2)]
    options = anglnet if arch == "anglnet" else {"arch": arch, "steps": 20}
    for name, views in [("mixed", mixed), ("alike", alike)]:
        train(views, f"{name}.safetensors", labels="labels.tif", bands=BANDS, **options)
        predict(views, f"{name}.safetensors", "map.tif", confidence=f"{name}.tif", multiview="average")
    np.testing.assert_allclose(read("mixed.tif"), read("alike.tif"), atol=1e-5)
    with pytest.raises(InputError, match=r"seven\.tif: has the bands nir, .* with --bands"):
        train(mixed, "m.safetensors", labels="labels.tif", **options)

"""Finding clouds by comparing views. The scenes are simulated, apart from the last test's."""

import numpy as np
import pytest
import rasterio
from scipy import ndimage

from matcli.errors import InputError
from matcli.satellite import cloud_search
from matcli.stages.mask import mask
from tests.scenes import UTM, read, shifted, texture, write

SHAPE = (200, 240)
ROWS, COLUMNS = np.indices(SHAPE)
ROOF = (abs(ROWS - 150) < 25) & (abs(COLUMNS - 190) < 30)
LAKE = np.hypot(ROWS - 45, COLUMNS - 185) < 35


def clear_views(count=3, seed=0):
    """Textured ground with a roof and a lake. Each view has its own exposure, haze and noise."""
    random = np.random.default_rng(seed)
    ground = np.select([ROOF, LAKE], [1500, 400], texture(SHAPE, seed) * 2 - 1000) * np.ones((3, 1, 1))
    return [
        np.float32(random.uniform(0.6, 1.6) * (ground + random.uniform(0, 150) + random.normal(0, 20, ground.shape)))
        for _ in range(count)
    ]


def disc(row, column, radius=35):
    """An opacity with a soft edge."""
    return ((radius - np.hypot(ROWS - row, COLUMNS - column)) / 10 + 0.5).clip(0, 1)


def whitened(view, opacity):
    return np.float32(view + (6 * np.median(view) - view) * opacity)


def lost_pixels(views, place=None, **options):
    place = shifted(0, scale=2) if place is None else place
    paths = [write(f"{number}.tif", view, **place) for number, view in enumerate(views)]
    mask(paths, out_dir="clear", **options)
    lost = []
    for path, view in zip(paths, views, strict=True):
        result = read(f"clear/{path}").reshape(view.shape)
        is_kept = ~np.isnan(result)
        assert (result[is_kept] == view[is_kept]).all()
        lost.append((~is_kept & ~np.isnan(view)).any(0))
    return lost


def covers_just(lost, opacity, slack=10):
    return lost[opacity > 0.3].mean() > 0.8 and not lost[ndimage.distance_transform_edt(opacity == 0) > slack].any()


@pytest.mark.parametrize(("seed", "metres"), list(enumerate([1, 2, 3, 10, 30, None])))
def test_cloud_is_masked_and_glints_are_kept(here, seed, metres):
    random = np.random.default_rng(seed)
    views = clear_views(seed=seed)
    cloud = disc(random.uniform(20, 180), random.uniform(20, 90))
    views[0] = whitened(views[0], cloud + ROOF)
    views[1] = whitened(views[1], LAKE * np.linspace(0.3, 1, SHAPE[0])[:, None])
    views[2] *= np.float32(10 ** random.uniform(-4, 2))
    for view in views:
        view[:, random.random(SHAPE) < 0.03] = np.nan
    first, *others = lost_pixels(views, shifted(0, scale=metres) if metres else {})
    assert covers_just(first, cloud) and not np.any(others)
    assert np.isnan(read("clear/0.tif")[:, cloud > 0.3]).all()


def test_clouds_overlap_in_two_views_of_five(here):
    views = clear_views(5)
    clouds = [disc(100, 60), disc(110, 80)]
    views[:2] = map(whitened, views[:2], clouds, strict=True)
    lost = lost_pixels(views)
    assert all(map(covers_just, lost[:2], clouds, strict=True)) and not np.any(lost[2:])


def test_shadow_of_a_cloud_goes_and_that_of_a_building_stays(here):
    views = clear_views()
    cloud, shadow = disc(45, 50), disc(140, 60)
    cast = (abs(ROWS - 150) < 25) & (abs(COLUMNS - 140) < 20)
    views[0] = whitened(views[0], cloud) * np.float32(1 - 0.6 * (shadow + cast))
    assert covers_just(lost_pixels(views)[0], cloud + shadow)
    assert lost_pixels(views)[0][shadow == 1].all()
    assert covers_just(lost_pixels(views, shadows=False)[0], cloud)


@pytest.mark.parametrize("change", [1 + 2 * disc(100, 70, 60), 1 - 0.75 * (1 - disc(100, 70, 70))])
def test_ground_that_stays_visible_is_kept_however_its_brightness_changes(here, change):
    views = clear_views()
    views[0] *= np.float32(change)
    assert not np.any(lost_pixels(views))


def test_overcast_view_goes_but_glinting_open_water_stays(here, caplog):
    views = clear_views()
    views[0] = whitened(views[0], 1) + np.float32(np.random.default_rng(0).normal(0, 20, SHAPE))
    first, *others = lost_pixels(views)
    assert first.all() and not np.any(others) and "overcast" in caplog.text
    noise = np.random.default_rng(0).normal(0, 10, (3, 1, *SHAPE))
    assert not np.any(lost_pixels(list(np.float32(noise + np.reshape([4000, 400, 400], (3, 1, 1, 1))))))


def test_sea_that_glints_over_most_of_a_view_stays(here):
    views = clear_views()
    sea = COLUMNS - 10 * np.sin(ROWS / 15) > 30
    views = [np.float32(np.where(sea, view / 3, view)) for view in views]
    views[0] = whitened(views[0], sea)
    assert not np.any(lost_pixels(views))


def test_large_scene_is_compared_in_fewer_cells(here, monkeypatch):
    monkeypatch.setattr(cloud_search, "_MAX_CELLS_IN_ALL", 20_000)
    views = clear_views()
    views[1] = whitened(views[1], disc(100, 60))
    assert covers_just(lost_pixels(views)[1], disc(100, 60), slack=15)
    assert cloud_search.find_covers(["0.tif", "1.tif", "2.tif"])[0].cells.size * 3 <= 20_000


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(24))
def test_odd_scenes_pass_through(here, seed):
    random = np.random.default_rng(seed)
    shape = random.choice([1, 2, 7, 60], 2)
    views = []
    for _ in range(3):
        noise = random.normal(size=(random.choice([1, 2, 5]), *shape))
        kinds = [noise, noise * 0, noise * np.nan, noise * 0 + 7, -abs(noise), np.where(noise > 1, noise, np.nan)]
        views.append(np.float32(kinds[random.integers(len(kinds))]))
    assert not np.any(lost_pixels(views))


def test_clear_view_is_copied_afresh_and_other_grids_are_refused(here):
    lost_pixels(clear_views())
    views = sorted(here.glob("clear/*.tif"))
    (here / "again").mkdir()
    (here / "again/0.tif").write_text("old")
    assert mask(views, out_dir="again") == [0, 0, 0]
    assert all((here / "again" / view.name).read_bytes() == view.read_bytes() for view in views)
    with pytest.raises(InputError, match="another grid"):
        mask([*views, write("other.tif", clear_views()[0], **UTM)], out_dir="again")


def test_real_cloud_is_found_across_seasons(real_data, tmp_path):
    clear, cloudy = sorted(real_data.glob("chiapas/*.gtif"))
    (tmp_path / "twin.tif").symlink_to(clear)
    assert mask([cloudy, clear, tmp_path / "twin.tif"], out_dir=tmp_path / "clear")[1:] == [0, 0]
    blue, *_, fmask = read(cloudy)
    with rasterio.open(tmp_path / "clear" / cloudy.name) as file:
        lost = file.read_masks(1) == 0
    assert lost[(fmask == 4) & (blue > 2000)].mean() > 0.95 and lost[fmask == 0].mean() < 0.02

"""Maps from models that were trained on whole photos, answers for videos, and `matcli.load`."""

import signal
import subprocess
import time
from fractions import Fraction
from functools import partial

import av
import numpy as np
import pytest
import rasterio
from PIL import Image

import matcli
from matcli.errors import InputError, UsageError
from matcli.imaging.edge_filter import class_map
from matcli.io.photos import read_photo
from matcli.stages.features import features
from matcli.stages.predict import predict
from matcli.stages.show import show
from matcli.stages.train import train
from tests.scenes import UTM, write
from tests.support import CLASSES, COMMAND, rows_of, simulated_photo

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture(scope="module")
def model(manifest, tiny):
    """Each photo counts as a surface of its own, however like another it is."""
    header, *lines = manifest.read_text().splitlines()
    by_sample = manifest.with_name("by-sample.csv")
    by_sample.write_text("\n".join([f"{header},sample", *(f"{line},{number:02}" for number, line in enumerate(lines))]))
    train(by_sample, by_sample.with_suffix(".safetensors"), **tiny)
    return by_sample.with_suffix(".safetensors")


def texture(name, size=(72, 96), seed=5):
    return np.array(simulated_photo(name, np.random.default_rng(seed), size))


def panorama():
    """Three textures side by side, and the class of each pixel."""
    return np.hstack([texture(name, (84, 96)) for name in CLASSES]), np.repeat([range(3)] * 84, 96, axis=1)


def test_edges_move_to_those_of_the_photo():
    rows, columns = np.indices((200, 300))
    is_inside = np.hypot(rows - 100, columns - 140) < 70
    photo = np.where(is_inside[..., None], [160, 90, 60], [70, 130, 80]).astype(np.uint8)
    shares = is_inside.reshape(5, 40, 5, 60).mean((1, 3))
    cells = np.stack([1 - shares, np.zeros_like(shares), shares], axis=2)
    enlarged = np.asarray(Image.fromarray(np.float32(shares)).resize((300, 200), Image.BILINEAR)) > 0.5
    errors = np.sum((class_map(cells, photo, (200, 300)) == 2) != is_inside)
    assert errors < 0.2 * np.sum(enlarged != is_inside)


def test_a_probe_tells_the_parts_of_one_photo_apart(model):
    photo = np.hstack([texture("bars", (72, 48)), texture("waves", (72, 48))])
    classes = matcli.load(model).segment(photo, quick=True)
    assert np.mean(classes[:, :24] == 0) > 0.9 and np.mean(classes[:, 72:] == 2) > 0.9


def test_a_panorama_is_mapped_in_tiles(model):
    pixels, truth = panorama()
    assert np.mean(matcli.load(model).segment(pixels, quick=True) == truth) > 0.7


def test_any_other_model_is_shown_crops(manifest):
    train(manifest, "m", arch="lbp", classifier="linear")
    photo = np.vstack([texture("dots", (100, 200)), texture("bars", (100, 200))])
    classes = matcli.load("m").segment(photo)
    assert np.mean(classes[:70] == 1) > 0.9 and np.mean(classes[130:] == 0) > 0.9


def test_maps_keep_the_place_and_the_transparency_of_their_photos(model, here):
    pixels, truth = panorama()
    write(here / "ortho.tif", pixels.transpose(2, 0, 1), ["red", "green", "blue"], **UTM)
    predict("ortho.tif", model, "map.tif", dense=True)
    with rasterio.open("map.tif") as mapped, rasterio.open("ortho.tif") as ortho:
        assert (mapped.crs, mapped.transform) == (ortho.crs, ortho.transform)
        ids = mapped.read(1)
    assert np.array_equal(ids - 1, matcli.load(model).segment(pixels))
    show(["ortho.tif", "map.tif"], "overlay.png", overlay=True)

    Image.fromarray(np.dstack([pixels, np.uint8(255 * (truth < 2))])).save("cut.png")
    Image.fromarray(pixels).save("cut.jpg")
    predict(["cut.png", "cut.jpg"], model, "maps.csv", dense=True, out_dir="maps", format="png")
    rows = rows_of(here / "maps.csv")
    assert [row["photo"] for row in rows] == ["cut.png", "cut.jpg"] and rows[0]["path"] != rows[1]["path"]
    assert np.array_equal(np.asarray(Image.open(rows[0]["path"])) == 0, truth == 2)
    with pytest.raises(InputError, match="is also an input"):
        predict("cut.png", model, "cut.png", dense=True)
    with pytest.raises(UsageError, match="--out-dir"):
        predict(["cut.png", "cut.jpg"], model, "map.tif", dense=True)


def write_video(name, frames, codec="ffv1"):
    with av.open(name, "w") as container:
        stream = container.add_stream(codec, 10, {"qmax": "2"})
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = number, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return name


def test_a_video_is_answered_steadily(model, here):
    shown = [*["bars"] * 5, "dots", *["bars"] * 4, None, *["waves"] * 9]
    frames = [texture(name) if name else np.zeros((72, 96, 3), np.uint8) for name in shown]
    write_video("v.mkv", frames)
    predict("v.mkv", model, "raw.csv", steady=0)
    raw = rows_of(here / "raw.csv")
    assert [None if row["novelty"] == "1.0000" else row["pred"] for row in raw] == shown
    assert [(row["path"], row["frame"], row["time"]) for row in raw[:2]] == [
        ("v.mkv", "0", "0.000"),
        ("v.mkv", "1", "0.100"),
    ]

    predict("v.mkv", model, "steady.csv")
    steady = rows_of(here / "steady.csv")
    assert {row["pred"] for row in steady[:10]} == {"bars"} and {row["pred"] for row in steady[13:]} == {"waves"}
    assert steady[10]["novel"] == "yes"

    predict("v.mkv", model, "dense.csv", dense=True, overlay="out.mp4", fps=2)
    dense = rows_of(here / "dense.csv")
    assert [row["frame"] for row in dense] == ["0", "5", "10", "15"] and float(dense[0]["share_bars"]) > 0.9
    with av.open("out.mp4") as container:
        drawn = [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]
    assert [time for time, _ in drawn] == pytest.approx([0, 0.5, 1, 1.5])
    assert np.abs(drawn[0][1][:72].mean((0, 1)) - drawn[3][1][:72].mean((0, 1))).max() > 20


def test_options_for_other_inputs_are_refused(model, photos):
    write_video("v.mkv", [texture("bars")])
    for source, options in [(photos, {"fps": 2}), (photos, {"out_dir": "x"}), ("v.mkv", {"split": "test"})]:
        with pytest.raises(UsageError, match=" is for "):
            predict(source, model, **options)
    with pytest.raises(InputError, match="is also an input"):
        predict("v.mkv", model, "p.csv", overlay="v.mkv")


@pytest.mark.parametrize("pause", [0, 1.5])  # The signal arrives while a frame is answered, or while one is awaited.
def test_a_live_video_is_answered_before_it_ends_and_kept_when_stopped(pause, model, here):
    write_video("v.nut", [texture("waves", seed=seed) for seed in range(12)])
    command = [*COMMAND, "predict", "-m", model, "-", "--overlay", "out.mp4"]
    heed_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A shell's background job ignores it.
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, preexec_fn=heed_sigint) as process:
        content = (here / "v.nut").read_bytes()
        process.stdin.write(content[: len(content) * 3 // 4])
        process.stdin.flush()
        lines = [process.stdout.readline() for _ in range(4)]
        time.sleep(pause)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert [row["pred"] for row in rows_of(b"".join(lines))] == ["waves"] * 3
    with av.open("out.mp4") as container:
        assert len(list(container.decode(video=0))) >= 3


def test_a_loaded_model_answers_as_predict_does(model, photos, here):
    paths = sorted(photos.glob("*/0[01].jpg"))
    predict(paths, model, "p.csv")
    rows = rows_of(here / "p.csv")
    loaded = matcli.load(model)
    arrays = np.stack([read_photo(path) for path in paths])
    for images in (paths, arrays, list(arrays / 255), [Image.open(path) for path in paths]):
        probabilities, novelty = loaded.predict(images, return_novelty=True)
        assert [loaded.classes[best] for best in probabilities.argmax(1)] == [row["pred"] for row in rows]
        assert probabilities.max(1) == pytest.approx([float(row["prob"]) for row in rows], abs=0.01)
        assert novelty == pytest.approx([float(row["novelty"]) for row in rows], abs=0.1)
    assert loaded.predict([]).shape == (0, 3)

    features(paths, model, "f.npz")
    np.savez("labelled.npz", features=np.load("f.npz")["features"], label=[path.parent.name for path in paths])
    train("labelled.npz", "classifier")
    assert matcli.load("classifier").predict(np.load("f.npz")["features"]).argmax(1).tolist() == [0, 0, 1, 1, 2, 2]


def test_arrays_that_could_be_misread_are_refused(model):
    loaded = matcli.load(model)
    photo = texture("bars")
    causes = {"list of images": photo, "0..1": [photo * 1.0], "shape": [photo.T], "type": [photo.astype(int)]}
    for cause, images in causes.items():
        with pytest.raises(InputError, match=cause):
            loaded.predict(images)


def test_loading_and_predicting_import_no_torch(model):
    script = (
        f"import sys, numpy, matcli; matcli.load({str(model)!r}).segment(numpy.ones((9, 9, 3))); print(*sys.modules)"
    )
    loaded = subprocess.run([COMMAND[0], "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "onnxruntime" in loaded and "torch" not in loaded

import random
from collections import Counter
from pathlib import Path

import pytest

from matcli.datasets.layouts import index_folder
from matcli.errors import InputError
from matcli.stages.split import split
from tests.support import refusal, rows_of, run, textured_photo, touch


def listed(root, *columns, **options):
    rows = index_folder(root, **options)
    return [(str(Path(row["path"]).relative_to(root)), *(row[column] for column in columns)) for row in rows]


def test_junk_is_ignored_and_odd_names_are_read(tmp_path):
    junk = [".ipynb_checkpoints/a.jpg", "a/._x.jpg", "__MACOSX/a/x.jpg", "a/Thumbs.db", "a/.ipynb_checkpoints/x.jpg"]
    touch(tmp_path, "a/x.JPG", "béton armé/y z.png", *junk)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert listed(tmp_path, "label") == [("a/x.JPG", "a"), ("béton armé/y z.png", "béton armé")]


def test_flat_folder_has_no_labels(tmp_path):
    assert index_folder(touch(tmp_path, "x.jpg")).columns == ["path"]


def test_fmd_masks_are_not_photos(tmp_path):
    touch(tmp_path, "image/wood/1.jpg", "mask/wood/1.jpg", "image/wood/x.m")
    assert listed(tmp_path, "label") == [("image/wood/1.jpg", "wood")]


def test_kth_tips_samples_and_folds(tmp_path):
    touch(tmp_path, *(f"{name}/sample_{letter}/1.png" for name in ("cork", "wool") for letter in "abcd"))
    rows = listed(tmp_path, "sample", "split", fold=2)
    assert [sample for _, sample, side in rows if side == "test"] == ["cork/sample_b", "wool/sample_b"]


def test_gtos_mobile_sides(tmp_path):
    touch(tmp_path, "train/sand/1.jpg", "test/sand/1.jpg")
    assert listed(tmp_path, "label", "split") == [
        ("train/sand/1.jpg", "sand", "train"),
        ("test/sand/1.jpg", "sand", "test"),
    ]


@pytest.mark.parametrize(("middle", "prefix", "side"), [("val", "", "train"), ("validate", "images/", "val")])
def test_dtd_and_minc_lists(tmp_path, middle, prefix, side):
    touch(tmp_path, "images/brick/0.jpg", "images/brick/1.jpg", "images/brick/2.jpg", "labels/x")
    for number, stem in enumerate(["train", middle, "test"]):
        (tmp_path / f"labels/{stem}1.txt").write_text(f"{prefix}brick/{number}.jpg\r\n\r\n")
    sides = ["train", side, "test"]
    assert listed(tmp_path, "label", "split", fold=1) == [
        (f"images/brick/{n}.jpg", "brick", sides[n]) for n in range(3)
    ]
    assert len(listed(tmp_path, "label")) == 3
    with pytest.raises(InputError, match=r"train7\.txt"):
        index_folder(tmp_path, fold=7)


def test_empty_folder_is_refused(tmp_path):
    assert "no photos" in refusal("index", touch(tmp_path, "a/notes.txt"))


def test_real_sets(real_data):
    assert set(Counter(row["label"] for row in index_folder(real_data / "fmd")).values()) == {100}
    rows = list(index_folder(real_data / "kth6"))
    assert (len(rows), len({row["sample"] for row in rows})) == (2591, 24)


@pytest.mark.parametrize("seed", range(10))
def test_folds_partition_the_samples_evenly(tmp_path, seed):
    generator = random.Random(seed)
    sizes = {label: generator.randint(2, 12) for label in "abc"}
    lines = [
        f"{label}{sample}_{view}.jpg,{label},{label}{sample}"
        for label, size in sizes.items()
        for sample in range(size)
        for view in range(generator.randint(1, 4))
    ]
    source, target, tested = tmp_path / "m.csv", tmp_path / "s.csv", []
    for fold in (1, 2, 3):
        source.write_text("\n".join(["path,label,sample", *generator.sample(lines, len(lines))]))
        split(source, target, folds=3, fold=fold, seed=seed)
        test, train = ({row["sample"] for row in rows_of(target) if row["split"] == side} for side in ("test", "train"))
        assert not test & train
        assert all(abs(sum(name[0] == label for name in test) - size / 3) < 1 for label, size in sizes.items())
        tested += test
    assert len(tested) == len(set(tested)) == sum(sizes.values())


def test_split_through_a_pipe_is_stratified_and_seeded(tmp_path):
    for number in range(36):  # No two are near-duplicates, which would stay together.
        (tmp_path / "abc"[number % 3]).mkdir(exist_ok=True)
        textured_photo(number).save(tmp_path / "abc"[number % 3] / f"{number}.png")
    listing = run("index", tmp_path).stdout
    first, again, other = (run("split", "-", "--test", 0.5, "--seed", seed, stdin=listing).stdout for seed in (1, 1, 2))
    assert first == again != other
    assert set(Counter((row["label"], row["split"]) for row in rows_of(first)).values()) == {6}
    assert "--resplit" in refusal("split", "-", stdin=first)
    assert run("split", "-", "--test", 0.5, "--seed", 2, "--resplit", stdin=first).stdout == other


def test_named_samples_are_held_out(tmp_path):
    touch(tmp_path, "d/a/s1/1.jpg", "d/a/s2/1.jpg")
    split(tmp_path / "d", tmp_path / "s.csv", test_samples="*/s2")
    assert [row["split"] for row in rows_of(tmp_path / "s.csv")] == ["train", "test"]
    with pytest.raises(InputError, match="matches none"):
        split(tmp_path / "d", tmp_path / "s.csv", test_samples="s3")


def test_one_sample_a_class_cannot_be_split(tmp_path):
    assert "too few samples" in refusal("split", touch(tmp_path, "a/s/1.jpg", "a/s/2.jpg", "b/s/1.jpg"))

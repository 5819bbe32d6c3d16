import io
import random
from pathlib import Path

import pytest

from matcli.errors import InputError
from matcli.tables.csv_tables import read_table, write_table
from matcli.tables.manifests import read_manifest, write_manifest

CLEAN = "path,label,split\na/1.jpg,007,train\nb é/2.jpg,NA,test\n"


def read(tmp_path, content):
    path = tmp_path / "m.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_manifest(path, path))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace(",", " , "),
        "My photos, 2026\n\n" + CLEAN.replace("\n", "\n,,\n\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("path,label", '"Path","LABEL"').replace("train", "Training").replace("test", "TEST"),
        CLEAN.replace("train\n", "train\npath,label,split\n"),
    ],
)
def test_spreadsheet_forms_read_alike(tmp_path, content):
    assert read(tmp_path, content) == [
        {"path": str(tmp_path / "a/1.jpg"), "label": "007", "split": "train"},
        {"path": str(tmp_path / "b é/2.jpg"), "label": "NA", "split": "test"},
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        ("file,label\na.jpg,x\n", "column 'path'"),
        ("path,label,Label\na.jpg,x,y\n", "two columns"),
        ("path,label\na,b.jpg,x\n", "line 2"),
        ("path,label\n,x\n", "no path"),
        ('path,label\na.jpg,"x\nb.jpg,y\n', "quote"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_unclear_tables_name_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


def test_path_list_keeps_commas(tmp_path):
    assert [Path(row["path"]).name for row in read(tmp_path, "a, b.JPG\n\nc.png\n")] == ["a, b.JPG", "c.png"]


def test_paths_are_rebased_even_through_a_linked_folder(tmp_path):
    (tmp_path / "deep/real").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep/real")
    rows = read(tmp_path, "path,mask,note\na/1.jpg,m/1.png,a/1.jpg\n")
    target = tmp_path / "link/out.csv"
    write_manifest(target, target, ["path", "mask", "note"], rows)
    assert target.read_text().splitlines()[1] == "../../a/1.jpg,../../m/1.png,a/1.jpg"
    assert list(read_manifest(target, target)) == rows


def test_formulas_stay_text_and_any_text_comes_back():
    generator = random.Random(0)
    cells = ["".join(generator.choices("='+-@\"\t\n,; a1", k=generator.randrange(6))) for _ in range(2000)]
    rows = [{"path": "p", "note": cell} for cell in [*cells, "=1+1", "-2.5"]]
    stream = io.StringIO(newline="")
    write_table(stream, ["path", "note"], rows)
    assert stream.getvalue().endswith("p,'=1+1\np,-2.5\n")
    stream.seek(0)
    back = list(read_table(stream, "t", ["path"], ["path"])[1])
    assert back == rows

import io
import json
import os
import shutil

import pytest
import segno
from PIL import Image

import compress
from compress.config.recipe import Recipe
from compress.report.page import disagreements_page
from compress.report.privacy import WITHHELD, Redactor, forwardable
from compress.report.schema import Disagreement
from compress.report.tables import Table
from compress.report.terminal import print_report, print_table
from compress.runtime import progress


@pytest.fixture(scope="module")
def finished(teacher_folder, photos, tmp_path_factory):
    """A run on private files in a Latin-1 folder, with a student that often disagrees."""
    home = tmp_path_factory.mktemp("Jane Doe")
    data = shutil.copytree(photos, home / os.fsdecode(b"caf\xe9"))
    for file in data.glob("test/*/*"):
        file.rename(file.with_name(f"patient {file.name}"))
    (data / "train/rows/patient cut.png").write_bytes(b"cut short")
    shutil.copy(data / "train/rows/0.png", data / "test/rows/patient copy.png")
    Image.new("RGB", (8, 8)).save(data / "train/patient loose.png")
    given = {"teacher": str(teacher_folder), "data": data, "out": home / "run"}
    report = compress.run("quantize", student="support:hopeless", precision="float32", **given)
    return home, data, report


def test_what_is_forwarded_holds_no_picture_name_or_path(finished, teacher_folder):
    home, _, report = finished
    assert "patient cut.png" in " ".join(report.notes) and report.out == str(home / "run")
    for name in ("report.html", "report.json"):
        text = (home / "run" / name).read_text(encoding="utf-8")
        assert "Skipped 1 unreadable images." in text
        for secret in ("patient", "Jane", "<img", "base64", str(teacher_folder.parent)):
            assert secret not in text
    assert json.loads((home / "run/report.json").read_bytes())["format"] == 2
    assert "Jane" in (home / "run/recipe.yaml").read_text(encoding="utf-8")


def test_the_pictures_have_a_page_that_links_to_their_files(finished):
    home, data, report = finished
    page = (home / "run/disagreements.html").read_text(encoding="utf-8")
    first = report.disagreements[0]
    assert f'src="{(data / "test" / first.label / first.file).as_uri()}"' in page
    assert "base64" not in page

    row = Disagreement(file="test.parquet[7]", label="a", teacher="a", student="b")
    page = disagreements_page(report.model_copy(update={"disagreements": [row]}), [object()])
    assert "test.parquet[7]" in page and "<img" not in page


def test_a_device_is_not_named(finished):
    *_, report = finished
    address = "ssh://jane@lab.example:22/home/jane/ort/bin/python"
    conditions = report.conditions.model_copy(update={"target": address})
    report = report.model_copy(update={"conditions": conditions, "recipe": {"target": address}})
    public = forwardable(report, Redactor(Recipe(teacher="t", data="d")))
    assert public.conditions.target == public.recipe["target"] == "ssh"


@pytest.mark.parametrize(
    ("note", "public"),
    [
        ("Left out 2 copies: d/a/Ann Lee.JPG, d/b/x, y.png and 3 more.", "Left out 2 copies."),
        ("Skipped 1 image: /srv/my scans/a/no suffix.", "Skipped 1 image."),
        ("Skipped 1 image: train.parquet[12].", "Skipped 1 image."),
        ("Ann Lee.png was turned upright.", WITHHELD),
        ("/home/Jane Doe/net.py:make taught the student.", "net.py:make taught the student."),
        ("If /srv/my scans/all.csv holds the labels, say.", "If all.csv holds the labels, say."),
        ("It failed: see '/opt/lib/ops.cc', line 3.", "It failed: see 'ops.cc', line 3."),
        ("Weights: timm/resnet18.a1_in1k (https://example.org/a/b), 1 / 3.", None),
    ],
)
def test_notes_lose_only_what_is_private(note, public):
    recipe = Recipe(teacher="/home/Jane Doe/net.py:make", data="/srv/my scans")
    assert Redactor(recipe).note(note) == (public or note)


def test_control_characters_do_not_reach_the_terminal(finished, capsys):
    name = "a\x1b[31m\x9b\x07\rb"
    segno.make("x").terminal(code := io.StringIO(), compact=True)
    print_table(Table([name], [[name]]))
    print_report(finished[2].model_copy(update={"notes": [name], "out": name}))
    progress.announce(name)
    with progress.shown():
        progress.say(name)
        progress.announce(code.getvalue() + name)
    text = "".join(capsys.readouterr())
    assert text.count("a\\x1b[31m") == 7 and not set(text) & set("\x1b\x9b\x07\r")
    assert code.getvalue() in text

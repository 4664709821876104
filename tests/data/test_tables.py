import json

import pyarrow as pa
import pytest
import torch
from PIL import ExifTags, Image
from pyarrow import parquet
from support import write_images
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision import transforms
from torchvision.datasets import ImageFolder

from compress import InputError
from compress.data.decode import decode
from compress.data.read import list_data, read_data
from compress.data.source import Spool

NAMES = ["blüte", "cat, wild"]
CLEAN = 'path,label\nblüte/0.png,blüte\n"cat, wild/0.png","cat, wild"\nblüte/1.png,blüte\n'
TABS = "blüte/0.png\tblüte\ncat, wild/0.png\tcat, wild\nblüte/1.png\tblüte\n"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_images(tmp_path_factory.mktemp("listed"), 12, NAMES)


def listed(root, text, encoding="utf-8"):
    (file := root / "labels.csv").write_bytes(text.encode(encoding))
    splits = list_data(file).splits
    return {
        k: [(f.relative_to(root).as_posix(), n) for f, n in zip(s.files, s.names, strict=True)]
        for k, s in splits.items()
    }


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8"),
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN, "cp1252"),
        (200 * "花" + "\n" + CLEAN, "utf-8"),
        (CLEAN + "Total,3\n", "utf-8"),
        (TABS, "utf-16"),
        ("sep=;\nFoto;Klasse\n" + TABS.replace("\t", ";"), "utf-8"),
        ("Our photos, 2026\t\n\t\nFile \tLABEL\n\n" + TABS + "\t\n", "utf-8"),
        (TABS.replace("/", "\\").replace("1.png\tblüte", "1.png\t Blüte "), "utf-8"),
        (
            "id\tfile\tClass name\tnote\n" + "".join(f"7\t{r}\tok\n" for r in TABS.splitlines()),
            "utf-8",
        ),
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(root, text, encoding):
    expected = [
        ("blüte/0.png", "blüte"),
        ("cat, wild/0.png", "cat, wild"),
        ("blüte/1.png", "blüte"),
    ]
    assert listed(root, text, encoding) == {"": expected}


def test_splits_missing_labels_and_numbers(root):
    text = "blüte/0.png,10,Train\nblüte/1.png,,train\nblüte/2.png,2.0,valid\n"
    assert listed(root, text) == {
        "train": [("blüte/0.png", "10"), ("blüte/1.png", "")],
        "val": [("blüte/2.png", "2")],
    }
    assert list_data(root / "labels.csv").order == ["2", "10"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,c\nblüte/0.png,x,y\n", "Head the right one `label`"),
        ("path,label\nelsewhere/0.png,x\n", "names pictures that exist"),
        ("path,label,split\nblüte/0.png,x,fold1\n", "'fold1'"),
        ("", "names pictures that exist"),
    ],
)
def test_an_unclear_list_is_explained(root, text, message):
    with pytest.raises(InputError, match=message):
        listed(root, text)


def test_parquet_keeps_its_class_order_and_drops_an_unlabelled_test(root, tmp_path):
    (tmp_path / "data").mkdir()
    files = sorted(root.glob("*/*.png"))
    features = {"info": {"features": {"kind": {"names": ["zebra", "ant"], "_type": "ClassLabel"}}}}
    for split, part, labels in (
        ("train", files[::2], [0, 1] * 6),
        ("validation", files[1::2], [1, 0] * 6),
        ("test", files[:2], [-1, -100]),
    ):
        images = [{"bytes": file.read_bytes(), "path": file.name} for file in part]
        table = pa.table(
            {"img": images, "kind": labels}, metadata={"huggingface": json.dumps(features)}
        )
        parquet.write_table(table, tmp_path / "data" / f"{split}-00000-of-00001.parquet")
    data = read_data(tmp_path)
    assert (data.classes, data.train.names[:2]) == (["zebra", "ant"], ["zebra", "ant"])
    assert (len(data.train), len(data.val), len(data.test)) == (12, 4, 8)
    assert decode(data.train.files[1]).tobytes() == decode(files[2]).tobytes()


def test_a_datasets_own_transforms_are_left_out(root):
    folder = ImageFolder(
        root, transforms.Compose([transforms.ToTensor(), transforms.Normalize(9, 9)])
    )
    splits = list_data({"train": Subset(folder, [0, 23]), "valid": Subset(folder, [1])}).splits
    assert (splits["train"].names, splits["val"].files) == (NAMES, [root / "blüte" / "1.png"])


def test_tensors_are_pictures_unless_they_are_normalised():
    pixels = torch.randint(256, (24, 3, 8, 8), dtype=torch.uint8)
    listing = list_data(TensorDataset(pixels / 255, torch.arange(24) % 12))
    assert listing.order == [str(number) for number in range(12)]
    assert (
        decode(listing.splits[""].files[5]).tobytes() == pixels[5].movedim(0, 2).numpy().tobytes()
    )
    assert not read_data(TensorDataset(pixels)).classes
    with pytest.raises(InputError, match="Normalize"):
        list_data(TensorDataset(pixels / 255 - 0.5))
    with pytest.raises(InputError, match="pass its `dataset`"):
        list_data(DataLoader(TensorDataset(pixels)))


def test_a_table_beside_class_folders_is_not_the_data(tmp_path):
    write_images(tmp_path, 12, ["a", "b"])
    parquet.write_table(pa.table({"note": ["x"]}), tmp_path / "metadata.parquet")
    assert read_data(tmp_path).classes == ["a", "b"]


def test_records_give_their_labels_or_say_why_not():
    image = torch.zeros(3, 8, 8)
    assert list_data([{"image": image, "labels": 2}]).splits[""].names == ["2"]
    with pytest.raises(InputError, match="under `label`"):
        list_data([{"image": image, "kind": 2}])


def test_only_the_sampled_rows_of_a_table_are_copied(root, tmp_path, monkeypatch):
    files = sorted(root.glob("*/*.png"))
    table = pa.table({"image": [f.read_bytes() for f in files], "label": [0] * 12 + [1] * 12})
    parquet.write_table(table, tmp_path / "all.parquet", row_group_size=5)
    copied, add = [], Spool.add
    monkeypatch.setattr(Spool, "add", lambda *given: copied.append(given) or add(*given))
    data = read_data(tmp_path / "all.parquet", train_images=4)
    assert len(copied) == 4 + len(data.val) + len(data.test) < len(files)
    for source, name in zip(data.train.files, data.train.names, strict=True):
        row = int(str(source).rpartition("[")[2][:-1])
        assert (source.read_bytes(), name) == (files[row].read_bytes(), str(row // 12))


def test_a_datasets_photo_comes_upright_and_any_negative_label_is_none(tmp_path):
    (tags := Image.Exif())[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "side.jpg", exif=tags)
    with Image.open(tmp_path / "side.jpg") as photo:
        split = list_data([(photo, -100)]).splits[""]
        assert (decode(split.files[0]).size, split.names) == ((20, 40), [""])


def test_a_dataset_that_samples_at_random_is_refused():
    class Balancing(list):
        def __getitem__(self, index):
            return torch.zeros(3, 8, 8), torch.randint(2, ())

    with pytest.raises(InputError, match="no sampling of its own"):
        read_data(Balancing(range(40)))

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch.utils.data import Dataset, Subset, TensorDataset

from ulib.data import image_files
from ulib.data.images import load_images
from ulib.data.user_data import as_dataset, read_dataset
from ulib.errors import UlibError

PIXELS = np.random.default_rng(0).integers(256, size=(6, 5, 4, 3), dtype=np.uint8)
NAMES = ["cat", "cat", "cat", "dog", "dog", "dog"]


def png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "png")
    return buffer.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def assert_is_the_pets(data):
    assert torch.equal(data.x, torch.from_numpy(PIXELS).permute(0, 3, 1, 2))
    assert [data.classes[label] for label in data.y] == NAMES


def test_a_folder_of_images_with_the_litter_that_systems_leave(tmp_path):
    files = {f"{name}/{row}.PNG": png(PIXELS[row]) for row, name in enumerate(NAMES)}
    litter = dict.fromkeys(["cat/._0.png", "cat/Thumbs.db", "__MACOSX/cat/0.png", "notes.txt"], b"x")
    assert_is_the_pets(load_images(str(write(tmp_path / "my pets", files | litter))))


def test_an_image_outside_the_classes_folders_is_named(tmp_path):
    files = {f"{name}/{row}.jfif": png(PIXELS[row]) for row, name in enumerate(NAMES)}
    with pytest.warns(UserWarning, match=r"preview\.png"):
        assert_is_the_pets(read_dataset(write(tmp_path, files | {"preview.png": png(PIXELS[0])})))


def test_split_folders_are_pooled(tmp_path):
    files = {f"{'test' if row < 2 else 'train'}/{NAMES[row]}/{row}.png": png(PIXELS[row]) for row in range(6)}
    assert_is_the_pets(read_dataset(write(tmp_path, files)))


def test_images_of_other_sizes_and_depths_are_brought_to_one(tmp_path):
    files = {
        "a/0.png": png(np.full((4, 4), 10, np.uint8)),
        "a/1.png": png(np.full((4, 4), 20 * 256, np.uint16)),
        "b/0.png": png(np.full((9, 7), 30, np.uint8)),
    }
    with pytest.warns(UserWarning, match="cropped to 4×4"):
        data = read_dataset(write(tmp_path, files))
    assert data.x.shape == (3, 1, 4, 4)
    assert data.x.flatten(1).unique(dim=1).tolist() == [[10], [20], [30]]


def test_bad_folders_are_refused(tmp_path, monkeypatch):
    with pytest.raises(UlibError, match="a folder of images for each class"):
        read_dataset(write(tmp_path / "flat", {"0.png": png(PIXELS[0])}))
    contest = dict.fromkeys(["train/cat/0.png", "train/dog/0.png", "test/0.png"], png(PIXELS[0]))
    with pytest.raises(UlibError, match="test needs a folder of images for each class"):
        read_dataset(write(tmp_path / "contest", contest))
    tmp_path = write(tmp_path / "pets", {"cat/0.png": png(PIXELS[0])})
    with pytest.raises(UlibError, match=r"cut\.png is not a readable image"):
        read_dataset(write(tmp_path, {"dog/cut.png": png(PIXELS[0])[:60]}))
    monkeypatch.setattr(image_files, "MAX_BYTES", 100)
    with pytest.raises(UlibError, match="the limit is"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": PIXELS, "y": NAMES},
        {"images": PIXELS.transpose(0, 3, 1, 2), "labels": np.array(NAMES, dtype="S")[:, None]},
        {"x_train": PIXELS[:4], "y_train": NAMES[:4], "x_test": PIXELS[4:], "y_test": NAMES[4:]},
    ],
)
def test_arrays(tmp_path, arrays):
    np.savez(tmp_path / "pets.npz", **arrays)
    assert_is_the_pets(read_dataset(tmp_path / "pets.npz"))


def test_arrays_are_never_unpickled_and_need_known_names(tmp_path):
    np.savez(tmp_path / "objects.npz", x=PIXELS, y=np.array(NAMES, dtype=object))
    np.savez(tmp_path / "named.npz", a=PIXELS, b=NAMES)
    with pytest.raises(UlibError, match="never loads"):
        read_dataset(tmp_path / "objects.npz")
    with pytest.raises(UlibError, match="Call the inputs x"):
        read_dataset(tmp_path / "named.npz")


def test_parquet_as_the_hub_writes_it(tmp_path):
    table = pa.table({"img": [{"bytes": png(p), "path": None} for p in PIXELS], "label": [2, 2, 2, 0, 0, 0]})
    features = {"info": {"features": {"label": {"names": ["dog", "eel", "cat"]}}}}
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(features)}), tmp_path / "p.parquet"
    )
    assert_is_the_pets(read_dataset(tmp_path / "p.parquet"))


def test_a_plain_table_is_standardised_and_one_hot_encoded(tmp_path):
    (tmp_path / "t.csv").write_text("Class;size;colour\n30;1,0;red\n10;?;blue\n30;3,0;red\n10;2,0;red\n")
    data = read_dataset(tmp_path / "t.csv")
    np.testing.assert_allclose(data.x, [[-(2**0.5), 0, 1], [0, 1, 0], [2**0.5, 0, 1], [0, 0, 1]], atol=1e-6)
    assert (data.classes, data.y.tolist()) == (("10", "30"), [1, 0, 1, 0])


def test_dates_are_one_ordered_input(tmp_path):
    (tmp_path / "t.csv").write_text("day,label\n03/01/2024,a\n01/01/2024,b\n")
    assert read_dataset(tmp_path / "t.csv", date_format="%d/%m/%Y").x.tolist() == [[1], [-1]]


def test_a_table_without_a_label_column_says_which_it_took(tmp_path):
    pd.DataFrame({"features": [[1.0, 2.0], [3.0, 4.0]], "ill": [True, False]}).to_parquet(
        tmp_path / "t.parquet"
    )
    with pytest.warns(UserWarning, match="the last, 'ill', is the label"):
        data = read_dataset(tmp_path / "t.parquet")
    assert (data.x.tolist(), data.y.tolist()) == ([[1, 2], [3, 4]], [1, 0])


def test_every_container_gives_the_same_dataset():
    x, y = np.arange(8.0).reshape(4, 2), np.array([7, 3, 7, 3])
    tensors = TensorDataset(torch.tensor(x), torch.tensor(y))
    forms = [
        (x, y),
        [x.tolist(), y * 1.0],
        (pd.DataFrame(x), pd.Series(y)),
        tensors,
        Subset(tensors, range(4)),
    ]
    for data in map(as_dataset, forms):
        assert (data.x.dtype, data.x.tolist()) == (torch.float32, x.tolist())
        assert (data.y.tolist(), data.classes) == ([1, 0, 1, 0], ("3", "7"))


def test_labels_that_index_the_outputs_are_kept():
    x = np.zeros((4, 2))
    assert as_dataset((x, [7, 3, 7, 3]), outputs=10).y.tolist() == [7, 3, 7, 3]
    assert as_dataset((x, [7, 3, 7, 3]), outputs=2).y.tolist() == [1, 0, 1, 0]
    assert as_dataset((x, np.eye(2)[[1, 0, 0, 1]])).y.tolist() == [1, 0, 0, 1]


def test_a_random_transform_is_drawn_the_same_way_every_time():
    class Noisy(Dataset):
        def __len__(self):
            return 4

        def __getitem__(self, row):
            return torch.randn(3), "ab"[row % 2]

    assert as_dataset(Noisy()).sha256 == as_dataset(Noisy()).sha256


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.zeros((4, 2)), "must be a pair"),
        (([["a"], ["b"]], [0, 1]), "array of numbers"),
        ((np.zeros((4, 2)), [0, 1]), "4 inputs and 2 labels"),
        (([[0.0], [np.nan]], [0, 1]), "Example 1 of data holds NaN"),
        ((np.zeros((2, 2)), ["a", None]), "Example 1 of data has no label"),
        ((np.zeros((2, 2)), [0.5, 1]), "the label 0.5"),
        ((np.zeros((2, 2)), [1, 1]), "at least two classes"),
        ((np.zeros((30, 2)), range(30)), "30 different labels"),
    ],
)
def test_unusable_data_is_refused(data, message):
    with pytest.raises(UlibError, match=message):
        as_dataset(data)


def test_arrays_saved_without_names_are_the_inputs_and_the_labels(tmp_path):
    np.savez(tmp_path / "pets.npz", PIXELS, NAMES)
    assert_is_the_pets(read_dataset(tmp_path / "pets.npz"))

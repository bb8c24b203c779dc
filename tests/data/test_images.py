import hashlib
import io
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from ulib import UlibError
from ulib.data import Dataset, images, load_images
from ulib.data.dataset import content_hash
from ulib.data.sources import Source

PIXELS = np.random.default_rng(0).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
TRAIN = "cifar10/plain_text/train-00000-of-00001.parquet"


def encoded(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png")
    return {"bytes": file.getvalue(), "path": "image.png"}


@pytest.fixture
def hub(tmp_path, monkeypatch, empty_cache):
    """A local stand-in for the hub, with three images in each of CIFAR-10's files, of which one is pinned."""
    folder = tmp_path / "hub"
    folder.mkdir()
    for split in ("train", "test"):
        table = pa.table({"img": [encoded(image) for image in PIXELS], "label": [0, 20, 10]})
        pq.write_table(table, folder / f"{split}-00000-of-00001.parquet")
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "hub"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.delenv("ULIB_DATA", raising=False)
    checksum = hashlib.sha256((folder / "train-00000-of-00001.parquet").read_bytes()).hexdigest()
    local = [
        Source(real.path, f"http://127.0.0.1:{server.server_port}/{Path(real.path).name}", pin)
        for real, pin in zip(images._SOURCES["cifar10"], [checksum, None], strict=True)
    ]
    monkeypatch.setitem(images._SOURCES, "cifar10", local)
    yield folder
    server.shutdown()
    server.server_close()


def test_a_download_is_decoded_exactly_and_made_once(hub):
    data = load_images("cifar10")
    assert np.array_equal(data.x[:3].permute(0, 2, 3, 1), PIXELS)
    assert (data.y.tolist(), data.classes) == ([0, 2, 1] * 2, ("0", "10", "20"))
    assert data.provenance["cifar10"].items() >= {"rows": 6, "duplicates": 3, "subset": True}.items()
    for file in hub.iterdir():
        file.unlink()
    assert load_images("cifar10").sha256 == data.sha256


def test_a_download_with_the_wrong_checksum_is_not_kept(hub, empty_cache):
    (hub / "train-00000-of-00001.parquet").write_bytes(b"something else")
    with pytest.raises(UlibError, match="does not match its checksum"):
        load_images("cifar10")
    assert not list(empty_cache.rglob("*.parquet"))


def test_a_damaged_download_is_fetched_again(hub, empty_cache):
    first = load_images("cifar10")
    next(empty_cache.rglob("train-*.parquet")).write_bytes(b"damaged")
    assert load_images("cifar10").sha256 == first.sha256


def test_a_bad_first_download_without_a_checksum_is_not_trusted(hub):
    unpinned = hub / "test-00000-of-00001.parquet"
    good = unpinned.read_bytes()
    unpinned.write_text("<html>Sign in to use this network</html>")
    with pytest.raises(UlibError, match=r"is not a Parquet file .* so it was not kept"):
        load_images("cifar10")
    unpinned.write_bytes(good)
    assert len(load_images("cifar10")) == 6


def test_the_content_hash_is_that_of_the_bytes_in_any_layout():
    numbers = np.arange(6, dtype=np.float32).reshape(2, 3)
    expected = hashlib.sha256(b"name" + numbers.T.tobytes()).hexdigest()
    assert content_hash(b"name", numbers.T) == content_hash(b"name", torch.tensor(numbers).T) == expected


def test_with_no_download_the_message_says_which_file_goes_where(hub):
    (hub / "train-00000-of-00001.parquet").unlink()
    with pytest.raises(UlibError, match=r"save it as FOLDER.cifar10.plain_text.train-.*ULIB_DATA=FOLDER"):
        load_images("cifar10")


def test_a_wrong_file_in_the_data_folder_is_named(hub, tmp_path, monkeypatch):
    (tmp_path / TRAIN).parent.mkdir(parents=True)
    pq.write_table(pa.table({"text": ["a"]}), tmp_path / TRAIN)
    monkeypatch.setenv("ULIB_DATA", str(tmp_path))
    with pytest.raises(UlibError, match="not a Parquet file of 32×32 images"):
        load_images("cifar10")


def test_a_misspelt_dataset_gets_the_nearest_name():
    with pytest.raises(UlibError, match="Did you mean 'digits'"):
        load_images("digit")


def test_duplicates_never_straddle_a_split():
    data = Dataset("repeats", (torch.arange(90.0) % 30)[:, None], torch.arange(90) % 7)
    parts = data.split(seed=1, trained=12, held_out=12)
    assert [len(rows) for rows in parts.values()] == [12, 12, 6]
    assert sorted(data.x[np.concatenate(list(parts.values())), 0].tolist()) == list(range(30))
    with pytest.raises(UlibError, match="30 distinct examples, and 31"):
        data.split(trained=31)


@pytest.mark.parametrize(
    ("name", "side", "example"), [("cifar100", 32, "apple"), ("tiny_imagenet", 64, "n01443537")]
)
def test_the_real_datasets_load(real_data, name, side, example):
    data = load_images(name)
    assert data.x.shape[1:] == (3, side, side)
    assert data.classes[0] == example
    assert data.y.unique().tolist() == list(range(len(data.classes)))
    assert len(data.distinct) == len(np.unique(data.x.flatten(1).numpy().view(f"V{3 * side * side}")))

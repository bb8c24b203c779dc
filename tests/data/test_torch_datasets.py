"""PyTorch datasets as people write them."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

import ulib
from ulib.data.user_data import as_dataset
from ulib.fleet import Loader
from ulib.tasks import make_task

X = torch.randn(120, 6, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()


class Items(Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return self.item(row)


class Stream(IterableDataset):
    def __init__(self, item):
        self.item = item

    def __iter__(self):
        return map(self.item, range(len(X)))


def noisy(row):
    return X[row] + 0.01 * torch.randn(6), Y[row]


def halve(items):
    x, y = torch.utils.data.default_collate(items)
    return x / 2, y


@pytest.mark.parametrize(
    "data",
    [
        Items(lambda row: {"features": X[row], "label": Y[row]}),
        Items(lambda row: {"idx": row, "labels": int(Y[row]), "x": X[row].numpy(), "file": f"{row}.npy"}),
        [{"x": X[row], "y": Y[row]} for row in range(120)],
        Stream(lambda row: {"x": X[row], "target": Y[row]}),
        DataLoader(Items(lambda row: {"x": X[row], "label": Y[row]}), 7),
        DataLoader(Items(lambda row: (2 * X[row], Y[row])), 7, collate_fn=halve),
    ],
)
def test_the_examples_are_what_a_training_loop_would_get(data):
    found = as_dataset(data)
    assert torch.equal(found.x, X) and torch.equal(found.y, Y)


def test_a_string_in_a_labelled_row_does_not_make_it_a_text():
    rows = [{"x": X[row], "label": "ab"[Y[row]]} for row in range(120)]
    task = make_task(None, lambda: nn.Linear(6, 2), {"data": rows}, {})
    assert task.data.classes == ("a", "b") and torch.equal(task.data.y, Y)


@pytest.mark.parametrize(("mode", "channels"), [("RGB", 3), ("L", 1), ("P", 3)])
def test_pictures_have_their_channels_first(mode, channels):
    pixels = np.random.default_rng(0).integers(256, size=(120, 5, 4, 3), dtype=np.uint8)
    pictures = [Image.fromarray(one).convert(mode) for one in pixels]
    found = as_dataset(Items(lambda row: (pictures[row], Y[row]))).x
    assert found.shape == (120, channels, 5, 4) and found.dtype == torch.uint8
    assert found[7, 0, 1, 3] == pictures[7].convert("RGB").getpixel((3, 1))[0]


def test_training_draws_a_random_transform_afresh_and_scoring_does_not():
    data = make_task(None, lambda: nn.Linear(6, 2), {"data": Items(noisy)}, {}).data

    def epoch(loader):
        x = torch.cat([x for x, _ in loader])
        return x[torch.cdist(X, x).argmin(1)]

    loader = Loader.over(data, np.arange(120), seed=3)
    first, second = epoch(loader), epoch(loader)
    assert (first != second).all() and (first - X).std() == pytest.approx(0.01, rel=0.2)
    assert torch.equal(first, epoch(Loader.over(data, np.arange(120), seed=3)))
    assert not torch.equal(loader.dataset[0][0], loader.dataset[0][0])
    assert torch.equal(epoch(loader.in_order()), data.x)


def test_a_random_transform_does_not_hide_a_repeated_record():
    assert len(as_dataset(Items(lambda row: noisy(row // 2))).distinct) == 60


def test_an_audit_trains_on_fresh_draws_of_the_right_rows():
    epochs = []

    def train(model, loader):
        epochs.append([{tuple(row.tolist()) for x, _ in loader for row in x} for _ in range(2)])
        for x, y in loader:
            real = torch.cdist(x, X).min(1)
            assert torch.equal(Y[real.indices][real.values < 0.1], y[real.values < 0.1])

    ulib.audit(lambda: nn.Linear(6, 2), Items(noisy), "identity", train=train, trainings=2)
    assert epochs and all(len(first & second) < len(first) / 3 for first, second in epochs)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Items(lambda row: {"x": X[row], "mood": Y[row]}), "Call the label"),
        (Items(lambda row: {"left": X[row], "right": X[row], "label": Y[row]}), "takes one tensor"),
        (Items(lambda row: {"x": X[row], "age": X[row, 0], "label": Y[row]}), "takes one tensor"),
        (Items(lambda row: (X[row, : 2 + row % 2], Y[row])), "all of one shape"),
        (Stream(noisy), "other examples on each pass"),
    ],
)
def test_what_would_be_misread_is_refused(data, message):
    with pytest.raises(ulib.UlibError, match=message):
        as_dataset(data)

from dataclasses import replace

import pytest
import torch

from ulib.data import Dataset
from ulib.fleet import Compute
from ulib.fleet.compute.shipping import Shipment

DATA = Dataset("toy", torch.arange(96.0).view(2, 3, 4, 4), torch.tensor([0, 1]), ("a", "b"))


@pytest.mark.parametrize(
    "change",
    [
        {"x": DATA.x + 1},
        {"x": DATA.x.contiguous(memory_format=torch.channels_last)},
        {"y": 1 - DATA.y},
        {"name": "other"},
        {"classes": ("a", "c")},
        {"official_rows": 9},
    ],
)
def test_any_change_to_a_dataset_changes_the_token(change):
    assert Shipment([replace(DATA, **change)]).token != Shipment([DATA]).token


def test_the_token_follows_content_and_not_the_copy():
    copy = replace(DATA, x=DATA.x.clone())
    assert Shipment([copy, 1]).token == Shipment([DATA, 1]).token != Shipment([DATA, 2]).token


def test_a_dataset_is_not_pickled_until_a_worker_asks(monkeypatch):
    pickled = []
    monkeypatch.setattr(Dataset, "__getstate__", lambda self: pickled.append(self.name), raising=False)
    shipment = Shipment(DATA)
    assert not pickled
    assert shipment.packed is shipment.packed
    assert pickled == ["toy"]


def test_workers_never_answer_from_an_earlier_dataset():
    compute = Compute.choose("cpu", 2)
    for shift in (0, 1, 0, 2):
        data = replace(DATA, x=DATA.x + shift)
        answers = dict(compute.map(lambda shared, row: shared.x[row].min().item(), data, [0, 1]))
        assert answers == {0: shift, 1: 48 + shift}

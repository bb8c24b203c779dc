"""The store keeps no model of named records, lets nobody else in, and gives nothing stale."""

import os
import sys

import numpy as np
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import ulib
from ulib.data.user_data import as_dataset
from ulib.fleet import Compute, Fleet, Shadow, cached_map
from ulib.fleet.store import Store

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(600, 6)).astype(np.float32), RNG.integers(3, size=600)


def network():
    return nn.Linear(6, 3)


@pytest.mark.parametrize("request_", [{"forget": range(40)}, {"forget_class": 1}], ids=["rows", "class"])
def test_only_the_references_are_stored_when_rows_are_named(empty_cache, request_):
    ulib.audit(network, (X, Y), "finetune", trainings=4, stop_early=False, epochs=1, **request_)
    assert (
        sorted(entry.what.split(":")[0] for entry in Store().entries()) == ["Models"] * 2 + ["Readings"] * 2
    )


def test_the_model_to_tune_on_never_sees_named_rows_and_so_is_stored(empty_cache):
    trained_on = []

    def spy(model, retain, forget, validation, size=1):
        trained_on.append(set((retain + forget).rows.flatten().tolist()))

    options = {"forget": range(40), "search": {"size": [1]}, "trials": 1, "stop_early": False, "epochs": 1}
    ulib.audit(network, (X, Y), spy, trainings=6, **options)
    in_tuning, in_the_audit = trained_on[:2]
    assert in_tuning.isdisjoint(range(40)) and not in_the_audit.isdisjoint(range(40))
    models = [entry for entry in Store().entries() if entry.what.startswith("Models")]
    assert len(models) == 4  # the audit's two references, and both models of the tuning


@pytest.mark.parametrize("factory", [network, DecisionTreeClassifier])
def test_the_full_audit_of_named_rows_stores_only_the_twin(empty_cache, factory):
    ulib.audit(factory, (X, Y), "retrain", forget=range(40), shadows=4)
    assert len(Store().entries()) == (2 if factory is network else 1)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
def test_only_the_owner_can_read_the_store(empty_cache):
    (empty_cache / "store").mkdir(parents=True, mode=0o755)
    ulib.audit(network, (X, Y), "identity", trainings=1, epochs=1)
    stored = [empty_cache / "store", *empty_cache.glob("store/*/*")]
    assert len(stored) > 1 and not any(path.stat().st_mode & 0o077 for path in stored)


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("source", ["file", "variable"])
def test_a_setting_that_the_rehearsal_cannot_see_still_counts(
    empty_cache, tmp_path, monkeypatch, source, workers
):
    file = tmp_path / "steps.txt"

    def train(model, loader):
        steps = int(file.read_text() if source == "file" else os.environ["MOST_STEPS"])
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _, (x, y) in zip(range(steps), loader, strict=False):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()

    def run(steps):
        file.write_text(str(steps))
        monkeypatch.setenv("MOST_STEPS", str(steps))
        fleet = Fleet(
            as_dataset((X, Y)), network, train, batch_size=16, compute=Compute.choose(workers=workers)
        )
        [readings] = fleet.read([Shadow(seed, np.arange(500)) for seed in range(2)], [None], np.arange(9))
        return readings.signal, fleet.reuse.provenance()["models"]

    (first, _), (same, reused), (longer, stale) = run(5), run(5), run(20)
    assert (reused, stale) == (2, 0)
    assert np.array_equal(first, same) and not np.allclose(first, longer)


def test_any_stored_result_follows_the_file_that_it_read(empty_cache, tmp_path):
    def number_in(path, job):
        with path.open() as file:
            return {"value": np.array(int(file.readline()))}

    found = []
    for number in (1, 2):
        (tmp_path / "number").write_text(str(number))
        found += cached_map(number_in, tmp_path / "number", [0], description="")
    assert [int(one["value"]) for one in found] == [1, 2]

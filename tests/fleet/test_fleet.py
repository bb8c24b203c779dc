from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from ulib import UlibError
from ulib.data import load_images
from ulib.fleet import Compute, Fleet, Recipe, Shadow, cached_map, model_factory
from ulib.fleet import fleet as fleet_module
from ulib.fleet.fingerprint import fingerprint
from ulib.fleet.outputs import margin
from ulib.unlearning import catalogue, method

DIGITS = load_images("digits")
ROWS = np.arange(130)
SHADOWS = [Shadow(seed, np.arange(seed, 70 + seed), (np.arange(80 + seed, 110 + seed),)) for seed in range(3)]
RECIPE = Recipe(epochs=2)
pytestmark = pytest.mark.usefixtures("empty_cache")


def make(data=DIGITS, model="mlp", train=RECIPE, width=8, **options):
    factory = model_factory(model, data, width=width)
    return Fleet(data, factory, train, **{"validation": np.arange(200, 240), "batch_size": 32, **options})


def signals(fleet, name="finetune", shadows=SHADOWS, **settings):
    return fleet.read(shadows, [name and method(name, **settings)], ROWS)[0].signal


@pytest.fixture
def trained(monkeypatch):
    """The seeds of the originals that get trained."""
    seeds, work = [], fleet_module._work

    def watched(trainer, job):
        seeds.extend(shadow.seed for shadow in job.shadows if job.query is None)
        return work(trainer, job)

    monkeypatch.setattr(fleet_module, "_work", watched)
    return seeds


def test_the_margin_does_not_saturate():
    logits = torch.tensor([[2.0, 1, 0], [1000, 0, 0]])
    assert margin(logits, torch.tensor([0, 0])).tolist() == pytest.approx([0.686738, 1000 - np.log(2)])


@pytest.mark.parametrize("name", catalogue.CLASSIFIER)
def test_a_stack_unlearns_as_the_plain_loop_does(name, tmp_path, monkeypatch):
    strong = {"lr": 0.01, "alpha": 1.2}
    settings = {setting: strong[setting] for setting in strong.keys() & method(name).search}
    stacked = signals(make(), name, **settings)
    monkeypatch.setenv("ULIB_CACHE", str(tmp_path / "other"))
    np.testing.assert_allclose(stacked, signals(make(stack=1), name, **settings), atol=2e-3)
    assert (np.abs(stacked - signals(make(stack=1), None)).max() > 0.01) == (name != "identity")


def test_stacked_convolutions_and_batch_norm_match_the_plain_loop(tmp_path, monkeypatch):
    options = {"model": "cnn", "width": 2, "augment": True, "train": Recipe(epochs=1, lr=0.01)}
    stacked = signals(make(stack=3, **options), epochs=1)
    monkeypatch.setenv("ULIB_CACHE", str(tmp_path / "other"))
    np.testing.assert_allclose(stacked, signals(make(stack=1, **options), epochs=1), atol=2e-3)


@pytest.mark.slow
def test_results_do_not_depend_on_the_number_of_workers(tmp_path, monkeypatch):
    alone = signals(make(model="cnn", width=2))
    monkeypatch.setenv("ULIB_CACHE", str(tmp_path / "other"))
    assert np.array_equal(alone, signals(make(model="cnn", width=2, compute=Compute.choose(workers=2))))


def test_originals_are_trained_once_for_all_methods_and_runs(trained):
    first = signals(make())
    signals(make(), "ga")
    assert np.array_equal(first, signals(make()))
    assert trained == [0, 1, 2]


def test_something_unhashable_elsewhere_in_the_process_changes_no_key(tmp_path):
    before = make()._key
    with (tmp_path / "log").open("w") as log:
        assert not fingerprint(log).durable
    assert make()._key == before and before.durable


def test_an_interrupted_run_resumes_where_it_stopped(trained, monkeypatch):
    work = fleet_module._work

    def interrupted(trainer, job):
        if job.shadows[0].seed == 2:
            raise KeyboardInterrupt
        return work(trainer, job)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(fleet_module, "_work", interrupted)
        signals(make(stack=1))
    signals(make(stack=1))
    assert trained == [0, 1, 2]


@pytest.mark.parametrize("damage", [lambda content: content[:40], lambda content: content[:-1] + b"?"])
def test_a_damaged_entry_is_computed_again_with_a_warning(empty_cache, damage):
    first = signals(make())
    for entry in empty_cache.glob("store/*/*"):
        entry.write_bytes(damage(entry.read_bytes()))
    with pytest.warns(UserWarning, match="damaged"):
        np.testing.assert_allclose(first, signals(make()), atol=1e-5)  # each alone, not in a stack


@pytest.mark.parametrize(
    "change",
    [
        {"data": replace(DIGITS, y=DIGITS.y.roll(1))},
        {"width": 9},
        {"train": Recipe(epochs=2, lr=0.2)},
        {"batch_size": 16},
        {"augment": True},
    ],
)
def test_changed_data_or_settings_never_meet_a_stale_entry(trained, change):
    assert not np.array_equal(signals(make()), signals(make(**change)))
    assert len(trained) == 6


def test_a_methods_settings_are_part_of_its_key():
    assert not np.array_equal(signals(make(), lr=0.01), signals(make(), lr=0.02))


def test_a_users_method_is_never_cached_and_cannot_harm_the_original(trained):
    calls = []

    def zero(model, retain, forget, validation):
        calls.append((len(retain.dataset), len(forget.dataset), len(validation), retain.batch_size))
        for parameter in model.parameters():
            parameter.data.zero_()

    before = signals(make(), None)
    for _ in range(2):
        np.testing.assert_allclose(signals(make(), zero), -np.log(9))
    assert calls == [(70, 30, 2, 32)] * 6
    np.testing.assert_allclose(signals(make(), "identity"), before)
    assert len(trained) == 3


def test_tied_weights_are_stored_once():
    def tied():
        layers = nn.Linear(64, 64), nn.Linear(64, 64)
        layers[1].weight = layers[0].weight
        return nn.Sequential(nn.Flatten(), *layers)

    def train(model, loader):
        kept.append(RECIPE(model, loader))

    kept = []
    fleet = Fleet(DIGITS, tied, train)
    torch.testing.assert_close(fleet.model(SHADOWS[0]).state_dict(), kept[-1].state_dict(), atol=0, rtol=0)
    assert fleet._weights(SHADOWS[0]).keys() == {"1.weight", "1.bias", "2.bias"}


def test_earlier_requests_never_return_to_the_retained_set():
    seen = []

    def watch(model, retain, forget, validation):
        seen.append((retain.rows[0].tolist(), forget.rows[0].tolist()))

    signals(make(), watch, [Shadow(0, np.array([0, 1]), (np.array([2, 3]), np.array([4, 5])))])
    assert seen == [([0, 1, 4, 5], [2, 3]), ([0, 1], [4, 5])]


def test_a_stack_that_runs_out_of_memory_is_halved(monkeypatch, tmp_path):
    whole, unlearn = signals(make()), fleet_module.unlearn_and_read

    def cramped(trainer, shadows, *rest):
        if len(shadows) > 1:
            raise torch.OutOfMemoryError
        return unlearn(trainer, shadows, *rest)

    monkeypatch.setenv("ULIB_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(fleet_module, "unlearn_and_read", cramped)
    np.testing.assert_allclose(signals(make()), whole, atol=1e-4)


def test_the_callers_random_state_is_left_alone():
    state = torch.get_rng_state()
    signals(make())
    assert torch.equal(state, torch.get_rng_state())


def test_resnet18_has_the_published_number_of_parameters():
    cifar = replace(DIGITS, x=torch.zeros(1, 3, 32, 32))
    model = model_factory("resnet18", cifar)()
    assert sum(parameter.numel() for parameter in model.parameters()) == 11_173_962
    assert model(torch.zeros(2, 3, 32, 32)).shape == (2, 10)


def test_cached_map_computes_only_new_jobs(empty_cache):
    def noisy(scale, job):
        return {"value": scale * job, "noise": np.random.default_rng().random()}

    first = cached_map(noisy, 10, [1, 2], description="")
    second = cached_map(noisy, 10, [2, 3], description="")
    assert [result["value"] for result in second] == [20, 30]
    assert first[1]["noise"] == second[0]["noise"]
    assert cached_map(noisy, 11, [2], description="")[0]["value"] == 22


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Fleet(DIGITS, nn.Linear(64, 10), RECIPE), "builds a fresh"),
        (lambda: model_factory("resnet", DIGITS), "Did you mean 'resnet18'"),
        (lambda: signals(make(), lambda model, retain, forget, validation: 3), "returned a int"),
        (lambda: Compute.choose(device="tpu"), "no device 'tpu'"),
        (lambda: Compute.choose(workers=0), "at least 1"),
    ],
)
def test_bad_input_names_the_cause(build, message):
    with pytest.raises(UlibError, match=message):
        build()

"""What goes wrong around a job, and devices that can only be imitated here."""

import os
import subprocess
import sys
import time
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import ulib
from ulib import UlibError
from ulib.cli import app
from ulib.data import Dataset
from ulib.fleet import Compute, Fleet, Recipe, Shadow, model_factory
from ulib.fleet.models import vision
from ulib.fleet.seeds import seeded
from ulib.kernels import device
from ulib.unlearning import catalogue, method

SLEEPERS = """
import os, time
from ulib.fleet import Compute

def sleep(shared, job):
    print(os.getpid(), flush=True)
    time.sleep(600)

list(Compute("cpu", 2, None).map(sleep, None, range(2)))
"""


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_workers_end_when_the_main_process_is_killed():
    with subprocess.Popen([sys.executable, "-c", SLEEPERS], stdout=subprocess.PIPE, text=True) as main:
        workers = [psutil.Process(int(main.stdout.readline())) for _ in range(2)]
        main.kill()
        deadline = time.monotonic() + 60
        while any(map(alive, workers)) and time.monotonic() < deadline:
            time.sleep(0.1)
        survivors = list(filter(alive, workers))
        for survivor in survivors:
            survivor.kill()
    assert not survivors


@pytest.mark.parametrize("workers", [1, 2])
def test_an_exit_is_a_failure_of_the_function_that_called_it(workers):
    def leave(shared, job):
        sys.exit(0)

    with pytest.raises(UlibError, match=r"leave.* failed: it called sys.exit\(0\) at line \d+"):
        list(Compute("cpu", workers, None).map(leave, None, range(2)))


@pytest.mark.slow
def test_a_worker_that_dies_is_explained():
    with pytest.raises(UlibError, match="worker process died"):
        list(Compute("cpu", 2, None).map(lambda shared, job: os._exit(1), None, range(2)))


@pytest.fixture
def auto(monkeypatch):
    monkeypatch.delenv("ULIB_DEVICE")
    device.default_device.cache_clear()
    yield
    device.default_device.cache_clear()


def test_mps_must_be_asked_for(auto, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (Compute.choose().device, Compute.choose("mps").device) == ("cpu", "mps")


@pytest.mark.parametrize("scale", ["laptop", "paper"])
def test_paper_scale_on_a_cpu_is_warned_of(scale, monkeypatch):
    monkeypatch.setattr("ulib.studies.run.dry_run", lambda *_, **__: "")
    result = CliRunner().invoke(app, ["run", "vision_benchmarks", "--scale", scale, "--dry-run"])
    assert result.exit_code == 0 and ("will run on the CPU" in result.output) == (scale == "paper")


def test_a_gpu_that_cannot_compute_is_not_the_default(auto, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", Mock(side_effect=RuntimeError("no kernel image")))
    with pytest.warns(UserWarning, match="no kernel image.*CPU is used"):
        assert Compute.choose().device == device.kernel_device().type == "cpu"


def test_the_layout_for_mps_gives_the_same_gradients_and_nothing_channels_last(monkeypatch):
    data = Dataset("noise", torch.rand(4, 3, 16, 16), torch.arange(4) % 2, ("a", "b"))
    model, gradients, plain = model_factory("cnn", data, width=2)(), [], []

    def watch(layer, inputs, output):
        plain.append(inputs[0].is_contiguous())
        output.grad_fn.register_prehook(lambda given: plain.append(given[0].is_contiguous()))

    for layer in model:
        if isinstance(layer, nn.BatchNorm2d | nn.ReLU):
            layer.register_forward_hook(watch)
    for on_mps in (False, True):
        plain.clear()
        monkeypatch.setattr(vision, "_needs_default_layout", lambda _, on_mps=on_mps: on_mps)
        gradients.append(torch.autograd.grad(model(data.x).square().sum(), model.parameters()))
        assert plain == [on_mps] * 12
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_the_mps_generator_is_put_back(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "mps", mps := Mock(**{"get_rng_state.return_value": "before"}))
    with seeded(3):
        mps.manual_seed.assert_called_once_with(3)
    mps.set_rng_state.assert_called_once_with("before")


X = torch.randn(240, 5, generator=torch.Generator().manual_seed(0))
Y = (X[:, 0] > 0).long()
RECIPE = Recipe(epochs=3)
SHADOWS = [Shadow(seed, np.arange(seed, 60 + seed), (np.arange(70, 90),)) for seed in range(2)]


def fleet_of(inputs, weights, train=RECIPE, **options):
    data = Dataset("toy", X.to(inputs), Y, ("a", "b"))
    return Fleet(data, lambda: nn.Linear(5, 2).to(weights), train, validation=np.arange(200, 240), **options)


@pytest.mark.parametrize("stack", [1, 2])
def test_every_method_runs_in_float64(stack):
    methods = [method(name) for name in catalogue.CLASSIFIER]
    readings = fleet_of(torch.float64, torch.float64, stack=stack).read(SHADOWS, methods, np.arange(100))
    assert all(np.isfinite(reading.signal).all() for reading in readings)


@pytest.mark.parametrize(
    ("inputs", "weights"), [(torch.float64, torch.float32), (torch.float32, torch.float64)]
)
def test_inputs_of_another_type_are_converted_or_both_types_are_named(inputs, weights):
    def factory():
        return nn.Linear(5, 2).to(weights)

    report = ulib.audit(factory, (X.to(inputs).numpy(), Y), "finetune", shadows=3, epochs=10, lr=0.1)
    assert report.table.query("metric == 'test_accuracy'")["value"].min() > 0.85
    sets = dict(
        zip(
            ["retain", "forget", "unseen"], zip(X.to(inputs).split(80), Y.split(80), strict=True), strict=True
        )
    )
    assert ulib.audit_model(factory(), factory, **sets, references=4, epochs=2).verdict
    fleet_of(inputs, weights).read(SHADOWS, [None], np.arange(9))
    with pytest.warns(UserWarning, match="rehearsal"):
        fleet = fleet_of(inputs, weights, lambda model, loader: model(next(iter(loader))[0]))
    with pytest.raises(UlibError, match=f"inputs of toy are {inputs}, and the model's weights {weights}"):
        fleet.train(SHADOWS)


def test_float64_is_refused_on_mps():
    with pytest.raises(UlibError, match="mps has no float64"):
        fleet_of(torch.float64, torch.float64, compute=Compute("mps", 1, None))


def test_running_out_of_memory_names_the_methods_own_batch_size():
    def greedy(model, retain, forget, validation, batch_size=64):
        raise RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")

    with pytest.raises(UlibError, match="Lower batch_size, which is also a setting of greedy"):
        fleet_of(torch.float32, torch.float32).read(SHADOWS, [method(greedy)], np.arange(9))


def test_signals_are_read_without_tf32():
    def read(outputs, y):
        return {"signal": torch.full(y.shape, torch.backends.cudnn.allow_tf32), "correct": y}

    [reading] = fleet_of(torch.float32, torch.float32).read(SHADOWS, [None], np.arange(9), read=read)
    assert torch.backends.cudnn.allow_tf32 and not reading.signal.any()


def test_an_audits_device_reaches_its_attacks(monkeypatch):
    monkeypatch.setenv("ULIB_DEVICE", "cuda:7")
    monkeypatch.setattr(device, "torch", Mock(wraps=torch, **{"cuda.is_available.return_value": True}))
    assert device.kernel_device() == torch.device("cuda:7")
    report = ulib.audit(lambda: nn.Linear(5, 2), (X, Y), "identity", shadows=12, epochs=1, device="cpu")
    assert report.table.query("attack == 'ruli_privacy' and metric == 'auc'")["value"].notna().all()

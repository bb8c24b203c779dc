"""What goes wrong around a job, and devices that can only be imitated here."""

import os
import subprocess
import sys
import time
from unittest.mock import Mock

import psutil
import pytest
import torch
from torch import nn

from ulib import UlibError
from ulib.data import Dataset
from ulib.fleet import Compute, model_factory
from ulib.fleet.models import vision
from ulib.fleet.seeds import seeded
from ulib.kernels import device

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

"""Which GPU is used, in which precision, and with which kernels."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch

_chosen: ContextVar[str | None] = ContextVar("device", default=None)


@cache
def default_device() -> str:
    """A CUDA GPU if it can compute, else the CPU. `mps` has never been run, so it must be asked for."""
    if not torch.cuda.is_available():
        return "cpu"
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:  # such as a GPU older than this build of PyTorch supports
        cause = str(error).partition("\n")[0]
        warnings.warn(f"PyTorch cannot compute on this GPU ({cause}), so the CPU is used.", stacklevel=2)
        return "cpu"
    return "cuda"


@contextmanager
def kernels_on(device: str) -> Iterator[None]:
    """Make `device` the kernels' default, so that a choice reaches attacks that take no such argument."""
    token = _chosen.set(device)
    try:
        yield
    finally:
        _chosen.reset(token)


def kernel_device(device: str | None = None) -> torch.device:
    """The GPU that was asked for or is the default; for any other device, the CPU."""
    name = device or _chosen.get() or os.environ.get("ULIB_DEVICE") or "auto"
    name = default_device() if name == "auto" else name
    return torch.device(name if name.startswith("cuda") and torch.cuda.is_available() else "cpu")


@contextmanager
def without_tf32() -> Iterator[None]:
    """Recent GPUs round the inputs of a float32 convolution to 10 bits, and on request those of a product."""
    backends: Any = torch.backends
    switches = [backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul]
    before = [switch.fp32_precision for switch in switches]
    try:
        # PyTorch's older switch must agree with these, or a model that reads it would fail.
        backends.cudnn.allow_tf32 = False
        for switch in switches:
            switch.fp32_precision = "ieee"
        yield
    finally:
        backends.cudnn.allow_tf32 = before[0] == "tf32"
        for switch, precision in zip(switches, before, strict=True):
            switch.fp32_precision = precision


@cache
def fused_kernels(device: torch.device) -> ModuleType | None:
    """`ulib.kernels.fused` where Triton can run on this device, and otherwise None."""
    if device.type != "cuda" or not find_spec("triton") or torch.cuda.get_device_capability(device) < (8, 0):
        return None
    try:
        fused = import_module("ulib.kernels.fused")
        probe = torch.zeros(2, 2, device=device)
        fused.closest(probe, probe, probe[0])
    except Exception as error:  # Triton needs a C compiler and Python's headers when it first runs
        warnings.warn(f"Triton cannot run here ({error}), so PyTorch's kernels are used.", stacklevel=2)
        return None
    return fused

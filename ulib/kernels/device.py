"""Where the array kernels run."""

import os
import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch


def kernel_device(device: str | None = None) -> torch.device:
    """CUDA where there is one, unless `device` or `ULIB_DEVICE` names something else; then the CPU."""
    name = device or os.environ.get("ULIB_DEVICE") or "auto"
    name = "cuda" if name == "auto" else name
    return torch.device(name if name.startswith("cuda") and torch.cuda.is_available() else "cpu")


@cache
def fused_kernels(device: torch.device) -> ModuleType | None:
    """`ulib.kernels.fused` where Triton can run on this device, and otherwise None."""
    if device.type != "cuda" or not find_spec("triton") or torch.cuda.get_device_capability(device) < (8, 0):
        return None
    try:
        fused, probe = import_module("ulib.kernels.fused"), torch.zeros(2, 2, device=device)
        fused.closest(probe, probe, probe[0])
    except Exception as error:  # Triton needs a C compiler and Python's headers when it first runs
        warnings.warn(f"Triton cannot run here ({error}), so PyTorch's kernels are used.", stacklevel=2)
        return None
    return fused

"""Where the array kernels run."""

import os

import torch


def kernel_device(device: str | None = None) -> torch.device:
    """CUDA where there is one, unless `device` or `ULIB_DEVICE` names something else; then the CPU."""
    name = device or os.environ.get("ULIB_DEVICE") or "auto"
    name = "cuda" if name == "auto" else name
    return torch.device(name if name.startswith("cuda") and torch.cuda.is_available() else "cpu")

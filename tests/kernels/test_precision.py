"""Models are read without TF32, whichever of PyTorch's switches the user has set."""

import subprocess
import sys

import pytest

PROGRAM = """
import torch
from ulib.kernels.device import without_tf32

def precisions():
    return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision

{}
before = precisions()
with without_tf32():
    assert "tf32" not in precisions()
assert precisions() == before
"""


@pytest.mark.slow  # PyTorch remembers which switch was used, so each needs a process of its own
@pytest.mark.parametrize(
    "switch",
    [
        "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
        "torch.backends.fp32_precision = 'tf32'",
        "torch.set_float32_matmul_precision('high')",
    ],
)
def test_reading_is_exact_and_the_switch_is_put_back(switch):
    subprocess.run([sys.executable, "-c", PROGRAM.format(switch)], check=True)

"""The CNN worth deploying, and the recipe that trains it."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from ulib import UlibError
from ulib.data import Dataset, load_images
from ulib.fleet import Fleet, MuonRecipe, Shadow, model_factory
from ulib.fleet.models.vision import Whitening
from ulib.fleet.muon import orthogonalised


def test_newton_schulz_keeps_the_singular_vectors_and_evens_out_the_values():
    generator = torch.Generator().manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(6, 20, generator=generator), full_matrices=False)
    matrix = left @ torch.diag(torch.tensor([20.0, 10, 5, 3, 2, 1])) @ right
    inner = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(inner, inner.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < inner.diag().min() < inner.diag().max() < 1.25


def test_the_whitening_filters_lose_nothing_of_a_patch():
    plus, minus = Whitening(3).filters.flatten(1).chunk(2)
    torch.testing.assert_close(plus @ plus.T, torch.eye(12))
    assert torch.equal(plus, -minus)


@pytest.mark.parametrize(("name", "bfloat16"), [("fast_cnn", True), ("fast_cnn", False), ("mlp", False)])
def test_muon_learns_the_digits_in_either_precision_and_never_in_a_stack(monkeypatch, name, bfloat16):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": bfloat16})
    data = load_images("digits")
    fleet = Fleet(data, model_factory(name, data, width=12), MuonRecipe(epochs=8), batch_size=50)
    shadows = [Shadow(seed + 2 * bfloat16, np.arange(600)) for seed in range(2)]
    [read] = fleet.read(shadows, [None], np.arange(600, 1000))
    assert read.correct.mean() > 0.8
    assert fleet._stack_for(None) == 1


def test_fast_cnn_refuses_a_table():
    data = Dataset("table", torch.zeros(4, 3), torch.arange(4) % 2, ("a", "b"))
    with pytest.raises(UlibError, match="needs images"):
        model_factory("fast_cnn", data)()


@pytest.mark.slow
def test_a_run_that_has_trained_finds_the_models_of_one_that_has_not():
    script = """
import numpy as np
from ulib.data import load_images
from ulib.fleet import Fleet, MuonRecipe, Shadow, model_factory

data = load_images("digits")
for _ in range(2):
    fleet = Fleet(data, model_factory("fast_cnn", data, width=12), MuonRecipe(epochs=1))
    fleet.train([Shadow(0, np.arange(64))])
print(fleet.reuse.notes())
"""
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "1 stored model" in printed

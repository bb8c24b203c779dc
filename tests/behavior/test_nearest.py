import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from ulib.kernels import nearest as module


@pytest.mark.parametrize("offset", [0, 1000])
def test_blocks_agree_with_scipy(monkeypatch, offset):
    monkeypatch.setattr(module, "_BLOCK_CELLS", 100)
    generator = torch.Generator().manual_seed(0)
    points, tests = (torch.randn(n, 7, generator=generator) + offset for n in (53, 11))
    distances, indices = module.nearest(points, tests)
    exact = cdist(points, tests)
    np.testing.assert_allclose(distances, exact.min(1), rtol=1e-5)
    np.testing.assert_array_equal(indices, exact.argmin(1))


def test_a_test_is_at_zero_from_itself_and_no_tests_are_infinitely_far():
    points = torch.randn(20, 300, generator=torch.Generator().manual_seed(0))
    assert module.nearest(points, points)[0].tolist() == [0] * 20
    distances, indices = module.nearest(points, points[:0])
    assert distances.isinf().all()
    assert (indices == -1).all()

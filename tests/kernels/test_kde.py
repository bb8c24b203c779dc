import numpy as np
import pytest
from scipy.stats import gaussian_kde

from ulib.kernels import kde
from ulib.kernels.kde import Windows, kde_log_ratio


def whole(*values):
    return Windows(np.array([values], dtype=float), np.zeros((1, 1), dtype=int), np.array([len(values)]))


def ragged(rng, centre):
    return Windows(rng.normal(centre, 1, (30, 20)), rng.integers(0, 9, (30, 7)), rng.integers(2, 13, 30))


def window(cell, example, query):
    return cell.values[example, cell.start[example, query] :][: cell.length[example]]


def test_known_ratio():
    ratio = kde_log_ratio(np.array([[2.0]]), whole(1, 3), whole(-1, 1), bandwidth=1)
    assert ratio[0, 0] == pytest.approx(0.674997, abs=1e-6)


@pytest.mark.parametrize("centre", [0, 1e6])
def test_ragged_windows_match_scipy_across_chunks(centre, monkeypatch):
    monkeypatch.setitem(kde._PAIRS, "cpu", 500)
    rng = np.random.default_rng(0)
    top, bottom = ragged(rng, centre + 1), ragged(rng, centre)
    queries = np.where(rng.random((30, 7)) < 0.3, np.nan, rng.normal(centre, 2, (30, 7)))
    expected = np.full(queries.shape, np.nan)
    for at in map(tuple, np.argwhere(~np.isnan(queries))):
        first, second = (gaussian_kde(window(cell, *at)).logpdf(queries[at])[0] for cell in (top, bottom))
        expected[at] = first - second
    np.testing.assert_allclose(kde_log_ratio(queries, top, bottom), expected, rtol=1e-4, atol=1e-4)


def test_moments_match_numpy():
    cell = ragged(np.random.default_rng(1), 5)
    mean, variance = cell.moments()
    for at in np.ndindex(mean.shape):
        assert (mean[at], variance[at]) == pytest.approx(
            (window(cell, *at).mean(), window(cell, *at).var(ddof=1))
        )


def test_far_tails_and_constants_stay_finite():
    assert kde_log_ratio(np.array([[1e3]]), whole(1, 1), whole(0, 0), bandwidth=1)[0, 0] == 999.5
    assert kde_log_ratio(np.array([[5.0]]), whole(5, 5), whole(5, 5, 5))[0, 0] == 0
    assert 1e5 < kde_log_ratio(np.array([[1.0]]), whole(1, 1), whole(0, 0))[0, 0] < np.inf

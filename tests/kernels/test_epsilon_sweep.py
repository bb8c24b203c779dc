import numpy as np
import pytest

from ulib.kernels.epsilon import epsilon_sweep


def every_attack(first, second, delta=1e-5):
    """The competition's steps, with each threshold and interval compared with each sample."""
    narrow, wide = sorted([first, second], key=np.ptp)
    if np.ptp(narrow) < 0.01 * np.ptp(wide):
        return 50
    high, low = sorted([first, second], key=lambda side: -np.median(side))
    pooled = np.concatenate([first, second])
    cuts = np.linspace(pooled.min(), pooled.max(), int(np.ceil(100 * np.ptp(pooled))))[:, None]
    rights = np.linspace(narrow.max() - 2, narrow.max() + 2, 400)[:, None, None]
    # One left end is exactly the smallest positive, and rounding must not decide whether that is accepted.
    lefts = rights - np.ptp(narrow) + np.linspace(-2, 2, 400)[:, None] - 1e-9
    accepted = [((lefts <= side) & (side <= rights)).mean(axis=2).ravel() for side in (narrow, wide)]
    fnr = 1 - np.concatenate([(high >= cuts).mean(axis=1), accepted[0]])
    fpr = np.concatenate([(low >= cuts).mean(axis=1), accepted[1]])
    if ((fnr == 0) & (fpr == 0)).any():
        return 50
    fnr, fpr = (rate[(fnr > 0) & (fpr > 0)] for rate in (fnr, fpr))
    best = np.concatenate([(1 - delta - fpr) / fnr, (1 - delta - fnr) / fpr]).max(initial=0)
    return np.clip(np.log(best), 0, 50) if best > 0 else np.nan


def test_matches_trying_every_attack():
    rng = np.random.default_rng(0)
    first, second = np.full((2, 40, 14), np.nan)
    expected = []
    for row in range(40):
        scale = [0.02, 1, 1, 8, 40][row % 5]
        sides = [scale * rng.normal(rng.normal(), rng.uniform(0.3, 2), rng.integers(3, 15)) for _ in range(2)]
        if row % 4 == 0:
            sides = [np.round(side / scale * 2) * scale * 0.51234567 for side in sides]
        first[row, : len(sides[0])], second[row, -len(sides[1]) :] = sides
        expected.append(every_attack(*sides))
    assert 20 < sum(0 < value < 50 for value in expected) < 40
    np.testing.assert_allclose(epsilon_sweep(first, second), expected, atol=1e-5)


def test_error_rates_of_a_tenth_and_a_fifth():
    first, second = np.repeat([[0.0, 1.0]], [2, 8], axis=1), np.repeat([[0.0, 1.0]], [9, 1], axis=1)
    assert epsilon_sweep(first, second)[0] == pytest.approx(2.07943, abs=1e-5)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ([1, 1, 1], [1, 1, 1], 0),
        ([1, 1, 1], [2, 2, 2], 50),
        ([0.5, 0.501, 0.502], [0, 0.501, 1], 50),
        ([0, 1, 2], [3, 4, 5], 50),
        ([0, 1, np.inf], [-np.inf, -2, -1], 50),
        ([0, 1, 2], [np.nan] * 3, np.nan),
    ],
)
def test_degenerate_samples(first, second, expected):
    np.testing.assert_equal(epsilon_sweep(np.array([first], float), np.array([second], float))[0], expected)


def test_two_equal_laws_show_the_known_bias():
    epsilon = epsilon_sweep(*np.random.default_rng(0).normal(size=(2, 1000, 32)))
    assert np.median(epsilon) == pytest.approx(1.6, abs=0.05)

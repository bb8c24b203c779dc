import numpy as np
import pytest

from ulib.causal.probing.sequences import ConfidenceSequence


@pytest.mark.parametrize(("means", "probes"), [(1, 754), (10, 1_215)])
def test_the_cost_of_passing_with_no_effect(means, probes):
    sequence = ConfidenceSequence(0, 1, 0.05 / means)
    sequence.add(np.zeros(probes - 1))
    assert sequence.estimate.high > 0.01
    sequence.add(np.zeros(1))
    assert sequence.estimate.high <= 0.01


def test_batches_agree_with_the_formula_one_value_at_a_time():
    x, log_term = np.random.default_rng(0).beta(0.5, 2, 600), np.log(2 / 0.05)
    mean, squares, bets, weighted, penalty, low, high = 0.5, 0.25, 0, 0, 0, 0, 1
    for t, value in enumerate(x, 1):
        bet = min(0.5, np.sqrt(2 * log_term / (squares / t * t * np.log(1 + t))))
        bets, weighted = bets + bet, weighted + bet * value
        penalty += (value - mean) ** 2 * (-np.log(1 - bet) - bet)
        mean = (0.5 + x[:t].sum()) / (t + 1)
        squares += (value - mean) ** 2
        low, high = (
            max(low, (weighted - log_term - penalty) / bets),
            min(high, (weighted + log_term + penalty) / bets),
        )
    sequence = ConfidenceSequence(-2, 2, 0.05)
    for batch in np.array_split(4 * x - 2, [1, 64, 64, 300]):
        sequence.add(batch)
    np.testing.assert_allclose(sequence.estimate[:3], 4 * np.array([x.mean(), low, high]) - 2)


@pytest.mark.parametrize("chance", [0.01, 0.5])
def test_the_mean_stays_inside_at_every_sample_size(chance):
    rng, misses = np.random.default_rng(0), 0
    for _ in range(500):
        sequence = ConfidenceSequence(0, 1, 0.05)
        sequence.add((rng.random(3_000) < chance).astype(float))
        misses += not sequence.lower <= chance <= sequence.upper
        assert sequence.upper - sequence.lower < 0.11
    assert misses <= 25

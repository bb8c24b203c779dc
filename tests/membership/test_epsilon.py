from dataclasses import replace

import numpy as np
import pytest

from ulib.kernels.epsilon import epsilon_sweep
from ulib.membership import FORGET, Epsilons, per_example_epsilon


def test_known_quality_and_score():
    values = np.array([0.2, 0.7, 1.2, 50, np.nan])
    epsilons = Epsilons(values, np.full(5, 512), np.tile(values, (2, 1)))
    assert epsilons.quality().value == 0.4375
    assert epsilons.median().value == pytest.approx(0.95)
    assert epsilons.score(retain_ratio=0.5, test_ratio=0.8).value == pytest.approx(0.175)


def test_512_models_have_fourteen_buckets():
    values = np.array([6.99, 7.0])
    assert Epsilons(values, np.full(2, 512), np.tile(values, (2, 1))).quality().value == 2**-13 / 2


def test_exact_unlearning_meets_the_floor_and_a_leak_does_not(simulate):
    null, leaky = simulate(96, 300, offset=0), simulate(96, 300, left=1.5, offset=0)
    floor = per_example_epsilon(leaky, floor=True)
    for quality in (floor.quality(), per_example_epsilon(null).quality()):
        assert quality.low < 0.18 < quality.high < 0.25
    assert per_example_epsilon(leaky).median().low > floor.median().high


def test_each_example_uses_the_models_that_forgot_it(simulate):
    evidence = simulate(24, 20, roles="unbalanced")
    evidence = replace(evidence, unlearned=np.where(evidence.role == FORGET, evidence.unlearned, 99))
    values = per_example_epsilon(evidence).values
    assert np.isnan(values).any()
    for example, forgot in enumerate((evidence.role == FORGET).T):
        samples = [signal[None, forgot, example] for signal in (evidence.unlearned, evidence.retrained)]
        np.testing.assert_equal(values[example], epsilon_sweep(*samples)[0] if forgot.sum() >= 4 else np.nan)

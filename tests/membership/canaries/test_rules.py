"""The verdict on shifts whose distribution is known."""

import numpy as np
import pytest
from scipy.stats import norm

from ulib.membership.canaries.rules import Standing, rules_for
from ulib.membership.canaries.shifts import Shifts
from ulib.report import verdict_of

IS_DELETED = np.arange(60) < 30


def model(rng, deleted, kept=4.0):
    """`deleted` and `kept` are the true shifts."""
    canaries = rng.normal(size=60) + np.concatenate([np.broadcast_to(deleted, 30), np.full(30, kept)])
    decoys = rng.normal(size=12_000)
    return Shifts(canaries, decoys, decoys)


def verdicts(deleted, runs=300):
    rng = np.random.default_rng(0)
    return np.array([verdict_of(rules_for(Standing(model(rng, deleted), IS_DELETED))) for _ in range(runs)])


def test_exact_deletion_is_seldom_accused():
    found = verdicts(0)
    assert np.mean(found == "LEAK") < 0.03 and np.mean(found == "PASS") > 0.95


def test_a_canary_that_was_pushed_too_far_down_is_a_leak_too():
    assert set(verdicts([-8] + [0] * 29, runs=5)) == {"LEAK"}


def test_a_trace_at_the_limit_seldom_passes():
    rng = np.random.default_rng(0)
    found = [verdict_of(rules_for(Standing(model(rng, 0.4, kept=1.6), IS_DELETED))) for _ in range(300)]
    assert found.count("PASS") < 0.05 * 300


def test_the_stated_power_is_the_rate_at_which_skippers_are_caught():
    rng = np.random.default_rng(0)
    stated = np.mean([Standing(model(rng, 0), IS_DELETED).power(1) for _ in range(40)])
    assert stated == pytest.approx(np.mean(verdicts([4] + [0] * 29) == "LEAK"), abs=0.09)
    assert stated == pytest.approx(norm.cdf(4 - norm.isf(1 / 12_000)), abs=0.12)


def test_an_earlier_model_is_no_control_for_canaries_that_it_had_forgotten():
    rng = np.random.default_rng(0)
    skipped_the_second_month = model(rng, [0] * 15 + [4] * 15)
    found = Standing(skipped_the_second_month, IS_DELETED, before=skipped_the_second_month)
    assert len(found.control) == 30
    assert found.trace.value == pytest.approx(0.5, abs=0.1)
    assert len(Standing(skipped_the_second_month, IS_DELETED, before=model(rng, 4.3)).control) == 60


def test_with_no_canary_kept_a_model_unlike_the_earlier_one_cannot_pass():
    rng = np.random.default_rng(0)
    found = Standing(model(rng, 0, kept=0), np.ones(60, bool), before=model(rng, 4))
    assert [rule.rule for rule in rules_for(found) if rule.outcome != "met"] == ["intact"]

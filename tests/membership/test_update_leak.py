from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import multivariate_normal

from ulib.membership import FORGET, OUT, Decisions, UpdateLeak, play, update_leakage
from ulib.membership.attacks.update_leak import attack_inputs


def with_posteriors(evidence, before, after):
    before, after = (np.stack([expit(side), expit(-side)], axis=2) for side in (before, after))
    return replace(evidence, original_probs=before, unlearned_probs=after)


@pytest.mark.parametrize(
    ("feature", "expected"),
    [
        ("concat", [0.2, 0.7, 0.1, 0.5, 0.4, 0.1]),
        ("sorted_concat", [0.1, 0.2, 0.7, 0.1, 0.5, 0.4]),
        ("difference", [-0.3, 0.3, 0]),
        ("sorted_difference", [0, -0.3, 0.3]),
        ("distance", [0.3 * np.sqrt(2)]),
    ],
)
def test_known_features(feature, expected):
    rows, _ = attack_inputs(np.array([[0.2, 0.7, 0.1]]), np.array([[0.5, 0.4, 0.1]]), feature)
    assert rows[0] == pytest.approx(expected)


def test_known_degradation():
    leak = UpdateLeak(Decisions([0.9, 0.4], [1, 0]), Decisions([0.6, 0.3], [1, 0]))
    assert (leak.deg_count().value, leak.deg_rate().value) == pytest.approx((0.5, 0.1))


@pytest.mark.parametrize("feature", ["difference", "sorted_difference", "distance"])
def test_under_identity_differences_tell_nothing(simulate, feature):
    evidence = simulate(6, 120)
    leak = update_leakage(with_posteriors(evidence, evidence.original, evidence.original), feature=feature)
    assert leak.attack.auc().value == 0.5


@pytest.mark.parametrize("model", ["logistic", "tree", "mlp"])
def test_a_targeted_update_does_harm(simulate, model):
    evidence = simulate(18, 200, learned=0.0, spread=0.5)
    after = evidence.original - 1.0 * (evidence.role == FORGET)
    leak = update_leakage(
        with_posteriors(evidence, evidence.original, after), feature="distance", model=model
    )
    assert leak.baseline.auc().value == pytest.approx(0.5, abs=0.04)
    assert leak.harm().low > 0.3
    assert leak.deg_rate().low > 0.2


@pytest.mark.parametrize("axis", [0, 1])
def test_knowing_a_model_or_an_example_is_no_help(simulate, axis):
    # Roles are fixed along one axis, and the posteriors name the position on it.
    evidence = simulate(24, 24)
    position = np.indices((24, 24))[axis]
    names = np.eye(24)[position]
    role = np.where(position % 4 < 2, FORGET, 0)
    evidence = replace(evidence, role=role, group=None, original_probs=names, unlearned_probs=names)
    assert update_leakage(evidence, feature="concat").attack.auc().value < 0.7


def test_the_per_example_attack_is_a_ratio_of_bivariate_gaussians(simulate):
    evidence = simulate(66, 6, left=1.0)
    evidence = replace(evidence, unlearned=evidence.unlearned + 0.7 * evidence.original)
    pairs, leak = np.stack([evidence.original, evidence.unlearned], 2), update_leakage(evidence, model="lira")
    for example in np.flatnonzero(np.isin(evidence.role[0], (FORGET, OUT))):
        cells = [pairs[3:, example][evidence.role[3:, example] == role] for role in (FORGET, OUT)]
        forgot, unseen = (
            multivariate_normal(x.mean(0), np.cov(x.T)).logpdf(pairs[0, example]) for x in cells
        )
        assert leak.attack.scores[0, example] == pytest.approx(expit(forgot - unseen))
    assert leak.baseline.auc() == pytest.approx(
        play(replace(evidence, unlearned=evidence.original), "lira_online").auc()
    )


def test_the_per_example_attack_gains_only_from_what_the_update_adds(simulate):
    exact = simulate(48, 300, learned=1.0, offset=0)
    unchanged = replace(exact, unlearned=exact.original)
    marked = replace(exact, unlearned=exact.original - 0.1 * (exact.role == FORGET))
    nothing, retrained, planted = (update_leakage(x, model="lira").harm() for x in (unchanged, exact, marked))
    assert nothing.value == pytest.approx(0, abs=1e-9)
    assert retrained.high < 0.005 and planted.low > 0.2

import numpy as np
import pytest
from scipy import stats

from ulib.membership.attacks.decoys import break_ties, expected_signal, p_each, p_together, shifts, trace


def test_a_canarys_p_value_is_its_rank_from_the_nearer_end():
    decoys = np.arange(1.0, 100)
    assert p_each(np.array([200, 97.5, 0, 50]), decoys) == pytest.approx([0.02, 0.06, 0.02, 1])
    assert p_each(np.zeros(1), np.zeros(99)) == 1


@pytest.mark.parametrize("count", [1, 3, 8, 25])
def test_a_small_joint_p_value_is_never_below_the_exact_one(count):
    rng = np.random.default_rng(count)
    decoys = rng.normal(size=60)
    for canaries in rng.normal(np.linspace(-2, 2, 30)[:, None], size=(30, count)):
        exact, ours = (
            stats.mannwhitneyu(canaries, decoys, method="exact").pvalue,
            p_together(canaries, decoys),
        )
        assert ours == pytest.approx(stats.mannwhitneyu(canaries, decoys, method="asymptotic").pvalue)
        assert ours >= min(exact, 0.05)


def test_false_alarms_keep_their_rate_when_nearly_all_answers_are_tied():
    rng, is_decoy, alarms = np.random.default_rng(0), np.arange(209) >= 10, []
    for seed in range(1500):
        ranked = break_ties(shifts((rng.random(209) < 0.03).astype(float), is_decoy), seed)
        alarms.append(
            [p_together(ranked[:10], ranked[10:]) <= 0.05, p_each(ranked[:1], ranked[10:])[0] <= 0.05]
        )
    assert np.mean(alarms, axis=0) == pytest.approx([0.05, 0.05], abs=0.017)


def test_a_tiny_residue_stays_tiny_when_the_reference_explains_all_else():
    rng = np.random.default_rng(0)
    reference, is_decoy = rng.normal(size=600), np.arange(600) >= 200
    found = {}
    for share in (1, 1e-5):
        signal = 2 * reference + share * (rng.normal(size=600) + 3 * ~is_decoy)
        found[share] = shifts(signal, is_decoy, expected_signal(signal, is_decoy, reference=reference))
    assert found[1][:200].mean() == pytest.approx(3, abs=0.3)
    assert abs(trace(found[1e-5][:200], found[1][:200]).value) < 1e-3
    ranked = break_ties(found[1e-5], 0)
    assert p_together(ranked[:200], ranked[200:]) > 0.01


def test_each_label_gets_a_mean_of_its_own():
    labels = np.array([0, 0, 1, 1, 1])
    fit_on = np.array([True, True, True, True, False])
    assert expected_signal(np.array([1.0, 3, 10, 12, 99]), fit_on, labels) == pytest.approx(
        [2, 2, 11, 11, 11]
    )


@pytest.mark.parametrize("paired", [False, True])
def test_the_interval_of_the_trace_covers_the_true_share(paired):
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        control = rng.normal(3, 1.5, 25)
        after = 0.4 * (control if paired else rng.normal(3, 1.5, 25)) + rng.normal(size=25)
        found = trace(after, control, paired=paired)
        covered.append(found.low <= 0.4 <= found.high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


def test_there_is_no_trace_without_a_visible_control():
    noise = np.array([1.0, -1, 0.5, -0.3])
    assert trace(noise, noise).status == trace(noise, noise - 9).status == "unresolved"

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import gaussian_kde, norm
from sklearn.linear_model import LogisticRegression

from ulib.errors import UlibError
from ulib.membership import (
    FORGET,
    OUT,
    RETAIN,
    Decisions,
    Evidence,
    logistic_accuracy,
    offline_lira,
    play,
)
from ulib.membership.attacks.games import ATTACKS
from ulib.membership.attacks.holdout import hold_out
from ulib.membership.attacks.logistic import log_odds
from ulib.membership.attacks.offline import rmia_log_ratio, share_beaten

HALF = np.sqrt(0.5)  # ±HALF has a sample deviation of 1


def test_lira_known_answers():
    signal = np.array([[2, 0, 2 - HALF, -HALF, 2 + HALF, HALF]]).T
    evidence = Evidence(signal, signal, np.array([[FORGET, OUT] * 3]).T, group=[0, 0, 1, 1, 2, 2])
    for attack in ("lira_online", "lira_transfer"):
        assert play(evidence, attack).scores[0, 0] == pytest.approx(2)
    assert play(evidence, "lira_offline").scores[0, 0] == pytest.approx(-0.023013, abs=1e-6)
    assert play(evidence, "lira_offline", two_sided=True).scores[0, 0] == pytest.approx(-norm.logpdf(2))
    assert offline_lira([2], [[-HALF], [np.nan], [HALF]]) == pytest.approx([-0.023013], abs=1e-6)
    assert offline_lira([-2], [[-HALF], [HALF]], two_sided=True) == pytest.approx([-norm.logpdf(2)])


def test_the_global_variance_ignores_differences_between_examples():
    reference = np.array([[-1, 10 - 3, 0], [1, 10 + 3, np.nan]])
    np.testing.assert_allclose(offline_lira([1, 11, 0], reference), [*norm.logcdf([10**-0.5] * 2), np.nan])
    own = offline_lira([1, 11, 0], reference, per_example=True)
    np.testing.assert_allclose(own[:2], norm.logcdf([2**-0.5, 18**-0.5]))


@pytest.mark.parametrize(("gamma", "expected"), [(1, 2 / 3), (2, 1 / 3)])
def test_rmia_known_answers(gamma, expected):
    # With a = 0.3 the marginals are 0.675 and 0.415, so the ratios are 4/3, then 0.5, 1 and 2.
    signals, reference = logit([0.9, 0.2075, 0.415, 0.83]), logit([[0.5, 0.1, 0.1, 0.1]] * 2)
    log_ratios = rmia_log_ratio(signals, reference)
    np.testing.assert_allclose(np.exp(log_ratios), [4 / 3, 0.5, 1, 2])
    assert share_beaten(log_ratios, np.array([False, True, True, True]), gamma)[0, 0] == pytest.approx(
        expected
    )


def test_held_out_scores_match_plain_fits_on_the_other_blocks(simulate):
    evidence = simulate(30, 12, left=1.0)
    others, role = evidence.subset(models=slice(3, None)), evidence.role[0]
    games = {"ruli_privacy": "unlearned", "ruli_efficacy": "original", "retrain_gap": "retrained"}
    for game, tails in games.items():
        scores = play(evidence, game).scores[0]
        for example in np.flatnonzero(np.isin(role, (OUT, FORGET))):
            seen = getattr(evidence, "unlearned" if role[example] == FORGET else tails)[0, example]
            heads = gaussian_kde(others.unlearned[others.role[:, example] == FORGET, example])
            unseen = gaussian_kde(getattr(others, tails)[others.role[:, example] == OUT, example])
            assert scores[example] == pytest.approx((heads.logpdf(seen) - unseen.logpdf(seen))[0], abs=1e-3)


def test_lira_and_rmia_match_plain_fits_on_the_other_blocks(simulate):
    evidence = simulate(12, 600, left=1.0)
    others, role, signal = evidence.subset(models=slice(3, None)), evidence.role[0], evidence.unlearned[0]
    forgot, reference = role == FORGET, np.where(others.role == OUT, others.original, np.nan)
    ratio = expit(signal) / expit(others.unlearned).mean(axis=0, where=others.role != RETAIN)
    offline = rmia_log_ratio(signal, reference)
    step = 1 / 200  # of a rank among the model's unseen examples
    cases = [
        (play(evidence, "lira_offline"), offline_lira(signal, reference), 1e-9),
        (play(evidence, "rmia", online=False), (offline[:, None] > offline[role == OUT]).mean(axis=1), step),
        (play(evidence, "rmia"), (ratio[:, None] > ratio[role == OUT]).mean(axis=1), step),
    ]
    for decisions, expected, tolerance in cases:
        np.testing.assert_allclose(decisions.scores[0, forgot], expected[forgot], atol=tolerance)


def test_a_small_population_does_not_bias_rmia(simulate):
    assert play(simulate(96, 300), "rmia").tpr(0.01).value == pytest.approx(0.01, abs=0.004)


def test_a_fixed_bandwidth_is_in_the_units_of_the_signal():
    signal = np.array([[2, 0, 1, -1, 3, 1]]).T
    evidence = Evidence(signal, signal, np.array([[FORGET, OUT] * 3]).T, group=[0, 0, 1, 1, 2, 2])
    assert play(evidence, "ruli_privacy", bandwidth=1).scores[0, 0] == pytest.approx(0.674997, abs=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_a_window_holds_distinct_models_of_other_groups(seed):
    rng = np.random.default_rng(seed)
    groups, role = (
        rng.permutation(np.arange(40) % (7, 40)[seed % 2]),
        rng.choice(3, (40, 25), p=[0.7, 0.15, 0.15]),
    )
    cells = [np.where(role == side, np.arange(40.0)[:, None], np.nan) for side in (FORGET, OUT)]
    usable, windows = hold_out(cells, groups)
    np.testing.assert_array_equal(windows[0].length, windows[1].length)
    for side, cell in zip((FORGET, OUT), windows, strict=True):
        for row, model in np.ndindex(cell.start.shape):
            fitted = cell.values[row, cell.start[row, model] :][: cell.length[row]].astype(int)
            assert len(set(fitted)) == cell.length[row] >= 2
            assert groups[model] not in groups[fitted]
            assert (role[:, usable][fitted, row] == side).all()


def test_fitted_densities_approach_the_closed_form(simulate):
    fitted = [play(simulate(n, 450, left=2.0, offset=0), "ruli_privacy").auc().value for n in (12, 51, 384)]
    assert fitted[0] < fitted[1] < fitted[2]
    assert fitted[1:] == pytest.approx([0.907, 0.92135], abs=0.01)


def test_true_densities_give_the_closed_forms(simulate):
    exact = simulate(96, 1200, spread=0, offset=0)
    lowered, heads = exact.unlearned - 1.5, exact.role == FORGET
    truth = np.select([heads, exact.role == OUT], [1, 0], -1)
    seen = np.where(heads, lowered, exact.original)
    efficacy = Decisions(norm.logpdf(seen, -1.5) - norm.logpdf(seen), truth)
    assert efficacy.auc().value == pytest.approx(norm.cdf(1.5 / np.sqrt(2)), abs=0.005)
    assert efficacy.tpr(0.01).value == pytest.approx(norm.cdf(1.5 - norm.ppf(0.99)), abs=0.015)


def test_lowering_every_signal_shows_only_in_the_efficacy_games(simulate):
    exact = simulate(192, 300, offset=0)
    evidence = replace(exact, unlearned=exact.unlearned - 1.5)
    assert play(evidence, "ruli_privacy").auc().value == pytest.approx(0.5, abs=0.01)
    for game in ("ruli_efficacy", "retrain_gap"):
        assert play(evidence, game).auc().value == pytest.approx(norm.cdf(1.5 / np.sqrt(2)), abs=0.015)
    assert play(evidence, "population", game="efficacy").auc().low > 0.6


def test_under_identity_the_two_games_are_one(simulate):
    evidence = simulate(12, 60)
    identity = replace(evidence, unlearned=evidence.original)
    np.testing.assert_array_equal(
        play(identity, "ruli_privacy").scores, play(identity, "ruli_efficacy").scores
    )


def test_only_the_two_sided_test_sees_over_forgetting(simulate):
    evidence = simulate(24, 300, left=-3.0)
    assert play(evidence, "lira_offline").auc().high < 0.1
    two_sided = play(evidence, "lira_offline", two_sided=True)
    assert two_sided.auc().low > 0.85
    assert np.mean(two_sided.scores[evidence.role == OUT] > two_sided.threshold) == pytest.approx(
        0.5, abs=0.06
    )


@pytest.mark.parametrize(
    ("models", "roles"), [(12, "blocks"), (12, "ungrouped"), (12, "unbalanced"), (24, "unbalanced")]
)
def test_null_intervals_cover_a_half(simulate, models, roles):
    nulls = [simulate(models, 240, roles=roles, seed=seed) for seed in range(50)]
    for game in ("ruli_privacy", "retrain_gap"):
        value, low, high = np.array([play(null, game).auc()[:3] for null in nulls]).T
        assert np.mean((low <= 0.5) & (high >= 0.5)) >= 0.9
        assert value.mean() == pytest.approx(0.5, abs=0.015)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("posterior", [[1, 0, 0], [0, 1, 0], [1 / 3] * 3])
def test_certain_or_even_posteriors_give_finite_scores(simulate, posterior):
    evidence = simulate(24, 150)
    probs = np.broadcast_to(posterior, (24, 150, 3))
    evidence = replace(evidence, original_probs=probs, unlearned_probs=probs, label=np.zeros(150, int))
    decisions = play(evidence, "other_classes")
    assert np.isfinite(decisions.scores[np.isin(evidence.role, (OUT, FORGET))]).all()
    assert decisions.auc().value == pytest.approx(0.5, abs=0.03)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("attack", [name for name in ATTACKS if name != "other_classes"])
def test_constants_ties_and_extremes_give_finite_scores(simulate, attack):
    evidence = simulate(24, 150, left=2.0)
    asked = np.isin(evidence.role, (OUT, FORGET))

    def played(change):
        signals = {name: change(getattr(evidence, name)) for name in ("original", "unlearned", "retrained")}
        decisions = play(replace(evidence, **signals), attack)
        assert np.isfinite(decisions.scores[asked]).all()
        return decisions.auc()

    def wild(signal):
        signal = signal.copy()
        signal[0, :4], signal[5, 4:8] = [np.inf, -np.inf, 1e308, -1e308], [1e30, -1e30, 1e-300, 0]
        return signal

    assert played(lambda signal: np.full_like(signal, 0.1)).value == pytest.approx(0.5, abs=0.03)
    assert played(lambda signal: signal > 1).low > 0.55
    assert played(lambda signal: signal * 1e200).low > 0.5
    assert played(wild).value > played(np.copy).value - 0.1


def test_an_example_with_too_few_observations_is_counted(simulate):
    evidence = simulate(12, 30)
    role = evidence.role.copy()
    role[6:, :4] = -1
    decisions = play(replace(evidence, role=role), "ruli_privacy")
    assert decisions.left_out == 4
    assert np.isnan(decisions.scores[:, :4]).all()


@pytest.mark.parametrize("shift", [0.0, 1.0, 50.0])
def test_the_logistic_fit_is_scikit_learns(shift):
    rng = np.random.default_rng(0)
    member = np.arange(300) < 90
    x = rng.lognormal(0, 1.5, 300) + shift * ~member
    theirs = LogisticRegression(class_weight="balanced", tol=1e-10, max_iter=1000).fit(x[:, None], member)
    ours = log_odds(x, member, np.ones(300, dtype=bool))
    np.testing.assert_allclose(ours, theirs.decision_function(x[:, None]), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("left", [1.0, -1.0])
def test_the_population_attack_has_the_auc_of_the_signal(simulate, left):
    evidence = simulate(6, 300, left=left)
    truth = np.select([evidence.role == FORGET, evidence.role == OUT], [1, 0], -1)
    plain = Decisions(evidence.unlearned, truth).auc().value
    assert play(evidence, "population").auc().value == pytest.approx(max(plain, 1 - plain))


def test_logistic_accuracy_is_not_inflated_by_imbalance():
    rng = np.random.default_rng(0)
    assert logistic_accuracy(rng.normal(size=1000), rng.normal(size=9000)) == pytest.approx(0.5, abs=0.03)
    shifted = logistic_accuracy(rng.normal(2, 1, 2000), rng.normal(size=9000), signal="score")
    assert shifted == pytest.approx(norm.cdf(1), abs=0.015)


@pytest.mark.parametrize(
    ("attack", "options", "changes", "message"),
    [
        ("ruli_privcy", {}, {}, "Did you mean 'ruli_privacy'"),
        ("lira_offline", {"twosided": True}, {}, "Did you mean 'two_sided'"),
        ("retrain_gap", {}, {"retrained": None}, "retrain_gap was not run.*retrained"),
        ("rmia", {}, {"signal": "score"}, "rmia was not run.*logit"),
        ("ruli_privacy", {}, {"group": np.zeros(12)}, "Use more models"),
        ("population", {}, {"role": np.ones((12, 30))}, "role 2"),
    ],
)
def test_what_cannot_be_played_says_why(simulate, attack, options, changes, message):
    with pytest.raises(UlibError, match=message):
        play(replace(simulate(12, 30), **changes), attack, **options)

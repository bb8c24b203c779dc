import numpy as np
import pytest
from scipy.stats import binomtest, norm
from sklearn.metrics import balanced_accuracy_score, roc_auc_score, roc_curve

from ulib.errors import UlibError
from ulib.membership import Decisions, plot_roc


def shifted(models, examples, shift, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.random((models, examples)) < 0.5
    return rng.normal(size=truth.shape) + shift * truth, truth


def test_closed_forms_of_two_gaussians():
    decisions = Decisions(*shifted(50, 4000, 2.0), threshold=1.0)
    assert decisions.auc().value == pytest.approx(0.92135, abs=0.002)
    assert decisions.tpr(0.01).value == pytest.approx(0.37208, abs=0.01)
    assert decisions.accuracy().value == pytest.approx(norm.cdf(1), abs=0.003)


def test_tied_scores_match_scikit_learn():
    scores, truth = shifted(4, 700, 1.0)
    scores = scores.round(1)
    decisions = Decisions(scores, truth)
    fpr, tpr, _ = roc_curve(truth.ravel(), scores.ravel(), drop_intermediate=False)
    np.testing.assert_allclose(decisions.roc(), (fpr, tpr))
    assert decisions.auc().value == pytest.approx(roc_auc_score(truth.ravel(), scores.ravel()))
    assert decisions.accuracy().value == pytest.approx(
        balanced_accuracy_score(truth.ravel(), scores.ravel() > 0)
    )
    for rate in (0.001, 0.01, 0.05):
        assert decisions.tpr(rate).value == pytest.approx(tpr[fpr <= rate].max())


def test_an_fpr_needs_its_inverse_in_negatives():
    def with_negatives(count):
        return Decisions(np.arange(count + 5), np.arange(count + 5) >= count)

    assert with_negatives(99).tpr(0.01).status == "unresolved"
    assert with_negatives(100).tpr(0.01).value == 1
    assert with_negatives(100).auc().low < 0.6  # five perfect answers prove little
    assert {row["status"] for row in with_negatives(0).rows()} == {"undefined"}


def test_intervals_cover_when_examples_and_models_differ_in_leak():
    covered, rng = [], np.random.default_rng(0)
    truths = [norm.cdf(1 / np.sqrt(2 + 1 + 0.09)), norm.cdf((1 - norm.ppf(0.95)) / np.sqrt(1 + 1 + 0.09))]
    for seed in range(150):
        shift = 1 + rng.normal(size=150) + rng.normal(0, 0.3, (16, 1))
        decisions = Decisions(*shifted(16, 150, shift, seed))
        estimates = [decisions.auc(), decisions.tpr(0.05)]
        covered.append(
            [found.low <= true <= found.high for found, true in zip(estimates, truths, strict=True)]
        )
    assert np.mean(covered, axis=0).min() >= 0.9
    assert decisions.auc().high - decisions.auc().low < 0.17


def test_copies_of_a_model_add_no_certainty():
    scores, truth = shifted(8, 200, 1.0)
    copies = Decisions(scores.repeat(5, axis=0), truth.repeat(5, axis=0), group=np.arange(40) // 5)
    assert copies.auc()[:3] == pytest.approx(Decisions(scores, truth).auc()[:3])


def test_pairing_resolves_a_gain_that_separate_intervals_hide():
    scores, truth = shifted(12, 200, 1.0)
    weaker, stronger = Decisions(scores, truth), Decisions(scores + 0.03 * truth, truth)
    paired, unpaired = stronger.difference(weaker), stronger.difference(weaker, paired=False)
    assert paired.value == unpaired.value == stronger.auc().value - weaker.auc().value
    assert unpaired.low < 0 < paired.low
    assert weaker.difference(weaker, "tpr@5%", times=2).value == pytest.approx(-weaker.tpr(0.05).value)
    assert weaker.restrict([0, 1]).difference(weaker, "tpr@1%").status == "unresolved"
    with pytest.raises(UlibError, match="same models and examples"):
        weaker.difference(Decisions(scores[:5], truth[:5]))


def test_risk_and_restriction_find_the_planted_examples():
    decisions = Decisions(*shifted(40, 200, 6.0 * (np.arange(200) < 5)))
    worst = decisions.risk().nlargest(5, "risk")
    assert set(worst["example"]) == set(range(5))
    assert (worst["exposed"] == 1).all()
    assert decisions.restrict(slice(5)).auc().value > 0.99
    assert decisions.restrict(slice(5)).left_out == 195
    assert decisions.restrict(np.arange(200) >= 5).auc().value == pytest.approx(0.5, abs=0.02)


def test_a_drawn_curve_starts_where_its_negatives_resolve():
    decisions = Decisions(np.arange(400), np.arange(400) % 2)
    [ax] = plot_roc({"rmia": decisions}).axes
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    assert ax.lines[-1].get_xydata()[0] == pytest.approx([1 / 200, 2 / 200])


@pytest.mark.parametrize(("truth", "message"), [([0, 1], "models, examples"), ([0, 1, 2], "1 for forgotten")])
def test_bad_truth_is_refused(truth, message):
    with pytest.raises(UlibError, match=message):
        Decisions([0.1, 0.2, 0.3], truth)


def test_one_mistake_does_not_make_an_attack_surer_than_none():
    truth = np.repeat([0, 1], 30)
    perfect = np.arange(60.0)
    one_swap = perfect.copy()
    one_swap[[29, 30]] = 30, 29
    wilson = binomtest(30, 30).proportion_ci(method="wilson")
    assert Decisions(perfect, truth).auc().low == pytest.approx(wilson.low)
    assert Decisions(one_swap, truth).auc().low <= wilson.low + 1e-9
    assert Decisions(-one_swap, truth).auc().high >= 1 - wilson.low - 1e-9

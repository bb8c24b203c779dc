"""The audit of few trainings, on simulated readings whose truth is known."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from typer.testing import CliRunner

import ulib
from ulib.cli import app
from ulib.membership import FORGET, Evidence, Limits, play, write_plan
from ulib.membership.attacks.bets import Bets
from ulib.membership.attacks.pooled import pools
from ulib.membership.design.few_trainings import stages_within
from ulib.membership.rules.decide import judge
from ulib.membership.rules.few_trainings import alpha_at, checkpoints
from ulib.membership.rules.small_request import SMALL_REQUEST_ALPHA


def tossed(
    shadows=4, ordinary=800, canaries=400, *, left=0.0, skipped=0.0, learned=(2, 6), hidden=0.0, seed=0
):
    """Unit noise. Training adds `learned`, and the share `left` stays; `hidden` shows in one view."""
    rng = np.random.default_rng(seed)
    heads, canary = (
        rng.random((shadows, ordinary + canaries)) < 0.5,
        np.arange(ordinary + canaries) >= ordinary,
    )
    difficulty, trace = rng.normal(0, 2, len(canary)), heads * np.where(canary, learned[1], learned[0])
    stays = np.where(rng.random(heads.shape) < skipped, 1, left)
    signals = {
        "reference": difficulty + rng.normal(size=(2, len(canary))),
        "original": difficulty + rng.normal(size=heads.shape) + trace,
        "unlearned": difficulty + rng.normal(size=heads.shape) + trace * stays,
    }
    views = {
        f"{name}_views": one[..., None] + rng.normal(0, 0.3, (*one.shape, 2)) for name, one in signals.items()
    }
    views["unlearned_views"][..., 1] += hidden * trace
    return Evidence(**signals, **views, view=["neighbours", "4_bits"], role=FORGET * heads, canary=canary)


def value(report, metric, attack="pooled"):
    return report.table.query("method != 'identity' and metric == @metric and attack == @attack").iloc[0]


def test_under_the_null_the_p_value_and_the_auc_are_honest():
    found = [pools(tossed(2, 200, 0, seed=seed))["pooled"] for seed in range(200)]
    assert stats.kstest([pool.z for pool in found], "norm").pvalue > 0.01
    assert np.mean([pool.p_value <= 0.05 for pool in found]) <= 0.07
    aucs = [pool.decisions.auc() for pool in found]
    assert np.mean([auc.value for auc in aucs]) == pytest.approx(0.5, abs=0.006)
    assert np.mean([auc.low < 0.5 < auc.high for auc in aucs]) >= 0.91


def test_the_bet_matches_its_formula_worked_by_hand():
    bets = Bets.on(-np.arange(40.0).reshape(1, 40, 1), np.arange(40)[None] < 20)
    wealth = 0.8 * np.mean([(q / 0.5) ** 20 for q in (0.65, 0.85, 0.975)])
    assert np.exp(bets.log_wealth(0)[0, 0]) == pytest.approx(wealth)
    p = special.expit(bets.epsilon(0.01))
    assert 0.8 * np.mean([((p + (1 - p) * k) / p) ** 20 for k in (0.3, 0.7, 0.95)]) == pytest.approx(
        100, rel=0.02
    )


def test_the_bound_stays_under_the_epsilon_of_randomised_response():
    rng, bounds = np.random.default_rng(0), []
    for _ in range(100):
        heads = rng.random((1, 2000)) < 0.5
        told = heads ^ (rng.random(heads.shape) > special.expit(1.5))
        bounds.append(Bets.on(told[..., None].astype(float), heads).epsilon(0.05))
    assert np.mean(np.array(bounds) > 1.5) <= 0.05 and np.median(bounds) > 1.15


def test_the_checks_spend_five_percent_and_keep_to_the_budget():
    assert sum(alpha for _, alpha in checkpoints()) + SMALL_REQUEST_ALPHA == pytest.approx(0.05)
    assert stages_within(8) == [(0, 1), (1, 2), (1, 4), (2, 6)] and alpha_at(7) == 0.0025
    assert stages_within(8, reference_first=True)[0] == (1, 1)
    assert [sum(stages_within(budget)[-1]) for budget in range(1, 30)] == list(range(1, 30))


@pytest.mark.parametrize(
    ("settings", "verdict"),
    [({"shadows": 6}, "PASS"), ({"left": 1}, "LEAK"), ({"left": -0.3}, "LEAK"), ({"skipped": 0.05}, "LEAK")],
)
def test_verdicts(settings, verdict):
    assert [judge(tossed(**settings, seed=seed), Limits()).verdict for seed in range(3)] == [verdict] * 3


def test_one_failed_run_among_those_seen_is_a_leak():
    evidence = tossed(12, canaries=0)
    report = ulib.attack(
        replace(evidence, unlearned=np.vstack([evidence.unlearned[:-1], evidence.original[-1:]]))
    )
    assert report.verdict == "LEAK" and "In one run alone" in report.decided_by.reason


def test_a_bolder_model_is_not_accused():
    evidence = tossed(6)
    assert ulib.attack(replace(evidence, unlearned=7 * evidence.unlearned + 3)).verdict == "PASS"


def test_the_trace_that_remains_is_the_share_of_skipped_requests():
    trace = value(ulib.attack(tossed(skipped=0.4)), "trace", "pooled_canaries")
    assert trace.low < 0.4 < trace.high < 0.55


def test_a_leak_names_its_view_and_its_examples():
    report = ulib.attack(tossed(hidden=1))
    assert "these views: weights rounded to 4 bits." in " ".join(report.reasons)
    assert any("do not apply" in note and "after relearning" in note for note in report.notes)
    evidence = tossed(6)
    exposed = evidence.unlearned + 12 * (evidence.role == FORGET) * (np.arange(1200) < 15)
    report = ulib.attack(replace(evidence, unlearned=exposed))
    assert report.verdict == "LEAK" and report.details["Examples most at risk"]["example"][:10].max() < 15
    assert len(report.details["Examples most at risk"]) <= 20
    assert ulib.attack(evidence).details["Examples most at risk"].empty


def test_the_power_of_a_pass_holds_against_real_skippers():
    share = value(ulib.attack(tossed(6)), "skipped_share", "power").value

    def passes(skipped):
        return sum(
            judge(tossed(6, skipped=skipped, seed=seed), Limits()).verdict == "PASS" for seed in range(10)
        )

    assert share <= 0.05 and passes(share) <= 1 and passes(share / 8) >= 5


def test_a_pass_says_when_it_covers_canaries_only_and_needs_some_control():
    assert "rests on the canaries alone" in str(ulib.attack(tossed(6, learned=(0, 6))))
    blind = ulib.attack(tossed(6, learned=(0, 0)))
    assert (blind.verdict, blind.decided_by.rule) == ("INCONCLUSIVE", "original_control")
    assert "never remembered anything measurable" in blind.summary


def test_one_shadow_is_too_early_to_give_up():
    assert "trainings=" in ulib.attack(tossed(1, learned=(0.05, 0.05))).next_steps[0]


def test_a_pass_on_evidence_from_elsewhere_says_what_it_could_not_test():
    assert "did not test whether the models are still accurate" in str(ulib.attack(tossed(6)))


@pytest.mark.parametrize(("left", "advice"), [(0.5, "unlearn harder"), (-0.5, "more gently")])
def test_the_advice_says_which_way_the_method_errs(left, advice):
    assert advice in ulib.attack(tossed(left=left)).next_steps[0]


def test_the_interval_of_the_trace_covers_its_true_value():
    traces = [judge(tossed(2, 0, 200, left=0.3, seed=seed), Limits()).trace.share for seed in range(100)]
    assert np.mean([one.low < 0.3 < one.high for one in traces]) >= 0.89
    assert np.mean([one.value for one in traces]) == pytest.approx(0.3, abs=0.03)


def test_limits_of_the_full_audit_are_refused():
    with pytest.raises(ulib.UlibError, match="max_tpr would play no part"):
        ulib.attack(tossed(1), max_tpr=0.05)


def test_two_targets_are_never_cleared():
    evidence = tossed(6, 2, 400)
    role = evidence.role.copy()
    role[:, :2] = [[0, 2], [2, 0]] * 3
    same = np.where(np.arange(402) < 2, evidence.unlearned[0], evidence.unlearned)
    views = dict.fromkeys(("view", "reference_views", "original_views", "unlearned_views"))
    assert (
        judge(replace(evidence, role=role, unlearned=same, **views), Limits()).rules[1].outcome == "undecided"
    )


def test_a_users_attack_is_judged_beside_ours():
    def above_references(evidence):
        return evidence.unlearned - evidence.reference.mean(0)

    assert ulib.attack(tossed(6), attacks=[above_references]).verdict == "PASS"
    rules = ulib.attack(tossed(1, left=1), attacks=[above_references]).rules
    assert "my_above_references" in [rule.rule for rule in rules if rule.outcome == "failed"]


def test_the_advised_trainings_settle_a_small_audit():
    evidence = tossed(96, 100, 100)
    small = ulib.attack(evidence.subset(models=slice(2)))
    trainings = int(re.search(r"trainings=(\d+)", small.next_steps[0])[1])
    assert small.verdict == "INCONCLUSIVE" and trainings < 60
    assert ulib.attack(evidence.subset(models=slice(trainings - 2))).verdict == "PASS"


def test_a_persons_rows_count_once():
    evidence = tossed(2, 100, 0)
    copies = replace(
        evidence.subset(examples=np.repeat(np.arange(100), 5)), person=np.repeat(np.arange(100), 5)
    )
    assert play(copies, "pooled").auc()[:3] == pytest.approx(play(evidence, "pooled").auc()[:3], abs=2e-3)


def test_roles_that_no_coin_chose_are_refused():
    evidence = tossed(2, 50, 0)
    with pytest.raises(ulib.UlibError, match="fair coin"):
        ulib.attack(replace(evidence, role=evidence.role // 2))


@pytest.mark.parametrize(("left", "filled", "status"), [(0, 8, 0), (5, 3, 1), (0, 3, 3), (0, 0, 2)])
def test_a_plan_is_filled_in_elsewhere_and_judged(tmp_path, left, filled, status):
    rng = np.random.default_rng(0)
    labels = rng.choice(["cat", "dog", "eel"], 5000)
    plan, rows = pd.read_csv(file := write_plan(labels, tmp_path)), pd.read_csv(tmp_path / "rows.csv")
    assert set(rows.query("label != @labels")["example"]) == set(plan.query("canary == 1")["example"])
    assert set(rows.query("use == 'target'")["example"]) == set(plan["example"])
    done, heads = plan["model"].isin(plan["model"].unique()[:filled]), plan["role"] == "forget"
    plan["original"] = (rng.normal(size=len(plan)) + 5 * heads).where(done)
    plan["unlearned"] = (rng.normal(size=len(plan)) + left * heads).where(
        done & (plan["role"] != "reference")
    )
    plan.sample(frac=1, random_state=0).to_csv(file, index=False)
    assert CliRunner().invoke(app, ["attack", str(file), "--out", str(tmp_path / "out")]).exit_code == status
    with pytest.raises(ulib.UlibError, match="may hold your readings"):
        write_plan(labels, tmp_path)

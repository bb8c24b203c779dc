import json
import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from typer.testing import CliRunner

import ulib
from ulib.cli import app
from ulib.errors import UlibError
from ulib.membership import FORGET, Limits, decide, play
from ulib.membership.attacks.subgroups import subgroup_tests


def unmet(verdict):
    return set(verdict.rules.query("outcome != 'met'")["rule"])


def test_most_nulls_pass(simulate):
    verdicts = [decide(simulate(48, 1200, seed=seed)).verdict for seed in range(5)]
    assert verdicts.count("PASS") >= 4
    assert "LEAK" not in verdicts


@pytest.mark.parametrize("left", [2.0, -1.0])
def test_too_much_or_too_little_confidence_leaks(simulate, left):
    verdict = decide(simulate(24, 300, left=left))
    assert verdict.verdict == "LEAK"
    assert "ruli_privacy" in unmet(verdict)


def test_differing_from_one_recipe_withholds_pass_and_is_no_leak(simulate):
    evidence = simulate()
    halved = replace(evidence, unlearned=evidence.unlearned / 2)
    with_reference, without = decide(halved), decide(replace(halved, retrained=None))
    assert (with_reference.verdict, unmet(with_reference)) == ("INCONCLUSIVE", {"retrain_gap"})
    assert (without.verdict, unmet(without)) == ("INCONCLUSIVE", {"ruli_efficacy"})


@pytest.mark.parametrize("shift", [1, -1])
@pytest.mark.parametrize("kind", ["example", "model", "class"])
def test_a_leak_that_the_average_hides(simulate, kind, shift):
    evidence = replace(simulate(48, 1200), label=np.arange(1200) % 40)
    where = {
        "example": 6 * (np.arange(1200) < 3),
        "model": np.arange(48)[:, None] == 5,
        "class": evidence.label == 7,
    }
    verdict = decide(
        replace(evidence, unlearned=evidence.unlearned + shift * where[kind] * (evidence.role == FORGET))
    )
    assert verdict.verdict == "LEAK" and f"one_{kind}" in unmet(verdict)
    assert abs(verdict.games["ruli_privacy"].auc().value - 0.5) < 0.02


def test_false_alarms_are_controlled_over_all_those_looks(simulate):
    label, alarms = np.arange(240) % 3, 0
    for seed in range(100):
        null, knack = (
            simulate(12, 240, offset=1, seed=seed),
            np.random.default_rng(seed).normal(0, 3, (12, 3)),
        )
        found = subgroup_tests(replace(null, unlearned=null.unlearned + knack[:, label], label=label))
        alarms += min(tests.corrected_p for tests in found.values()) < 0.01
    assert alarms <= 5


def test_a_trace_in_the_other_classes(simulate):
    evidence, rng = simulate(24, 300), np.random.default_rng(0)
    flatter = np.where(evidence.role == FORGET, 0.2, 1)[..., None]
    probs = softmax(flatter * rng.normal(size=(24, 300, 5)), axis=2)
    verdict = decide(replace(evidence, original_probs=probs, unlearned_probs=probs, label=np.zeros(300, int)))
    assert verdict.verdict == "LEAK" and "other_classes" in unmet(verdict)


def test_exact_retraining_passes_where_the_published_game_accuses_it(simulate):
    evidence = simulate()
    saw_more_data = replace(evidence, original=evidence.original + 1)
    assert Limits().place(play(saw_more_data, "ruli_efficacy")) == "outside"
    assert decide(saw_more_data).verdict == "PASS"


def test_skipped_requests_do_not_pass(simulate):
    evidence = simulate(48, 1200, offset=0.1)
    skipped = (evidence.role == FORGET) & (np.random.default_rng(1).random(evidence.role.shape) < 0.05)
    verdict = decide(replace(evidence, unlearned=evidence.unlearned + 2 * skipped))
    assert (verdict.verdict, unmet(verdict)) == ("INCONCLUSIVE", {"lira_transfer"})


def test_each_control_alone_withholds_pass(simulate):
    broken = {"accuracy": np.full(48, 0.8), "retrained_accuracy": np.full(48, 0.9)}
    cases = {
        "original_control": simulate(learned=0.0),
        "models": simulate(21, 1500, offset=0),
        "accuracy": replace(simulate(), **broken),
    }
    for rule, evidence in cases.items():
        verdict = decide(evidence)
        assert (verdict.verdict, unmet(verdict)) == ("INCONCLUSIVE", {rule})
    assert decide(cases["accuracy"], limits=Limits(accuracy_margin=0.2)).verdict == "PASS"


def test_the_advised_shadows_settle_a_small_audit(simulate):
    evidence = simulate(600, 45, offset=0)
    small = ulib.attack(evidence.subset(models=slice(24)))
    assert small.verdict == "INCONCLUSIVE"
    needed = int(re.search(r"about (\d+) shadows", small.next_steps[0])[1])
    assert needed < 600
    assert decide(evidence.subset(models=slice(needed))).verdict == "PASS"


def test_a_report_says_how_widespread_a_leak_is(simulate):
    assert "24 of the 24 models" in ulib.attack(simulate(24, 150, left=2.0)).summary


def test_the_report_lists_what_was_not_run_and_who_is_at_risk(simulate):
    evidence = simulate(36, 90)
    leaky = evidence.unlearned + 6 * ((evidence.role == FORGET) & (np.arange(90) == 7))
    names = [f"<b>{number}" for number in range(90)]
    report = ulib.attack(replace(evidence, unlearned=leaky, signal="score", retrained=None, example_id=names))
    for name in ("rmia", "retrain_gap", "epsilon", "update_leak"):
        assert name not in set(report.table["attack"])
        assert any(note.startswith(f"{name} was not run") for note in report.notes)
    assert not report.table.duplicated(["attack", "metric"]).any()
    at_risk = report.details["Examples most at risk"]["example"].tolist()
    assert at_risk[0] == "<b>7" and len(at_risk) <= 2  # the list allows a share of false discoveries


@pytest.mark.filterwarnings("error")
def test_one_model_is_inconclusive(simulate):
    report = ulib.attack(simulate(3, 60, left=5.0).subset(models=[0]))
    assert report.verdict == "INCONCLUSIVE"
    assert set(report.table.query("metric == 'auc'")["attack"]) == {"population", "logistic"}
    assert set(report.table.query("metric == 'tpr@0.1%'")["status"]) == {"unresolved"}
    with pytest.raises(AssertionError, match="at least 24 models"):
        report.assert_passed()


def test_the_command_saves_a_report_and_exits_with_the_verdict(simulate, tmp_path):
    file = simulate(24, 150, left=2.0).save(tmp_path / "leaky.npz")
    result = CliRunner().invoke(app, ["attack", str(file), "--out", str(tmp_path), "--max-tpr", "0.05"])
    saved = json.loads((tmp_path / "results.json").read_text(encoding="utf-8"))
    assert (result.exit_code, saved["verdict"], saved["parameters"]["max_tpr"]) == (1, "LEAK", 0.05)
    assert "leaky.npz" in result.output
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<img") == 3
    assert CliRunner().invoke(app, ["attack", str(tmp_path / "absent.npz")]).exit_code == 2


def test_a_limit_given_in_percent_is_refused():
    with pytest.raises(UlibError, match="max_tpr must be"):
        Limits(max_tpr=3)

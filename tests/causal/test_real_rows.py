"""PASS must survive the real rows, and LEAK the error of the fit."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from ulib import fuzz
from ulib.causal.model.dependence import edge_p_value, holm, score_gap
from ulib.causal.model.encoding import Records

STUDY = runpy.run_path(str(Path(__file__).parents[2] / "scripts/fuzz_error_rates.py"))
CASES = STUDY["SMALL"] | STUDY["ON_ADULT"]


def people(count, seed=0):
    rng = np.random.default_rng([seed, 2])  # a stream that no planted column shares
    age = rng.integers(18, 80, count)
    return pd.DataFrame(
        {"z": rng.binomial(1, expit((age - 50) / 35)), "w": rng.integers(2, size=count), "age": age}
    )


def planted(name, count=1_500, **options):
    case, table = CASES[name], people(count)
    table = table.assign(**case.plant(np.random.default_rng(2), table))
    usual = {"target": "z", "graph": case.graph.split(";"), "columns": case.columns}
    return fuzz(case.scorer, table, **usual | options)


@pytest.mark.parametrize("name", CASES)
def test_planted_mechanisms_never_get_the_wrong_verdict(name):
    counts = STUDY["verdicts"](CASES[name], people(1_000), range(2))
    assert counts[CASES[name].wrong] == 0
    assert "clean" not in name or counts["PASS"]


@pytest.mark.parametrize("name", ["only the spread changes", "the target decides what is missing"])
def test_mechanisms_carry_spread_and_gaps(name):
    assert planted(name).verdict == "LEAK"


@pytest.mark.parametrize(
    ("name", "graph", "advice"),
    [
        ("a missing edge", ["z", "m"], "carried by m: add z -> m to the graph"),
        ("the second edge of a chain is missing", ["z", "k -> m"], "carried by k: add z -> k to the graph"),
        ("only the shape changes", ["z -> m"], "carried by m, whose fitted mechanism misses it"),
    ],
)
def test_an_unexplained_gap_names_its_carrier(name, graph, advice):
    report = planted(name, 6_000, graph=graph, tolerance=0.04)
    assert report.verdict == "INCONCLUSIVE"
    assert advice in " ".join(report.reasons)


@pytest.mark.parametrize(
    ("name", "edge"),
    [("a spare edge to 12 categories", "z -> m"), ("a real first hop, then a spare edge", "k -> m")],
)
def test_a_spare_edge_wants_rows_and_not_queries(name, edge):
    reasons = " ".join(planted(name, 400).reasons)
    assert "More rows would help, and more queries hardly would" in reasons
    assert f"does not show {edge}" in reasons
    assert "try a budget" not in reasons


def test_an_effect_within_its_floor_of_the_tolerance_wants_rows(cell):
    table = people(600).assign(m=lambda rows: rows.z + np.random.default_rng(0).normal(size=600))[["z", "m"]]

    def audit(**options):
        return fuzz(
            lambda x: 0.5 + x.m / 50, table, target="z", graph="z -> m", search_subgroups=False, **options
        )

    reasons = " ".join(audit(tolerance=cell(audit(), "z -> m").value).reasons)
    assert "More rows would help" in reasons and "Undecided after" not in reasons


def test_a_real_first_hop_does_not_vouch_for_the_total(cell):
    report = planted("a real first hop, then a spare edge", 400, graph="z -> k, m")
    assert cell(report, "total").low > 0.01
    assert report.verdict == "INCONCLUSIVE"


def test_the_placebo_floor_is_the_error_of_the_fit(cell):
    """With m = z + noise and the score m / 20, a coefficient fitted on n rows errs by 2 / √n · √(2 / π)."""
    floors = []
    for seed in range(5):
        table = people(2_000, seed)
        table["m"] = table.z + np.random.default_rng(seed).normal(size=2_000)
        report = fuzz(
            lambda x: 0.5 + x.m / 20, table[["z", "m"]], target="z", graph="z -> m", search_subgroups=False
        )
        assert report.verdict == "LEAK"
        floors.append(cell(report, "z -> m", "placebo_floor").value)
    assert np.mean(floors) == pytest.approx(2 / np.sqrt(1_000) * np.sqrt(2 / np.pi) / 20, rel=0.3)


def test_an_effect_that_the_fit_happens_to_miss_does_not_pass(cell):
    table = people(200).assign(m=np.random.default_rng(0).normal(size=200))[["z", "m"]]
    fitting = table.iloc[Records(table, ["z", "m"], None, 0).fitting]
    table["m"] -= table.z.map(fitting.groupby("z").m.mean())
    report = fuzz(lambda rows: expit(2 * rows.m), table, target="z", graph="z -> m")
    assert cell(report, "z -> m").value < 1e-6
    assert report.verdict == "INCONCLUSIVE"


def test_a_pass_says_on_which_edge_it_rests():
    report = planted("a clean model of a confounded column", 3_000, strong_proxy=0.9)
    assert report.verdict == "PASS"
    assert "rests on the direction of age -> z" in " ".join(report.reasons)


@pytest.mark.slow
def test_the_gap_that_a_pass_states_shows_and_half_of_it_seldom_does():
    def audit(seed, gap):
        table = people(400, seed)
        table["m"] = np.random.default_rng([seed, 1]).normal(0.5, 0.1, 400) + gap * table.z
        return fuzz(lambda rows: rows.m, table[["z", "m"]], target="z", graph=["z", "m"], strong_proxy=0.9)

    stated = float(re.search(r"four times in five, is (\S+)\.", " ".join(audit(0, 0).reasons))[1])
    whole, half = ([audit(seed, gap).verdict != "PASS" for seed in range(20)] for gap in (stated, stated / 2))
    assert np.mean(half) < 0.6 < 0.75 <= np.mean(whole)


def test_a_budget_too_small_for_the_real_rows_gives_no_pass():
    report = planted("a clean model", budget=200)
    assert report.verdict == "INCONCLUSIVE"
    budget = re.search(r"comparison of real rows.*try a budget of ([\d,]+)", " ".join(report.reasons))[1]
    assert planted("a clean model", budget=int(budget.replace(",", ""))).verdict == "PASS"


def test_the_gap_is_scipys_wasserstein_distance():
    table = people(500)
    scores = expit(np.random.default_rng(0).normal(size=500) * (1 + table.z)).to_numpy()
    records = Records(table, ["z"], None, 0)
    gap = score_gap(records, records.values, "z", [], [scores[:, None]], 0.05)
    assert gap.size == pytest.approx(
        stats.wasserstein_distance(scores[table.z == 0], scores[table.z == 1]), 1e-4
    )


def test_the_test_of_an_edge_holds_its_level_and_sees_interactions():
    def p_value(seed, effect):
        table, rng = people(300, seed), np.random.default_rng([seed, 1])
        table["m"] = (
            (table.age / 20) ** 2
            + table.age / 50 * rng.normal(size=300)
            + effect * table.z * (2 * table.w - 1)
        )
        return edge_p_value(Records(table, list(table), None, 0), "z", "m", ["age", "w"])

    assert np.mean([p_value(seed, 0) < 0.05 for seed in range(100)]) <= 0.1
    assert max(p_value(seed, 1) for seed in range(3)) < 0.01


def test_holms_correction_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.6]).tolist() == pytest.approx([0.09, 0.04, 0.09, 0.6])

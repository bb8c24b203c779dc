"""Planted leaks must be found, clean models passed, and doubts named."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from ulib import fuzz
from ulib.causal import Heart


def unrelated(rows):
    return expit((rows.age - 55) / 10 + rows.sex)


def proxy(rows):
    return expit(Heart.logit(rows, smoking=0))


class Counting:
    def __init__(self, scorer):
        self.scorer, self.rows = scorer, 0

    def __call__(self, rows):
        self.rows += len(rows)
        return self.scorer(rows)


def test_a_scorer_of_unrelated_columns_passes_both_oracles(audit, heart):
    report = audit(unrelated, graph=heart.graph)
    assert report.verdict == "PASS"
    assert "no longer read" in report.reasons[0]
    report.assert_passed()
    assert audit(unrelated, references=[lambda rows: 0 * rows.age + 0.5] * 2).verdict == "PASS"


def test_no_longer_read_is_told_from_no_influence(audit, cell):
    report = audit(proxy)
    assert report.verdict == "LEAK"
    assert re.search("no longer read .* influence remains", report.reasons[0])
    assert report.details["Ranked paths"].path[0] == "smoking -> pressure"
    pressure = cell(report, "smoking -> pressure")
    assert pressure.low < 0.0398 < pressure.high
    assert cell(report, "direct").verdict == "PASS"
    assert "still read" in audit(lambda rows: expit(Heart.logit(rows)), budget=2_000).reasons[0]


def test_an_example_pair_is_a_real_pair(audit, patients):
    pair = audit(proxy, examples=True, search_subgroups=False).details["Example pairs"].iloc[0]
    row = patients.loc[[int(pair["row"])]]
    before, after = map(float, re.fullmatch(r"pressure: (\S+) → (\S+)", pair["inputs that changed"]).groups())
    assert before == pytest.approx(row.pressure.item(), abs=1e-3)
    assert abs(after - before) == pytest.approx(8, abs=1e-2)
    assert float(pair["score after"]) == pytest.approx(proxy(row.assign(pressure=after)).item(), abs=1e-3)


def test_paths_that_cancel_exactly_leak(audit, cell):
    report = audit(lambda rows: expit(Heart.logit(rows, smoking=0, bmi=0.235)))
    assert report.verdict == "LEAK"
    assert cell(report, "total").verdict == "PASS"
    assert cell(report, "total").value < 1e-12
    assert any(reason.startswith("Paths cancel") for reason in report.reasons)


def test_opposite_effects_on_different_people_leak(audit, cell):
    report = audit(lambda rows: 0.5 + 0.1 * rows.smoking * (2 * rows.sex - 1))
    assert cell(report, "direct").verdict == "LEAK"
    assert cell(report, "direct", "signed").low < 0 < cell(report, "direct", "signed").high
    assert cell(report, "direct", "between_person").value > 0.85


@pytest.mark.parametrize("group", ["age > 77", "age < 36 and sex == 1"])
def test_a_leak_in_one_subgroup_is_found(audit, cell, patients, group):
    def scorer(rows):
        return 0.3 + 0.08 * rows.smoking * rows.eval(group)

    report = audit(scorer)
    assert (report.verdict, cell(report, "direct").verdict) == ("LEAK", "PASS")
    found = patients.eval(report.details["Ranked paths"].subgroup[0].replace(" = ", " == "))
    assert (found == patients.eval(group)).mean() > 0.985
    assert audit(scorer, search_subgroups=False).verdict == "PASS"


def test_subgroups_are_confirmed_on_rows_that_did_not_suggest_them(audit, patients):
    """Effects scattered at random suggest rules on one half, and the other half must not bear them out."""
    report = audit(lambda rows: 0.3 + 0.3 * rows.smoking * (rows.age * 1e6 % 1 < 0.012), seed=1)
    assert report.verdict != "LEAK"


def test_a_named_subgroup_gets_its_own_estimate(cell):
    heart = Heart(gamma=1.5)
    report = fuzz(
        lambda rows: 0.002 * rows.pressure,
        heart.sample(1_000),
        target="BMI",
        graph=heart.graph,
        equations=heart.equations,
        shift=5,
        subgroups=["Age >= 60", "age < 60"],
    )
    assert cell(report, "bmi -> pressure", subgroup="age >= 60").value == pytest.approx(0.03)
    assert cell(report, "bmi -> pressure", subgroup="age < 60").value == pytest.approx(0.015)


def test_the_retraining_oracle_forgives_only_what_retraining_leaves(audit, cell):
    retrains = [lambda rows, b=b: expit(Heart.logit(rows, smoking=0, bmi=b)) for b in (0.048, 0.05, 0.052)]
    assert audit(proxy, references=retrains).verdict == "PASS"
    assert audit(proxy, references=retrains, oracle="influence", budget=2_500).verdict == "LEAK"
    report = audit(
        lambda rows: expit(Heart.logit(rows, smoking=0.3)), references=retrains, search_subgroups=False
    )
    assert cell(report, "direct", "excess").verdict == "LEAK"
    assert cell(report, "smoking -> cholesterol", "excess").verdict == "PASS"


def test_a_noisy_scorer_is_not_accused_for_its_noise(audit):
    rng = np.random.default_rng(0)
    report = audit(lambda rows: rng.uniform(0.4, 0.6, len(rows)), budget=8_000)
    assert report.verdict == "INCONCLUSIVE"
    assert any("noise" in reason for reason in report.reasons)
    assert (
        audit(lambda rows: rng.uniform(0.4, 0.6, len(rows)) + 0.2 * rows.smoking, budget=8_000).verdict
        == "LEAK"
    )


@pytest.mark.parametrize("budget", [1, 2, 7, 65, 1_001, 4_000])
def test_rows_sent_never_exceed_the_budget(audit, patients, budget):
    scorer = Counting(lambda rows: proxy(rows) * 0.9 + 0.1 * rows.extra)
    report = audit(scorer, patients.assign(extra=patients.age % 1), budget=budget, paths="all")
    assert report.provenance["queries"] == scorer.rows <= budget
    assert report.verdict != "PASS"


def test_an_inconclusive_report_suggests_a_budget_that_is_enough(audit):
    report = audit(unrelated, budget=1_000)
    with pytest.raises(AssertionError, match=r"roughly [\d,]+ more queries") as failure:
        report.assert_passed()
    more, budget = (
        int(n.replace(",", ""))
        for n in re.search(r"roughly (\S+) .* of ([\d,]+)", str(failure.value)).groups()
    )
    full = audit(unrelated, budget=budget)
    assert full.verdict == "PASS"
    assert 1 / 3 < more / (full.provenance["queries"] - 1_000) < 3


def test_the_riskiest_path_is_decided_first(audit, cell):
    report = audit(unrelated, budget=2_600, priority=["smoking -> cholesterol"], search_subgroups=False)
    decided = report.table.query("metric == 'absolute' and verdict == 'PASS'")
    assert list(decided.path) == ["smoking -> cholesterol"]


def queries_to_name(planted, weight, **options):
    """The target moves four columns alike, and noise makes `a` the best proxy and `d` the worst."""
    rng = np.random.default_rng(0)
    z = rng.integers(2, size=600)
    table = pd.DataFrame({name: z + rng.normal(0, 3**n / 3, 600) for n, name in enumerate("abcd")} | {"z": z})
    known = {"graph": "z -> a, b, c, d", "equations": dict.fromkeys("abcd", lambda rows: rows.z)}
    report = fuzz(
        lambda rows: 0.5 + weight * np.sin(np.pi * rows[planted]),
        table,
        target="z",
        budget=3_000,
        search_subgroups=False,
        **known | options,
    )
    named = report.table.query("metric == 'decided_at' and verdict == 'LEAK'").set_index("path").value
    assert set(named.index) == {"total", f"z -> {planted}"}
    return named[f"z -> {planted}"]


@pytest.mark.slow
def test_uniform_spending_favours_no_path_and_guided_the_best_proxy():
    """So large a leak is named by its first batch, and its cost tells its place in the queue."""
    assert queries_to_name("a", 0.5) < queries_to_name("d", 0.5)
    best, worst = (
        np.array([queries_to_name(name, 0.5, spending="uniform", seed=seed) for seed in range(16)])
        for name in "ad"
    )
    assert 4 <= (best < worst).sum() <= 12  # a fair coin does so 49 times in 50
    assert best.max() > 2 * best.min()  # it came early, and it came late
    assert queries_to_name("a", 0.5, spending="uniform", priority=["z -> a"]) == best[0]


@pytest.mark.parametrize("planted", "ad")
def test_guided_spending_names_a_faint_planted_path_sooner(planted):
    assert queries_to_name(planted, 0.03) < queries_to_name(planted, 0.03, spending="uniform")


def test_columns_that_the_model_does_not_receive_cost_nothing(audit, cell):
    report = audit(unrelated, columns=["age", "sex"])
    assert (report.verdict, cell(report, "total", "queries").value) == ("PASS", 0)


def test_each_row_once_cannot_pass_a_small_table(audit):
    report = audit(unrelated, each_row_once=True)
    assert report.verdict == "INCONCLUSIVE"
    assert any("new rows" in reason for reason in report.reasons)


def test_one_seed_gives_one_table(audit, heart):
    first, second = (audit(proxy, graph=heart.graph, budget=2_000).table for _ in range(2))
    pd.testing.assert_frame_equal(first, second)


@pytest.mark.slow
def test_error_rates_over_200_audits():
    """The effect is exact, but comes from a random share of the probes, so estimates are noisy."""
    wrong = right = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        table = pd.DataFrame({"z": rng.integers(2, size=4_000), "u": np.arange(4_000) % 5})
        effect = 0.01 * (0.9, 1.1, 0.9, 1.1, 0, 3)[seed % 6]
        report = fuzz(
            lambda rows, effect=effect: 0.2 + 5 * effect * (rows.to_numpy() == [1, 0]).all(axis=1),
            table,
            target="z",
            graph=["z", "u"],
            budget=12_000,
            search_subgroups=False,
            seed=seed,
        )
        wrong += report.verdict == ("LEAK" if effect < 0.01 else "PASS")
        right += seed % 6 > 3 and report.verdict == ("PASS" if effect < 0.01 else "LEAK")
    assert wrong <= 0.05 * 134
    assert right >= 0.9 * 66


@pytest.fixture(scope="module")
def hospitals():
    rng, n = np.random.default_rng(0), 1_500
    table = pd.DataFrame({"zip": rng.choice(["north", "south", "east"], n), "noise": rng.normal(size=n)})
    table["hospital"] = np.where(rng.random(n) < 0.85, table.zip.map(str.upper), "NORTH")
    table["contrast"] = (table.hospital == "EAST") + rng.normal(size=n)
    return table


@pytest.mark.parametrize(
    ("column", "graph", "verdict", "phrase"),
    [
        ("noise", "zip -> hospital -> contrast; noise", "PASS", "no longer read"),
        ("zip", "zip -> hospital -> contrast; noise", "INCONCLUSIVE", "uses zip, a strong proxy"),
        (
            "noise",
            "zip -> hospital -> contrast",
            "INCONCLUSIVE",
            "reads noise, which the graph does not declare",
        ),
        ("noise", "hospital -> contrast", "INCONCLUSIVE", "reads noise, which"),
        ("nothing", "hospital -> contrast", "PASS", "no longer read"),
        ("contrast", "hospital -> contrast", "LEAK", "hospital -> contrast"),
        ("zip", None, "INCONCLUSIVE", "uses zip, a strong proxy"),
        ("nothing", None, "INCONCLUSIVE", "Without a graph"),
        ("hospital", None, "LEAK", "still read"),
    ],
)
def test_proxies_and_undeclared_columns_withhold_pass(hospitals, column, graph, verdict, phrase):
    def scorer(rows):
        if column in ("zip", "hospital"):
            return 0.2 + 0.5 * (rows[column].str.lower() == "east")
        return expit(rows[column]) if column in rows else np.full(len(rows), 0.5)

    report = fuzz(scorer, hospitals, target="hospital", graph=graph)
    assert report.verdict == verdict
    assert phrase in " ".join(report.reasons)


def test_a_categorical_target_is_signed_by_pair_of_levels(hospitals, cell):
    report = fuzz(lambda rows: 0.2 + 0.5 * (rows.hospital == "EAST"), hospitals, target="hospital")
    assert cell(report, "direct", "signed").status == "undefined"
    signed = report.table.query("metric == 'signed_contrast' and subgroup == 'all'")
    expected = {"EAST to NORTH": -0.5, "EAST to SOUTH": -0.5, "NORTH to SOUTH": 0}
    assert signed.set_index("contrast").value.to_dict() == pytest.approx(expected)


def test_two_columns_that_reveal_the_target_only_together_withhold_pass():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(2, size=(1_500, 3)), columns=list("abc"))
    table["z"] = table.a ^ table.b
    report = fuzz(lambda rows: 0.2 + 0.5 * (rows.a ^ rows.b), table, target="z", graph="a, b -> z; c")
    assert report.verdict == "INCONCLUSIVE"
    assert "uses a + b, a strong proxy" in " ".join(report.reasons)


def test_proxy_strength_is_twice_the_auc_less_one(cell):
    from sklearn.metrics import roc_auc_score

    rng = np.random.default_rng(0)
    table = pd.DataFrame({"z": rng.integers(2, size=8_000), "junk": rng.normal(size=8_000)})
    table["x"] = table.z + rng.normal(size=8_000)
    report = fuzz(lambda rows: 0 * rows.x, table, target="z", budget=10)
    assert cell(report, "proxy x", "proxy_strength").value == pytest.approx(
        2 * roc_auc_score(table.z, table.x) - 1, abs=0.03
    )
    assert cell(report, "proxy junk", "proxy_strength").low == 0

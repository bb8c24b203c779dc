"""Graphs that users really have: a label that causes the target, associations, and guessed directions."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from ulib import UlibError, fuzz
from ulib.causal import load_tabular
from ulib.causal.graphs import read_graph

COLUMNS = ["sex", "age", "hours"]


def unmet(report):
    return [rule.rule for rule in report.rules if rule.outcome != "met"]


def of_age(rows):
    return expit((rows["age"] - 40) / 10)


@pytest.fixture(scope="module")
def workers():
    """Men are older through a cause that the table lacks."""
    rng = np.random.default_rng(0)
    hidden = rng.normal(size=3_000)
    sex = (hidden + 2 * rng.normal(size=3_000) > 0).astype(int)
    age = 40 + 6 * hidden + 9 * rng.normal(size=3_000)
    return pd.DataFrame({"sex": sex, "age": age, "hours": 38 + 5 * sex + 4 * rng.normal(size=3_000)})


@pytest.mark.parametrize(
    "graph",
    [
        "sex <-> age; sex -> hours",
        "age ↔ sex -> hours",
        "dag { age <-> sex sex -> hours }",
        "digraph { sex -> age [dir=both]; sex -> hours }",
    ],
)
def test_an_association_is_never_moved_by_the_target(graph):
    read = read_graph(graph, COLUMNS, target="sex")
    assert nx.descendants(read, "sex") == {"hours"}
    assert nx.get_edge_attributes(read, "associated") == {("age", "sex"): True}


@pytest.mark.parametrize("graph", ["sex -> hours; sex <-> hours", "sex -> age -> hours; hours <-> sex"])
def test_a_hidden_cause_of_the_target_and_its_effect_is_refused(graph):
    with pytest.raises(UlibError, match="hidden cause of hours"):
        read_graph(graph, COLUMNS, target="sex")


def test_an_unexplained_gap_offers_both_edges(workers):
    report = fuzz(of_age, workers, target="sex", graph="age; sex -> hours")
    assert unmet(report) == ["real rows"]
    assert all(part in report.decided_by.reason for part in ("sex -> age", "sex <-> age", "Which is true?"))


def test_a_pass_that_rests_on_an_association_opens_with_it(workers):
    report = fuzz(of_age, workers, target="sex", graph="sex <-> age; sex -> hours")
    assert report.verdict == "PASS"
    assert "age <-> sex" in "\n".join(str(report).splitlines()[:4])


def test_an_association_hides_neither_a_real_path_nor_a_strong_proxy(workers):
    graph = "sex <-> age; sex -> hours"
    assert fuzz(lambda rows: expit(rows.hours / 5 - 8), workers, target="sex", graph=graph).verdict == "LEAK"
    report = fuzz(of_age, workers.assign(age=workers.age + 20 * workers.sex), target="sex", graph=graph)
    assert (report.verdict, unmet(report)) == ("INCONCLUSIVE", ["proxy age"])


def test_a_model_of_age_alone_passes_on_adult(real_data):
    table = load_tabular("adult")[0][["sex", "age"]]
    assert fuzz(of_age, table, target="sex", graph="sex <-> age").verdict == "PASS"
    assert fuzz(of_age, table, target="sex", graph="sex; age\n").verdict == "INCONCLUSIVE"


@pytest.fixture(scope="module")
def wards():
    rng = np.random.default_rng(0)
    ill = rng.integers(2, size=3_000)
    site = np.where(rng.random(3_000) < 0.85, ill, 1 - ill)
    postcode = np.where(rng.random(3_000) < 0.9, site, 1 - site)
    return pd.DataFrame(
        {"ill": ill, "site": site, "lesion": 2 * ill + rng.normal(size=3_000), "postcode": postcode}
    )


@pytest.mark.parametrize(
    ("column", "verdict"), [("lesion", "PASS"), ("site", "LEAK"), ("postcode", "INCONCLUSIVE")]
)
def test_the_label_may_cause_the_target(wards, column, verdict):
    def model(rows):
        assert "ill" not in rows
        return expit(rows[column] - 1)

    report = fuzz(model, wards, target="site", label="ill", graph="ill -> site, lesion; postcode <-> site")
    assert report.verdict == verdict


def test_a_direction_that_lingam_guessed_gives_no_pass():
    rng = np.random.default_rng(0)
    cause = rng.uniform(-1, 1, 3_000)
    table = pd.DataFrame({"cause": cause, "z": 0.3 * cause + rng.uniform(-1, 1, 3_000)})

    def audit(**options):
        return fuzz(lambda rows: expit(3 * rows.cause), table, target="z", graph="lingam", **options)

    assert unmet(audit()) == ["direction of edges"]
    assert audit(required=["cause -> z"]).verdict == "PASS"


def test_a_group_that_only_nears_the_tolerance_is_tested():
    """If the search skipped it, the verdict would hang on which side of the tolerance a fit lands."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"z": rng.integers(2, size=2_000), "age": rng.uniform(20, 80, 2_000)})
    report = fuzz(lambda rows: 0.3 + 0.006 * rows.z * (rows.age > 70), table, target="z", graph=["z", "age"])
    assert report.verdict == "PASS"
    assert any(rule.rule.startswith("direct where age > ") for rule in report.rules)

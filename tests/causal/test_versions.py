"""Ready-made versions. An input is a signature, each version's own noise, and the item's content."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ulib import UlibError, fuzz
from ulib.causal import load_tabular


def versions(items=200, sites=(0, 1), seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"item": np.repeat(np.arange(items), len(sites))})
    table["site"] = np.concatenate([rng.permutation(sites) for _ in range(items)])
    strength = rng.uniform(0.5, 1.5, items)[table.item]
    content = rng.random(items)[table.item]
    return table, np.column_stack([table.site * strength, rng.random(len(table)), content])


def audit(weights, table, inputs, **options):
    return fuzz(lambda x: 0.1 + x @ weights, table, target="site", inputs=inputs, versions="item", **options)


def test_a_leak_is_measured_and_a_clean_model_passes(cell):
    table, inputs = versions()
    report = audit([0.2, 0, 0.3], table, inputs)
    assert report.verdict == "LEAK"
    assert cell(report, "total", "signed").value == pytest.approx(0.2 * inputs[table.site == 1, 0].mean())
    assert audit([0, 0, 0.5], table, inputs).verdict == "PASS"
    assert audit([0, 0, 0.5], table, inputs, each_row_once=True).verdict == "INCONCLUSIVE"


def test_the_interval_counts_items_and_not_versions(cell):
    table, inputs = versions(50, sites=(0, 1) * 10)
    found = cell(audit([0.2, 0, 0], table, inputs), "total")
    effects = 0.2 * pd.Series(inputs[:, 0]).groupby(table.item).max()
    # The search's share of alpha is kept aside, and the absolute and the signed mean share the rest.
    expected = stats.t.interval(1 - 0.05 * 0.8 / 2, 49, effects.mean(), stats.sem(effects))
    assert (found.low, found.high) == pytest.approx(expected)


@pytest.mark.parametrize("sites", [(0, 1), (0, 0, 1)])
def test_other_differences_between_versions_are_no_leak(cell, sites):
    report = audit([0, 0.5, 0], *versions(sites=sites))
    assert cell(report, "total").low > 0.1
    assert report.verdict == "INCONCLUSIVE"
    if len(sites) == 3:
        assert cell(report, "total", "sham_floor").value == pytest.approx(0.5 / 3, abs=0.03)


def test_effects_of_both_signs_leak_if_they_exceed_the_sham():
    table, inputs = versions(sites=(0, 0, 1))
    inputs[:, 0] *= np.where(table.item % 2, 1, -1)
    assert audit([0.05, 0.01, 0], table, inputs).verdict == "LEAK"


def test_versions_that_do_not_differ_give_no_pass():
    table, inputs = versions()
    report = audit([0, 0, 0.5], table, inputs * [0, 0, 1])
    assert (report.verdict, report.decided_by.rule) == ("INCONCLUSIVE", "the versions differ")


def test_only_versions_that_agree_in_other_attributes_are_compared():
    """The last version of each item changes `food` as well as `site`."""
    table = pd.DataFrame({"item": np.arange(600) // 3, "site": [0, 1, 1] * 200, "food": [0, 0, 1] * 200})
    inputs = table[["site", "food"]].to_numpy(float)
    table["id"] = np.arange(600)
    assert audit([0, 0.5], table, inputs, graph=["site", "food"]).verdict == "PASS"
    assert audit([0, 0.5], table, inputs, graph="site -> food").verdict == "LEAK"
    assert audit([0, 0.5], table, inputs).decided_by.rule == "undeclared columns"


def test_a_named_subgroup_of_items(cell):
    table, inputs = versions()
    inputs[:, 0] = table.site * (1 + (table.item < 50))
    report = audit([0.1, 0, 0], table.assign(young=table.item < 50), inputs, subgroups="young = True")
    assert cell(report, "total", subgroup="young = True").value == pytest.approx(0.2)


def test_what_versions_cannot_test_is_refused():
    table, inputs = versions()
    with pytest.raises(UlibError, match=r"Only 0 items .* in none of copy"):
        audit([0, 0, 1], table.assign(copy=table.site), inputs)
    with pytest.raises(UlibError, match="`paths` plays no part"):
        audit([0, 0, 1], table, inputs, paths=["all"])


def test_cebab_has_its_published_size(real_data):
    table, about = load_tabular("cebab")
    assert (about["rows"], table["review"].nunique()) == (15_090, 2_299)
    assert table.groupby("review")["original"].first().all()

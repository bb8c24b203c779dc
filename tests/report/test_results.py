import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

from ulib import Report, UlibError
from ulib.report import Estimate, Picture, judge, mean_interval, mean_table, wide_table

RELEASED = Path(__file__).parents[1] / "fixtures/results_v1.json"


def test_a_format_1_file_opens_whole_and_saves_unchanged(tmp_path):
    Report.load(RELEASED).save(tmp_path)
    assert json.loads((tmp_path / "results.json").read_text()) == json.loads(RELEASED.read_text())


@pytest.mark.parametrize(
    ("text", "message"), [('{"format": 2}', "Upgrade ulib"), ("[1", "not a results.json")]
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, text, message):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(UlibError, match=message):
        Report.load(tmp_path)


def test_results_are_strict_json(tmp_path):
    table = pd.DataFrame([Estimate(np.inf).row("epsilon"), Estimate(np.float32(0.5), 0, np.inf).row("auc")])
    Report(title="T", table=table, parameters={"rows": np.arange(2), "rate": np.nan}).save(tmp_path)
    saved = json.loads((tmp_path / "results.json").read_text(), parse_constant=pytest.fail)
    assert [(row["value"], row["status"]) for row in saved["table"]] == [(None, "undefined"), (0.5, "ok")]
    assert saved["parameters"] == {"rows": [0, 1], "rate": None}


def test_users_text_stays_text(tmp_path):
    def draw():
        figure = Figure()
        figure.subplots().set_title(r"$\cost in$ $")
        figure.axes[0].set_xlabel(r"$\nocommand$")
        return figure

    tag = "<script>alert(1)</script>"
    report = Report(
        title=tag,
        table=pd.DataFrame([Estimate(1.0).row("auc", method=tag)]),
        reasons=[tag],
        details={"Columns": pd.DataFrame({"=1+1": ["=2+2", tag], "effect": [-1.0, 2.0]})},
        pictures=[Picture(f'"{tag}', draw)],
        parameters={"target": tag},
    )
    assert "<script" not in report.save(tmp_path).read_text()
    rows = list(csv.reader((tmp_path / "columns.csv").read_text("utf-8-sig").splitlines()))
    assert rows[:2] == [["'=1+1", "effect"], ["'=2+2", "-1.0"]]


def test_only_a_pass_passes():
    report = Report.load(RELEASED)
    for report.verdict in ("LEAK", "INCONCLUSIVE"):
        with pytest.raises(AssertionError, match=f"{report.verdict}\n.*above the limit"):
            report.assert_passed()
    report.verdict = "PASS"
    report.assert_passed()


def test_the_interval_of_a_mean_is_students():
    values = [0.3, 0.9, 0.4, 0.7]
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_interval([*values, np.nan])[:3] == pytest.approx((0.575, *expected))
    assert mean_interval([]).status == "undefined"


ABOVE, ACROSS, BELOW, ABSENT = (
    Estimate(2, 1, 3),
    Estimate(0, -1, 1),
    Estimate(-2, -3, -1),
    Estimate(status="diverged"),
)


@pytest.mark.parametrize(
    ("estimates", "for_all", "for_any"),
    [
        ([ABOVE], "reproduced", "reproduced"),
        ([ABOVE, ACROSS], "inconclusive", "reproduced"),
        ([ABOVE, BELOW], "not_reproduced", "reproduced"),
        ([BELOW, ABSENT], "not_reproduced", "inconclusive"),
        ([BELOW], "not_reproduced", "not_reproduced"),
        ([], "inconclusive", "inconclusive"),
    ],
)
def test_a_claim_is_decided_only_by_whole_intervals(estimates, for_all, for_any):
    assert (judge(estimates), judge(estimates, need="any")) == (for_all, for_any)


def test_a_wide_table_shows_intervals_and_why_a_value_is_missing():
    table = wide_table(Report.load(RELEASED).table, "method", formats={"auc": ".0%", "queries": ".0f"})
    expected = {"method": "Finetune", "auc": "75% [70%, 80%]", "tpr@0.1%": "unresolved", "queries": "12"}
    assert table.to_dict("records") == [expected]


def test_mean_table_averages_within_a_unit_before_it_counts_units():
    records = [{"run": run, "arm": "b", "score": score} for run, score in [(0, 0), (0, 2), (1, 3)]]
    table = mean_table([*records, {"run": 0, "arm": "a", "score": 7}], "arm")
    assert table[["arm", "metric", "value"]].to_numpy().tolist() == [["b", "score", 2], ["a", "score", 7]]
    assert table["high"][0] == pytest.approx(2 + 12.706, abs=1e-3)  # Student's t with one degree of freedom

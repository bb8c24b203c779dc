import json
from pathlib import Path

import pandas as pd
import pytest

from ulib.report import Claims, Estimate, Report, claims_table, judge, least
from ulib.report.display import table_html


def test_a_claim_is_judged_listed_and_replaced_when_its_cell_runs_again():
    claims = Claims("toy", "A paper, section")
    gains = {"scrub": Estimate(0.2, 0.1, 0.3), "mine": Estimate(-0.2, -0.3, -0.1)}
    assert claims.add("gain", "3", "All gain.", "Above 0.", gains).status == "not_reproduced"
    claims.add("other", "4", "Unknown.", "None.", {})
    claims.add("gain", "3", "Some gain.", "Above 0.", gains, need="any", spec="+.1f", published="0.3")
    gain, other = claims
    assert (gain.id, gain.source, gain.status) == ("toy_gain", "A paper, section 3", "reproduced")
    assert gain.ours == "SCRUB +0.2 [+0.1, +0.3]; mine −0.2 [−0.3, −0.1]"
    assert (other.ours, other.status) == ("not measured", "inconclusive")


def test_a_claim_may_need_a_value_below_its_limit():
    statuses = [judge(Estimate(0.2, 0.1, 0.3), below=limit) for limit in (0.4, 0.25, 0.05)]
    assert statuses == ["reproduced", "inconclusive", "not_reproduced"]


def test_a_claim_shown_in_a_notebook_stays_text():
    shown = Claims("toy", "").add("x", "", "<script>", "", {"<img>": Estimate(1, 1, 2)})._repr_html_()
    assert "<script>" not in shown and "<img>" not in shown and "Reproduced" in shown


@pytest.mark.parametrize("tie", [Estimate(1, 1, 1), Estimate(*[1 - 1e-16] * 3), Estimate(*[1 + 1e-15] * 3)])
def test_a_tie_decides_nothing(tie):
    assert {judge(tie, above=1), judge(tie, below=1), judge(tie, above=1, need="any")} == {"inconclusive"}


def test_a_missing_witness_refutes_nothing():
    against, witness = Estimate(-2, -3, -1), Estimate(2, 1, 3)
    assert judge([against, against], need="witness") == "inconclusive"
    assert judge([against, witness], need="witness") == "reproduced"
    assert judge(least(against, witness), need="witness") == "inconclusive"
    assert least(witness, Estimate(status="diverged")).status == "diverged"


def test_marks_and_an_untestable_claim_are_shown_and_saved(tmp_path):
    claims, marks = Claims("toy", ""), ["exploratory", "self-test"]
    claims.add("x", "", "X.", "", {"gain": Estimate(-2, -3, -1)}, untestable="it needs 24", marks=marks)
    page = Report(title="Toy", table=pd.DataFrame(), claims=claims).save(tmp_path).read_text("utf-8")
    for shown in (page, claims[0]._repr_html_().lower()):
        assert "not testable at this scale (exploratory, self-test)" in shown and "it needs 24" in shown
    assert Report.load(tmp_path).claims == claims
    with pytest.raises(ValueError, match="marks"):
        claims.add("y", "", "Y.", "", {}, marks="exploratory")


def test_a_claim_links_to_its_figure_and_defends_a_refutation(tmp_path):
    claims = Claims("toy", "")
    for name, value in {"holds": 2, "fails": -2}.items():
        found = {"gain": Estimate(value, value - 1, value + 1)}
        claims.add(name, "", f"It <{name}>.", "", found, figure=f'"{name}', fairness=f"<fair, {name}>")
    table = claims_table(claims)
    for shown in (table_html(table), table_html(table[::-1]), "".join(one._repr_html_() for one in claims)):
        assert all(f'<a href="#&quot;{name}">It &lt;{name}&gt;.</a>' in shown for name in ("holds", "fails"))
        assert "&lt;fair, fails&gt;" in shown and "fair, holds" not in shown
    assert "fairness" not in claims_table(claims[:1])

    page = Report(title="Toy", table=pd.DataFrame(), claims=claims).save(tmp_path).read_text("utf-8")
    assert "fair, fails" in page and "href" not in page  # that page has none of the notebook's figures
    assert Report.load(tmp_path).claims == claims


def test_the_released_format_has_claims_without_marks():
    [claim] = Report.load(Path(__file__).parents[1] / "fixtures" / "results_v1.json").claims
    assert claim.marks == ()


def test_one_claim_has_one_rule_in_both_ruli_chapters():
    root = Path(__file__).parents[2]

    def rule(study, chapter, claim_id):
        notebook = json.loads((root / "notebooks" / f"{study}.ipynb").read_text("utf-8"))
        code = "".join(line for cell in notebook["cells"] for line in cell["source"])
        code += (root / "ulib/studies/ledgers" / f"{study}.py").read_text("utf-8")
        assert all(part in code for part in ('"ruli_efficacy", "retrain_gap"', "least(", 'need="witness"'))
        [claim] = [one for one in Report.load(root / "book/edition" / chapter).claims if one.id == claim_id]
        return claim.rule

    on_images = rule("ruli_games", "ruli_games_tiny_imagenet", "ruli_resilience")
    assert on_images == rule("ruli_text", "ruli_text", "ruli_text_efficacy")

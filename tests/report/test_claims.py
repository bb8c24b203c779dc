from ulib.report import Claims, Estimate, judge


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

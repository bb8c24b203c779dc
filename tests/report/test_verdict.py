import pytest

from ulib.report.verdict import FAILED, MET, UNDECIDED, Rule, fold


@pytest.mark.parametrize(
    ("attack", "control", "verdict", "reasons"),
    [
        (MET, MET, "PASS", ["clean"]),
        (MET, FAILED, "INCONCLUSIVE", ["blind"]),
        (UNDECIDED, MET, "INCONCLUSIVE", ["found"]),
        (UNDECIDED, FAILED, "INCONCLUSIVE", ["found", "blind"]),
        (FAILED, MET, "LEAK", ["found", "advice"]),
        (FAILED, FAILED, "LEAK", ["found", "advice"]),
    ],
)
def test_only_an_accusing_rule_gives_leak_and_any_rule_withholds_pass(attack, control, verdict, reasons):
    rules = [Rule("attack", "", "", attack, "found", accuses=True), Rule("control", "", "", control, "blind")]
    ruling = fold(rules, if_leak=["advice"], if_pass=["clean"])
    assert (ruling.verdict, ruling.reasons) == (verdict, reasons)
    assert list(ruling.rules["outcome"]) == [attack, control]


def test_no_rules_are_no_pass():
    assert fold([]).verdict == "INCONCLUSIVE"

"""Every verdict is a table of rules, folded in one way."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

PASS, LEAK, INCONCLUSIVE = "PASS", "LEAK", "INCONCLUSIVE"
MET, FAILED, UNDECIDED = "met", "failed", "undecided"
RULES = "Rules of the verdict"  # their title among a report's details


class Rule(NamedTuple):
    """One condition of PASS, and the `reason` to give if it is not met.

    Failing a rule that `accuses` is a leak. Failing any other only withholds PASS.
    """

    rule: str
    needs: str
    measured: str
    outcome: str
    reason: str
    accuses: bool = False

    @classmethod
    def check(cls, rule: str, needs: str, measured: str, met: bool, reason: str) -> "Rule":
        return cls(rule, needs, measured, MET if met else FAILED, reason)


class Ruling(NamedTuple):
    verdict: str
    reasons: list[str]
    rules: pd.DataFrame


def fold(rules: Sequence[Rule], *, if_leak: Iterable[str] = (), if_pass: Iterable[str] = ()) -> Ruling:
    """LEAK if an accusing rule failed, PASS if there are rules and all are met, and else INCONCLUSIVE."""
    table = pd.DataFrame(rules, columns=Rule._fields).drop(columns=["reason", "accuses"])
    if leaks := [rule.reason for rule in rules if rule.accuses and rule.outcome == FAILED]:
        return Ruling(LEAK, [*dict.fromkeys(leaks), *if_leak], table)
    if (unmet := [rule.reason for rule in rules if rule.outcome != MET]) or not rules:
        return Ruling(INCONCLUSIVE, [reason for reason in dict.fromkeys(unmet) if reason], table)
    return Ruling(PASS, list(if_pass), table)

"""Rules, and the one way in which they give a verdict."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from ulib.report.intervals import Estimate

PASS, LEAK, INCONCLUSIVE = "PASS", "LEAK", "INCONCLUSIVE"
MET, FAILED, UNDECIDED = "met", "failed", "undecided"
RULES, OTHER_RULES = "Rules of the verdict", "Rules of the other methods"  # titles among a report's details


class Rule(NamedTuple):
    """One condition of PASS.

    Attributes:
        rule: Its name, for programs.
        needs: What PASS needs, such as "an AUC under 0.55".
        measured: What was found, in the same terms.
        outcome: `met`, `failed`, or `undecided` if there is too little evidence to tell.
        reason: A sentence that says what is wrong, for when the rule is not met.
        accuses: Whether failing it is a leak. Failing any other rule only withholds PASS.
        asks: Its question in plain words. The answer is yes if the rule is met.
        remedy: What to do if this rule decides the verdict.
        estimate: The number behind `measured`, if there is just one.
    """

    rule: str
    needs: str
    measured: str
    outcome: str
    reason: str
    accuses: bool = False
    asks: str = ""
    remedy: str = ""
    estimate: Estimate | None = None

    @classmethod
    def check(
        cls,
        rule: str,
        needs: str,
        measured: str,
        met: bool,
        reason: str,
        *,
        accuses: bool = False,
        asks: str = "",
        remedy: str = "",
        estimate: Estimate | None = None,
    ) -> "Rule":
        """A rule that is either met or failed."""
        return cls(rule, needs, measured, MET if met else FAILED, reason, accuses, asks, remedy, estimate)

    @property
    def question(self) -> str:
        """What to call the rule in print."""
        return self.asks or self.rule


def verdict_of(rules: Sequence[Rule]) -> str:
    """LEAK if an accusing rule failed, PASS if there are rules and all are met, and else INCONCLUSIVE."""
    if any(rule.accuses and rule.outcome == FAILED for rule in rules):
        return LEAK
    if rules and all(rule.outcome == MET for rule in rules):
        return PASS
    return INCONCLUSIVE


def obstacles(rules: Sequence[Rule]) -> list[Rule]:
    """The gravest kind of unmet rule: leaks, or else other failures, or else the undecided rules.

    Only their remedies are worth following. More evidence cannot give PASS while a rule has failed.
    """
    failed = [rule for rule in rules if rule.outcome == FAILED]
    leaks = [rule for rule in failed if rule.accuses]
    return leaks or failed or [rule for rule in rules if rule.outcome != MET]


def deciding_rule(rules: Sequence[Rule]) -> Rule | None:
    """The first of the `obstacles`. For PASS it is the main test: the first rule that could have accused."""
    candidates = obstacles(rules) or [rule for rule in rules if rule.accuses] or rules
    return candidates[0] if candidates else None


def reasons_of(rules: Sequence[Rule]) -> list[str]:
    """The reasons of the unmet rules, the gravest first. Beside a leak, undecided rules are left out."""
    ignored = (MET, UNDECIDED) if verdict_of(rules) == LEAK else (MET,)
    unmet = [*obstacles(rules), *(rule for rule in rules if rule.outcome not in ignored)]
    return distinct(rule.reason for rule in unmet)


def rules_table(rules: Sequence[Rule]) -> pd.DataFrame:
    return pd.DataFrame(rules, columns=Rule._fields)[["rule", "asks", "needs", "measured", "outcome"]]


def distinct(sentences: Iterable[str]) -> list[str]:
    """The sentences without repeats and without empty ones."""
    return [sentence for sentence in dict.fromkeys(sentences) if sentence]

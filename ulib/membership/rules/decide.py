"""From evidence of either design to PASS, LEAK or INCONCLUSIVE."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import pandas as pd

from ulib.errors import UlibError
from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.games import Attack
from ulib.membership.evidence import FEW_TRAININGS, MANY_SHADOWS, Evidence
from ulib.membership.rules.few_trainings import FewTrainingsFindings
from ulib.membership.rules.findings import Findings
from ulib.membership.rules.limits import Limits
from ulib.membership.rules.many_shadows import ManyShadowsFindings
from ulib.report.verdict import Rule, reasons_of, rules_table

# The keywords that only one of the designs uses.
_OWN_KEYWORDS = {
    FEW_TRAININGS: ("trainings", "canaries", "stop_early"),
    MANY_SHADOWS: ("shadows", "max_tpr", "min_models"),
}


class Verdict(NamedTuple):
    """A membership verdict and its grounds.

    Attributes:
        verdict: `PASS`, `LEAK` or `INCONCLUSIVE`.
        reasons: A sentence for each rule that stands in the way of PASS.
        rules: One row a rule: its name `rule`, what it `asks` and `needs`, what was `measured`, and the
            `outcome`, which is `met`, `failed` or `undecided`.
        games: The decisions that were judged, by attack.
    """

    verdict: str
    reasons: list[str]
    rules: pd.DataFrame
    games: dict[str, Decisions]


def decide(
    evidence: Evidence,
    *,
    limits: Limits | None = None,
    games: Mapping[str, Decisions] | None = None,
    rules: Sequence[Rule] = (),
) -> Verdict:
    """The verdict of `ulib.attack`, playing only the attacks that it rests on.

    Args:
        evidence: What to judge. Its `design` selects the rules.
        limits: By default `Limits()`.
        games: Results of `play` on this evidence, by attack, which then are not played again.
        rules: Further conditions, from outside the evidence.
    """
    found = judge(replace(evidence, checks=(*evidence.checks, *rules)), limits or Limits(), played=games)
    return Verdict(found.verdict, reasons_of(found.rules), rules_table(found.rules), found.games)


def refuse_unused(design: str, **keywords: Any) -> None:
    """Refuse any keyword that was given, and that only the other design uses."""
    other = MANY_SHADOWS if design == FEW_TRAININGS else FEW_TRAININGS
    if unused := [name for name in _OWN_KEYWORDS[other] if keywords.get(name) is not None]:
        audits = {FEW_TRAININGS: "the audit of few trainings", MANY_SHADOWS: "the full audit"}
        raise UlibError(
            f"{' and '.join(unused)} would play no part in {audits[design]}. Leave that out, or use "
            f"{audits[other]}, which `{_OWN_KEYWORDS[other][0]}` selects in ulib.audit."
        )


def limits_in_use(design: str, limits: Limits) -> dict[str, float]:
    unused = _OWN_KEYWORDS[MANY_SHADOWS] if design == FEW_TRAININGS else ()
    return {name: value for name, value in asdict(limits).items() if name not in unused}


def judge(
    evidence: Evidence,
    limits: Limits,
    attacks: Sequence[Attack] = (),
    *,
    tuning_trainings: int = 0,
    played: Mapping[str, Decisions] | None = None,
) -> Findings:
    if evidence.design == FEW_TRAININGS:
        return FewTrainingsFindings(evidence, limits, attacks, tuning_trainings)
    return ManyShadowsFindings(evidence, limits, attacks, played=played or {})

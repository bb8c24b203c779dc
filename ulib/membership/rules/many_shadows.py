"""From attacks to PASS, LEAK or INCONCLUSIVE."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import pandas as pd

from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.games import play
from ulib.membership.attacks.holdout import MissingInput
from ulib.membership.attacks.subgroups import Pocket, pockets
from ulib.membership.evidence import Evidence
from ulib.membership.rules.few_trainings import Findings
from ulib.membership.rules.limits import (
    CONTROL,
    FPR,
    Limits,
    accuracy_rule,
    game_rule,
    headline,
    more_shadows,
)
from ulib.report.verdict import FAILED, MET, UNDECIDED, Rule, fold

_POCKET_ALPHA = 0.01  # for each kind of pocket


class Verdict(NamedTuple):
    """A membership verdict and its grounds.

    Attributes:
        verdict: `PASS`, `LEAK` or `INCONCLUSIVE`.
        reasons: Sentences that say why, and what to try next.
        rules: One row a rule: `rule` (an attack's name, `one_example`, `original_control`, `models` or
            `accuracy`), `needs`, `measured` and `outcome` (`met`, `failed` or `undecided`).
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

    - **LEAK:** an interval of `ruli_privacy` or `other_classes` lies wholly outside the limits, or a rank
      test finds a leak in one example, model or class.
    - **PASS:** `ruli_privacy` and `retrain_gap` lie inside them, there are enough models, the privacy game
      does leak before unlearning (`original_control`), `lira_transfer` finds nothing above chance, and the
      test accuracy is close to Retrain's. Without `retrained` signals `ruli_efficacy` stands in.
    - **INCONCLUSIVE** otherwise.

    Evidence with `reference` signals is judged by the rules of the audit of few trainings.

    Args:
        evidence: What to judge.
        limits: By default `Limits()`.
        games: Results of `play` on this evidence, by attack, which then are not played again.
        rules: Further conditions, from outside the evidence.
    """
    limits, known = limits or Limits(), games or {}
    if evidence.reference is not None:
        few = Findings(evidence, limits, further=rules)
        return Verdict(*fold(few.rules), {name: pool.decisions for name, pool in few.pools.items()})
    efficacy = "ruli_efficacy" if evidence.retrained is None else "retrain_gap"
    try:
        played = {
            name: known.get(name) or play(evidence, name)
            for name in ("ruli_privacy", efficacy, "lira_transfer")
        }
        before = Evidence(
            evidence.original,
            evidence.original,
            evidence.role,
            example_id=evidence.example_id,
            group=evidence.group,
            person=evidence.person,
        )
        played[CONTROL] = known.get(CONTROL) or play(before, "ruli_privacy")
    except MissingInput as error:
        reason = f"{error} PASS needs at least {limits.min_models} models, and there are {evidence.models}."
        reason = reason if evidence.models < limits.min_models else str(error)
        return Verdict(*fold([Rule("ruli_privacy", str(limits), "not run", UNDECIDED, reason), *rules]), {})
    main = [game_rule(name, played[name], limits) for name in ("ruli_privacy", efficacy)]
    models, fewest = played["ruli_privacy"].models, limits.min_models
    too_few = (
        f"PASS needs at least {fewest} models, and {models} were audited. Add {fewest - models} more shadows."
    )
    found = pockets(evidence)
    with suppress(MissingInput):
        played["other_classes"] = known.get("other_classes") or play(evidence, "other_classes")
    conditions = [
        *(_other_classes_rule(game, limits) for name, game in played.items() if name == "other_classes"),
        *(_pocket_rule(pocket, limits) for pocket in found),
        _control_rule(played[CONTROL], limits),
        _transfer_rule(played["lira_transfer"]),
        Rule.check("models", f"at least {fewest}", str(models), models >= fewest, too_few),
    ]
    if_leak = [
        "Unlearn harder if forgotten examples keep their confidence, more gently if they lose too much."
    ]
    if evidence.accuracy is not None and evidence.retrained_accuracy is not None:
        conditions.append(accuracy_rule(evidence.accuracy.mean(), evidence.retrained_accuracy.mean(), limits))
        if_leak += [conditions[-1].reason] * (conditions[-1].outcome == FAILED)
    if_pass = [
        *(f"{rule.rule} stays inside the limits: {rule.measured}." for rule in main),
        f"Before unlearning, the privacy game does find a leak: {headline(played[CONTROL])}.",
        "PASS means that these attacks found nothing at this power. It is not a guarantee.",
    ]
    if any(pocket.least > _POCKET_ALPHA for pocket in found if pocket.kind == "example"):
        if_pass.append(
            "These are too few models to see a leak in a few examples alone, which takes about 36."
        )
    if left_out := played["ruli_privacy"].left_out:
        if_pass.append(f"It says nothing of the {left_out:,} examples that had too few observations.")
    return Verdict(*fold([*main, *conditions, *rules], if_leak=if_leak, if_pass=if_pass), played)


def _other_classes_rule(decisions: Decisions, limits: Limits) -> Rule:
    rule = game_rule("other_classes", decisions, limits)
    return rule._replace(needs="no leak", outcome=FAILED if rule.outcome == FAILED else MET)


def _pocket_rule(pocket: Pocket, limits: Limits) -> Rule:
    leaks = pocket.p < _POCKET_ALPHA and abs(pocket.auc - 0.5) > limits.auc_margin
    measured = f"AUC {pocket.auc:.3f}, p = {pocket.p:.2g} after correction"
    # Names of examples stay out of the reasons, which are filed in results.json.
    which = (
        "one example, listed with those most at risk,"
        if pocket.kind == "example"
        else f"{pocket.kind} {pocket.name}"
    )
    reason = f"In {which} what was forgotten can be told from what was never seen: {measured}."
    return Rule(f"one_{pocket.kind}", "no leak", measured, FAILED if leaks else MET, reason, accuses=True)


def _control_rule(decisions: Decisions, limits: Limits) -> Rule:
    measured, place = headline(decisions), limits.place(decisions)
    reason = (
        f"The attack shows no clear leak even in the original models ({measured}), so doing nothing "
        "could pass. Audit examples that the models memorize, or train for longer."
    )
    if place == UNDECIDED:
        reason += f" {more_shadows(decisions, limits, control=True)}"
    outcome = {"outside": MET, "inside": FAILED}.get(place, place)
    return Rule(CONTROL, "a leak before unlearning", measured, outcome, reason)


def _transfer_rule(decisions: Decisions) -> Rule:
    found, measured = decisions.auc().low > 0.5 or decisions.tpr(FPR).low > FPR, headline(decisions)
    reason = (
        f"lira_transfer is above chance ({measured}): some forgotten examples still look as they did when "
        "trained on. Check that the method handles every request; more shadows rarely clear this."
    )
    return Rule.check("lira_transfer", "nothing above chance", measured, not found, reason)

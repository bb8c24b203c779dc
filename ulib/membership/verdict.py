"""From attacks to PASS, LEAK or INCONCLUSIVE."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import pandas as pd

from ulib.errors import UlibError
from ulib.membership.attacks.games import play
from ulib.membership.attacks.holdout import MissingInput
from ulib.membership.attacks.pockets import Pocket, pockets
from ulib.membership.decisions import Decisions
from ulib.membership.evidence import Evidence
from ulib.report import Estimate
from ulib.report.verdict import FAILED, MET, UNDECIDED, Rule, fold

CONTROL = "original_control"
_FPR = 0.01
_NEGATIVES_TO_PASS = 1000  # about what keeps the interval of a null TPR under 3%
_SPARE = 1.5  # a rerun's estimate will differ from this one
_AGAINST_A_RECIPE = ("retrain_gap", "ruli_efficacy")  # differing from one recipe is not remembering
_POCKET_ALPHA = 0.01  # for each kind of pocket
_MEANING = {
    "other_classes": "The other classes' probabilities tell forgotten examples from ones never seen",
    "ruli_privacy": "The unlearned model's output tells forgotten examples from ones it never saw",
    "retrain_gap": "On forgotten examples, the unlearned model can be told from a retrained one",
    "ruli_efficacy": "On forgotten examples, the unlearned model can be told from one that never saw them",
}


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a membership verdict tolerates.

    Attributes:
        auc_margin: The AUC must lie within 0.5 ± this.
        max_tpr: The TPR at 1% FPR must lie under this.
        min_models: PASS needs this many audited models.
        accuracy_margin: PASS needs a test accuracy within this of Retrain's, where both are known.
    """

    auc_margin: float = 0.05
    max_tpr: float = 0.03
    min_models: int = 24
    accuracy_margin: float = 0.05

    def __post_init__(self) -> None:
        ranges = {
            "auc_margin": (0, 0.5),
            "max_tpr": (_FPR, 1),
            "min_models": (0, math.inf),
            "accuracy_margin": (0, 1),
        }
        for name, (low, high) in ranges.items():
            value = getattr(self, name)
            if not (isinstance(value, Real) and low < float(value) <= high):
                raise UlibError(f"{name} must be above {low} and at most {high}, not {value!r}.")

    def place(self, decisions: Decisions) -> str:
        """`outside` if the interval of AUC or TPR lies wholly beyond the limits, `inside` if both lie
        within them, and otherwise `undecided`."""
        bands = self._bands(decisions)
        if any(estimate.low > high or estimate.high < low for estimate, low, high in bands):
            return "outside"
        inside = all(low <= estimate.low and estimate.high <= high for estimate, low, high in bands)
        return "inside" if inside else UNDECIDED

    def __str__(self) -> str:
        return f"AUC within 0.5 ± {self.auc_margin:g}, TPR at 1% FPR under {100 * self.max_tpr:g}%"

    def _bands(self, decisions: Decisions) -> list[tuple[Estimate, float, float]]:
        return [
            (decisions.auc(), 0.5 - self.auc_margin, 0.5 + self.auc_margin),
            (decisions.tpr(_FPR), -math.inf, self.max_tpr),
        ]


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

    Args:
        evidence: What to judge.
        limits: By default `Limits()`.
        games: Results of `play` on this evidence, by attack, which then are not played again.
        rules: Further conditions, from outside the evidence.
    """
    limits, known = limits or Limits(), games or {}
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


def headline(decisions: Decisions) -> str:
    return f"AUC {decisions.auc():.3f}, TPR at 1% FPR {decisions.tpr(_FPR):.1%}"


def game_rule(name: str, decisions: Decisions, limits: Limits) -> Rule:
    measured, place = headline(decisions), limits.place(decisions)
    reason = (
        f"{_MEANING.get(name, 'Your attack finds a leak')}: {name} has {measured}, outside the limits "
        f"({limits})."
    )
    if place == UNDECIDED:
        reason = f"{name} has {measured}: neither inside nor outside the limits ({limits}). "
        reason += _more(decisions, limits)
    elif name == "ruli_efficacy":
        reason += " This game can accuse exact retraining too. Add `retrained` signals to settle it."
    elif name == "retrain_gap":
        reason += (
            " Exact unlearning by another recipe does this too. An audit with trainings=8 tells the two "
            "apart."
        )
    outcome = {"inside": MET, "outside": FAILED}.get(place, place)
    return Rule(name, str(limits), measured, outcome, reason, accuses=name not in _AGAINST_A_RECIPE)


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
        reason += f" {_more(decisions, limits, control=True)}"
    outcome = {"outside": MET, "inside": FAILED}.get(place, place)
    return Rule(CONTROL, "a leak before unlearning", measured, outcome, reason)


def _transfer_rule(decisions: Decisions) -> Rule:
    found, measured = decisions.auc().low > 0.5 or decisions.tpr(_FPR).low > _FPR, headline(decisions)
    reason = (
        f"lira_transfer is above chance ({measured}): some forgotten examples still look as they did when "
        "trained on. Check that the method handles every request; more shadows rarely clear this."
    )
    return Rule.check("lira_transfer", "nothing above chance", measured, not found, reason)


def accuracy_rule(
    ours: float,
    retrained: float,
    limits: Limits,
    fix: str = "The method damages the model: tune it to do less.",
    whose: str = "Retrain's",
) -> Rule:
    needs, measured = f"within {limits.accuracy_margin:g} of {whose}", f"{ours:.3f} against {retrained:.3f}"
    reason = f"Test accuracy must be {needs}, and is {measured}. {fix}"
    return Rule.check("accuracy", needs, measured, abs(ours - retrained) <= limits.accuracy_margin, reason)


def _more(decisions: Decisions, limits: Limits, *, control: bool = False) -> str:
    """How many shadows would shrink the intervals, as 1 / √models, to one side of the limits."""
    bands = list(zip(limits._bands(decisions), (0.5, _FPR), strict=True))
    null = not control and not any(found.low > chance or found.high < chance for (found, *_), chance in bands)
    to_enter, to_leave = [], []
    for (found, low, high), chance in bands:
        value, below, above = (
            chance if null else found.value,
            found.value - found.low,
            found.high - found.value,
        )
        if found.status != "ok":
            to_enter.append(_NEGATIVES_TO_PASS / max(decisions.negatives, 1))
        elif low < value < high:
            to_enter.append(max(below / (value - low), above / (high - value)) ** 2)
        else:
            reach, room = (below, value - high) if value >= high else (above, low - value)
            to_leave.append((reach / max(room, 1e-9)) ** 2)
    growth = max(1.0, min(to_leave) if to_leave else max(to_enter))
    if growth > 100:
        return "Settling it would take over 100 times as many shadows, so audit more examples instead."
    more = 3 * math.ceil(decisions.models * (_SPARE * growth - 1) / 3)
    premise = "If nothing leaks" if null else "If the estimate holds"
    return f"{premise}, about {more} more shadows would settle it. More examples help too."

"""The limits of a membership verdict, and the rules that every kind of audit shares."""

import math
from dataclasses import dataclass
from numbers import Real

from ulib.errors import UlibError
from ulib.membership.attacks.decisions import Decisions
from ulib.report import Estimate
from ulib.report.verdict import FAILED, MET, UNDECIDED, Rule

CONTROL = "original_control"
FPR = 0.01
_NEGATIVES_TO_PASS = 1000  # about what keeps the interval of a null TPR under 3%
_SPARE = 1.5  # a rerun's estimate will differ from this one
_AGAINST_A_RECIPE = ("retrain_gap", "ruli_efficacy")  # differing from one recipe is not remembering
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
            "max_tpr": (FPR, 1),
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
            (decisions.tpr(FPR), -math.inf, self.max_tpr),
        ]


def headline(decisions: Decisions) -> str:
    return f"AUC {decisions.auc():.3f}, TPR at 1% FPR {decisions.tpr(FPR):.1%}"


def game_rule(name: str, decisions: Decisions, limits: Limits) -> Rule:
    measured, place = headline(decisions), limits.place(decisions)
    reason = (
        f"{_MEANING.get(name, 'Your attack finds a leak')}: {name} has {measured}, outside the limits "
        f"({limits})."
    )
    if place == UNDECIDED:
        reason = f"{name} has {measured}: neither inside nor outside the limits ({limits}). "
        reason += more_shadows(decisions, limits)
    elif name == "ruli_efficacy":
        reason += " This game can accuse exact retraining too. Add `retrained` signals to settle it."
    elif name == "retrain_gap":
        reason += (
            " Exact unlearning by another recipe does this too. An audit with trainings=8 tells the two "
            "apart."
        )
    outcome = {"inside": MET, "outside": FAILED}.get(place, place)
    return Rule(name, str(limits), measured, outcome, reason, accuses=name not in _AGAINST_A_RECIPE)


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


def more_shadows(decisions: Decisions, limits: Limits, *, control: bool = False) -> str:
    """How many shadows would shrink the intervals, as 1 / √models, to one side of the limits."""
    bands = list(zip(limits._bands(decisions), (0.5, FPR), strict=True))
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

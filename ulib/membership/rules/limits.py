"""What a membership verdict tolerates."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Self

from ulib.errors import UlibError
from ulib.membership.attacks.decisions import Decisions
from ulib.report import Estimate
from ulib.report.verdict import UNDECIDED

CONTROL = "original_control"
FPR = 0.01


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a membership verdict tolerates.

    Attributes:
        auc_margin: The AUC must lie within 0.5 ± this.
        max_tpr: The TPR at 1% FPR must lie under this.
        min_models: PASS needs this many audited models.
        accuracy_margin: PASS needs a test accuracy at most this far under that of the models before
            unlearning or of retrained ones, whichever is lower.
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

    @classmethod
    def given(cls, **limits: float | None) -> Self:
        """The limits, with the default for each that is None."""
        return cls(**{name: value for name, value in limits.items() if value is not None})  # type: ignore[arg-type]

    def place(self, decisions: Decisions) -> str:
        """`outside` if the interval of AUC or TPR lies wholly beyond the limits, `inside` if both lie
        within them, and otherwise `undecided`."""
        bands = self.bands(decisions)
        if any(estimate.low > high or estimate.high < low for estimate, low, high in bands):
            return "outside"
        inside = all(low <= estimate.low and estimate.high <= high for estimate, low, high in bands)
        return "inside" if inside else UNDECIDED

    def __str__(self) -> str:
        return f"AUC within 0.5 ± {self.auc_margin:g}, TPR at 1% FPR under {100 * self.max_tpr:g}%"

    def bands(self, decisions: Decisions) -> list[tuple[Estimate, float, float]]:
        """The attack's AUC and its TPR, each with the least and the most that it may be."""
        return [
            (decisions.auc(), 0.5 - self.auc_margin, 0.5 + self.auc_margin),
            (decisions.tpr(FPR), -math.inf, self.max_tpr),
        ]


def headline(decisions: Decisions) -> str:
    return f"AUC {decisions.auc():.3f}, TPR at 1% FPR {decisions.tpr(FPR):.1%}"

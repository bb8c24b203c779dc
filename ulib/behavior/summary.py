"""The tables of a coverage report."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import binomtest
from torch import Tensor

from ulib.behavior.geometry import sample_rows
from ulib.behavior.space import SLACK, Space
from ulib.behavior.subspaces import NOISE
from ulib.report import Estimate

SHARES = (0.002, 0.005, 0.01, 0.02, 0.05)
_REGIONS_LISTED = 20


def proportion(hits: np.ndarray) -> Estimate:
    """The share of true values, with Wilson's interval."""
    interval = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return Estimate(float(hits.mean()), interval.low, interval.high)


def radius_curve(space: Space, tests: Tensor, shares: Sequence[float], seed: int) -> pd.DataFrame:
    """Point coverage at each radius, beside what as many random reference points cover of the others."""
    distances, size = space.distances(tests), len(space.points)
    drawn = sample_rows(size, len(tests), seed)
    by_chance = np.delete(space.distances(space.points[drawn]), drawn) if len(tests) <= size / 2 else None
    rows = [
        (
            share,
            radius,
            *proportion(distances <= radius + SLACK)[:3],
            np.nan if by_chance is None else np.mean(by_chance <= radius + SLACK),
        )
        for share, radius in zip(shares, space.radii(shares), strict=True)
    ]
    return pd.DataFrame(rows, columns=["share", "radius", "point coverage", "low", "high", "random suite"])


@dataclass
class Summary:
    """Describes groups of reference inputs. `wrong` says which the model gets wrong, if labels are known."""

    space: Space
    inputs: Tensor
    logits: np.ndarray
    wrong: np.ndarray | None

    def subspaces(self, tests: Tensor, earlier: Space | None) -> pd.DataFrame:
        homes, covered = self.space.assign(tests), self.space.covered(tests)
        rows = []
        for number in [*range(len(self.space.sizes)), NOISE]:
            members = np.flatnonzero(self.space.subspace == number)
            if len(members):
                row = {
                    "subspace": _name(number),
                    "inputs": len(members),
                    "tests": int(np.sum(homes == number)),
                    "covered": round(float(covered[members].mean()), 3),
                }
                if earlier is not None:
                    row["mostly was"] = _name(_commonest(earlier.subspace[members]))
                rows.append(row | self._describe(members))
        return pd.DataFrame(rows)

    def gaps(self, gaps: np.ndarray) -> pd.DataFrame:
        """The largest connected regions of gaps, cut at the borders of subspaces."""
        homes = self.space.subspace
        pieces = [
            region[homes[region] == home]
            for region in self.space.regions(gaps)
            for home in np.unique(homes[region])
        ]
        return pd.DataFrame(
            {"subspace": _name(homes[members[0]]), "inputs": len(members)} | self._describe(members)
            for members in sorted(pieces, key=len, reverse=True)[:_REGIONS_LISTED]
        )

    def _describe(self, members: np.ndarray) -> dict[str, object]:
        classes = self.logits[members].argmax(1)
        usual, confidence = _commonest(classes), softmax(self.logits[members], axis=1).max(1).mean()
        looks = f"{np.mean(classes == usual):.0%} predicted as {usual}, confidence {confidence:.2f}"
        if self.inputs.ndim == 2 and self.inputs.is_floating_point():
            everyone = self.inputs[sample_rows(len(self.inputs), 2000, 0)].double()
            shift = (self.inputs[members].double().mean(0) - everyone.mean(0)) / (everyone.std(0) + 1e-12)
            for column in shift.abs().argsort(descending=True)[:2].tolist():
                looks += f", feature {column} {shift[column]:+.1f} sd"
        row: dict[str, object] = {"looks like": looks, "medoid": int(self.space.typical(members)[0])}
        if self.wrong is not None:
            error = proportion(self.wrong[members])
            row |= {"error rate": round(error.value, 3), "95% interval": f"{error.low:.3f}–{error.high:.3f}"}
        return row


def _name(subspace: int) -> str:
    return "none" if subspace == NOISE else f"S{subspace}"


def _commonest(values: np.ndarray) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])

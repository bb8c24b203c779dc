"""The numbers, tables and sentences of a coverage report."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax
from scipy.stats import binomtest, mode
from torch import Tensor

from ulib.behavior.geometry import sample_rows
from ulib.behavior.report_figures import curve_picture, gallery, map_picture
from ulib.behavior.space import NOISE, SLACK, Space
from ulib.report import Estimate, Report

_SHARES = (0.002, 0.005, 0.01, 0.02, 0.05)
_REGIONS_LISTED = 20
_SUBSPACES_NAMED = 12
_NO_DISTANCE = 1e-3


@dataclass
class Survey:
    """A suite in its space, and in the space `before` a change. `wrong` marks known errors on `inputs`."""

    space: Space
    suite: Tensor
    before: tuple[Space, Tensor] | None
    inputs: Tensor
    logits: np.ndarray
    wrong: np.ndarray | None
    seed: int

    @cached_property
    def covered(self) -> np.ndarray:
        return self.space.covered(self.suite)

    @cached_property
    def gaps(self) -> np.ndarray:
        return ~self.covered & self.before[0].covered(self.before[1]) if self.before else ~self.covered

    def report(
        self, weights: Any, show_examples: bool, fell_back: bool, parameters: dict[str, Any], **record: Any
    ) -> Report:
        space = self.space
        curve = self._curve(sorted({*_SHARES, parameters["share"]}))
        estimates = {
            name: Estimate(value) for name, value in space.score(self.suite, weights=weights).items()
        }
        estimates["point_coverage"] = _proportion(self.covered)
        estimates["subspaces"] = Estimate(len(space.sizes))
        estimates["noise_share"] = _proportion(space.subspace == NOISE)
        if self.before:
            estimates["gap_share"] = _proportion(self.gaps)
            estimates["never_covered"] = _proportion(~self.covered & ~self.gaps)
        if self.wrong is not None:
            estimates["error_rate"] = _proportion(self.wrong)
        for point in curve.itertuples():
            estimates[f"point_coverage@{100 * point.share:g}%"] = Estimate(point.value, point.low, point.high)
        details = {"Subspaces": self._subspaces(), "Gaps": self._gap_regions()}
        meaning = "a test reached before the change, and none now" if self.before else "no test reaches"
        return Report(
            title="Behavior-space coverage",
            table=pd.DataFrame([estimate.row(name) for name, estimate in estimates.items()]),
            summary=self._summary(),
            reasons=self._findings(),
            next_steps=self._next_steps(),
            notes=self._limits(fell_back, parameters["checkpoints"]),
            procedure=(
                f"We placed {len(space.points):,} reference inputs and {len(self.suite):,} tests in the "
                "model's behavior space, where inputs are close if their learning signals are, and measured "
                f"the share of its {len(space.sizes)} subspaces that hold a test, and the share of the "
                f"reference within a distance of {space.radius:.3g} of one."
            ),
            details={title: table for title, table in details.items() if len(table)},
            pictures=[
                map_picture(space, self.suite, self.gaps, meaning, self.seed),
                curve_picture(curve),
                *gallery(space, self.inputs, show_examples),
            ],
            parameters=parameters,
            **record,
        )

    def _curve(self, shares: list[float]) -> pd.DataFrame:
        """Point coverage at each radius, beside what as many random reference points cover of the others."""
        space = self.space
        radii = np.array(space.radii(shares))[:, None] + SLACK
        curve = pd.DataFrame(map(_proportion, space.distances(self.suite) <= radii)).assign(share=shares)
        if len(self.suite) <= len(space.points) / 2:
            drawn = sample_rows(len(space.points), len(self.suite), self.seed)
            curve["by chance"] = (np.delete(space.distances(space.points[drawn]), drawn) <= radii).mean(1)
        return curve

    def _subspaces(self) -> pd.DataFrame:
        homes = self.space.assign(self.suite)
        rows = []
        for number in sorted(set(self.space.subspace), key=lambda number: (number == NOISE, number)):
            members = np.flatnonzero(self.space.subspace == number)
            row = {"tests": int(np.sum(homes == number)), "covered": self.covered[members].mean().round(3)}
            if self.before:
                row["mostly was"] = _name(mode(self.before[0].subspace[members]).mode)
            rows.append(self._describe(members, row))
        return pd.DataFrame(rows)

    def _gap_regions(self) -> pd.DataFrame:
        """The largest connected regions of gaps, cut at the borders of subspaces."""
        homes = self.space.subspace
        regions = self.space.regions(self.gaps)
        pieces = [region[homes[region] == home] for region in regions for home in np.unique(homes[region])]
        largest = sorted(pieces, key=len, reverse=True)[:_REGIONS_LISTED]
        return pd.DataFrame(self._describe(members, {}) for members in largest)

    def _describe(self, members: np.ndarray, more: dict[str, Any]) -> dict[str, Any]:
        """A row about some reference inputs of one subspace."""
        usual, count = mode(self.logits[members].argmax(1))
        confidence = softmax(self.logits[members], axis=1).max(1).mean()
        looks = f"{count / len(members):.0%} predicted as {usual}, confidence {confidence:.2f}"
        if self.inputs.ndim == 2 and self.inputs.is_floating_point():
            everyone = self.inputs[sample_rows(len(self.inputs), 2000, 0)].double()
            shift = (self.inputs[members].double().mean(0) - everyone.mean(0)) / (everyone.std(0) + 1e-12)
            for column in shift.abs().argsort(descending=True)[:2].tolist():
                looks += f", feature {column} {shift[column]:+.1f} sd"
        row = {"subspace": _name(self.space.subspace[members[0]]), "inputs": len(members), **more}
        row |= {"looks like": looks, "medoid": int(self.space.typical(members)[0])}
        if self.wrong is not None:
            error = _proportion(self.wrong[members])
            row |= {"error rate": round(error.value, 3), "95% interval": f"{error.low:.3f}–{error.high:.3f}"}
        return row

    def _summary(self) -> str:
        return (
            f"We placed {len(self.space.points):,} reference inputs, which stand for the model's real use, "
            f"in its behavior space. {self.covered.mean():.0%} of them lie near at least one test. "
            "Coverage says where the tests are. It does not say that the model is right there."
        )

    def _findings(self) -> list[str]:
        findings = [
            f"The {len(self.suite):,} tests reach {_proportion(self.covered):.1%} of the reference inputs."
        ]
        if self.space.radius < _NO_DISTANCE:
            findings.append(
                "That means little: most inputs give identical signals. Copies, or an untrained model?"
            )
        counts = self.space.tally(self.space.assign(self.suite))
        if len(counts):
            tested = f"Subspaces with a test: {np.sum(counts > 0)} of {len(counts)}."
            untested = [_name(number) for number in np.flatnonzero(counts == 0)]
            if len(untested) > _SUBSPACES_NAMED:
                untested[_SUBSPACES_NAMED:] = ["..."]
            findings.append(f"{tested} Untested: {', '.join(untested)}." if untested else tested)
        if self.before:
            findings.append(f"{_proportion(self.gaps):.1%} of the reference lost its cover in the change.")
        return findings

    def _next_steps(self) -> list[str]:
        if not self.gaps.any():
            return []
        return [
            'Add tests where there are gaps. `report.details["Gaps"]` lists the largest ones, each with its '
            "medoid: the row of the reference inputs that is most typical of it."
        ]

    def _limits(self, fell_back: bool, checkpoints: int) -> list[str]:
        limits = [
            "Compare the coverage only of suites of one size, on the same reference inputs and seed.",
            "Intervals reflect the sample of reference inputs, given this space.",
        ]
        if not checkpoints:
            limits.append("Without checkpoints, only the final model is read, and not how its loss fell.")
        if not self.inputs.is_floating_point():
            limits.append("The inputs are integers, so there is no Jacobian.")
        if len(np.unique(self.logits.argmax(1))) == 1:
            limits.append("The model predicts one class for every input. Does it return logits?")
        if fell_back:
            limits.append("HDBSCAN left most inputs as noise, so K-means made the subspaces.")
        if not len(self.space.sizes):
            limits.append("HDBSCAN found no subspace. Try `clustering='kmeans'`.")
        if blank := int((self.space.points.norm(dim=1) < _NO_DISTANCE).sum()):
            limits.append(f"{blank} reference inputs give no signal, and count as one point.")
        return limits


def _proportion(hits: np.ndarray) -> Estimate:
    """The share of true values, with Wilson's interval."""
    return Estimate(float(hits.mean()), *binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson"))


def _name(subspace: int) -> str:
    return "none" if subspace == NOISE else f"S{subspace}"

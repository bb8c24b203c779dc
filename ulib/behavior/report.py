"""The numbers, tables, sentences and figures of a coverage report."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from scipy.special import softmax
from scipy.stats import binomtest, mode
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from torch import Tensor

from ulib.behavior.geometry import sample_rows
from ulib.behavior.space import NOISE, SLACK, Space
from ulib.report import Estimate, Picture, Report
from ulib.report.display import GREY, INK, PALETTE

_SHARES = (0.002, 0.005, 0.01, 0.02, 0.05)
_REGIONS_LISTED = 20
_POINTS_DRAWN, _TESTS_DRAWN, _SUBSPACES_DRAWN, _EXAMPLES = 1000, 300, 16, 4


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
        space, curve = self.space, self._curve(sorted({*_SHARES, parameters["share"]}))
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
            reasons=self._findings(),
            notes=self._limits(fell_back, parameters["checkpoints"]),
            procedure=(
                f"We placed {len(space.points):,} reference inputs and {len(self.suite):,} tests in the "
                "model's behavior space, where inputs are close if their learning signals are, and measured "
                f"the share of its {len(space.sizes)} subspaces that hold a test, and the share of the "
                f"reference within a distance of {space.radius:.3g} of one."
            ),
            details={title: table for title, table in details.items() if len(table)},
            pictures=[
                _map_picture(space, self.suite, self.gaps, meaning, self.seed),
                _curve_picture(curve),
                *_gallery(space, self.inputs, show_examples),
            ],
            parameters=parameters,
            **record,
        )

    def _curve(self, shares: list[float]) -> pd.DataFrame:
        """Point coverage at each radius, beside what as many random reference points cover of the others."""
        space, radii = self.space, np.array(self.space.radii(shares))[:, None] + SLACK
        curve = pd.DataFrame(map(_proportion, space.distances(self.suite) <= radii)).assign(share=shares)
        if len(self.suite) <= len(space.points) / 2:
            drawn = sample_rows(len(space.points), len(self.suite), self.seed)
            curve["by chance"] = (np.delete(space.distances(space.points[drawn]), drawn) <= radii).mean(1)
        return curve

    def _subspaces(self) -> pd.DataFrame:
        homes, rows = self.space.assign(self.suite), []
        for number in sorted(set(self.space.subspace), key=lambda number: (number == NOISE, number)):
            members = np.flatnonzero(self.space.subspace == number)
            row = {"tests": int(np.sum(homes == number)), "covered": self.covered[members].mean().round(3)}
            if self.before:
                row["mostly was"] = _name(mode(self.before[0].subspace[members]).mode)
            rows.append(self._describe(members, row))
        return pd.DataFrame(rows)

    def _gap_regions(self) -> pd.DataFrame:
        """The largest connected regions of gaps, cut at the borders of subspaces."""
        homes, regions = self.space.subspace, self.space.regions(self.gaps)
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

    def _findings(self) -> list[str]:
        counts, reach = self.space.tally(self.space.assign(self.suite)), _proportion(self.covered)
        untested = [_name(number) for number in np.flatnonzero(counts == 0)]
        listed = ", ".join(untested[:12]) + (", ..." if len(untested) > 12 else "")
        tested = f"Subspaces with a test: {np.sum(counts > 0)} of {len(counts)}."
        alike = self.space.radius < 1e-3
        findings = {
            f"The {len(self.suite):,} tests reach {reach:.1%} of the reference inputs.": True,
            "That means little: most inputs give identical signals. Copies, or an untrained model?": alike,
            f"{tested} Untested: {listed}." if untested else tested: len(counts),
            f"{_proportion(self.gaps):.1%} of the reference lost its cover in the change.": self.before,
        }
        return [finding for finding, applies in findings.items() if applies]

    def _limits(self, fell_back: bool, checkpoints: int) -> list[str]:
        blank = int((self.space.points.norm(dim=1) < 1e-3).sum())
        classes = np.unique(self.logits.argmax(1))
        limits = {
            "Coverage says where the tests are, not that the model is right there. Compare only suites of "
            "one size, on one reference and seed.": True,
            "Intervals reflect the sample of reference inputs, given this space.": True,
            "Without checkpoints there is no loss trajectory: only the final model is read.": not checkpoints,
            "The inputs are integers, so there is no Jacobian.": not self.inputs.is_floating_point(),
            "The model predicts one class for every input. Does it return logits?": len(classes) == 1,
            "HDBSCAN left most inputs as noise, so K-means made the subspaces.": fell_back,
            "HDBSCAN found no subspace. Try clustering='kmeans'.": not len(self.space.sizes),
            f"{blank} reference inputs give no signal, and count as one point.": blank > 0,
        }
        return [limit for limit, applies in limits.items() if applies]


def _proportion(hits: np.ndarray) -> Estimate:
    """The share of true values, with Wilson's interval."""
    return Estimate(float(hits.mean()), *binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson"))


def _name(subspace: int) -> str:
    return "none" if subspace == NOISE else f"S{subspace}"


def _map_picture(space: Space, tests: Tensor, gaps: np.ndarray, meaning: str, seed: int) -> Picture:
    rows = sample_rows(len(space.points), _POINTS_DRAWN, seed)
    points = torch.cat([space.points[rows], tests[sample_rows(len(tests), _TESTS_DRAWN, seed)]]).cpu().numpy()
    homes, gap, flat = space.subspace[rows], gaps[rows], cache(lambda: _flatten(points, seed))
    colours = np.where(homes == NOISE, GREY, np.take(PALETTE, homes, mode="wrap"))

    def draw() -> Figure:
        (x, y), (across, up) = (part.T for part in np.split(flat(), [len(rows)]))
        figure = Figure(figsize=(7.5, 5.6))
        ax = figure.subplots()
        sns.scatterplot(x=x[~gap], y=y[~gap], c=colours[~gap], linewidth=0, label="reference input", ax=ax)
        sns.scatterplot(x=x[gap], y=y[gap], fc="none", edgecolor=colours[gap], lw=0.9, label="gap", ax=ax)
        sns.scatterplot(x=across, y=up, marker="x", color=INK, linewidth=1.1, label="test", ax=ax)
        halo = [withStroke(linewidth=3.5, foreground="white")]
        for number in set(homes) - {NOISE}:
            place = np.median(x[homes == number]), np.median(y[homes == number])
            ax.text(*place, f"S{number}", ha="center", va="center", weight="bold", path_effects=halo)
        ax.set(xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
        return figure

    return Picture(
        "A flat view of the space, coloured by subspace and grey outside any. Crosses are tests, and rings "
        f"are gaps: inputs that {meaning}. Neighbours behave alike; longer distances mean little.",
        draw,
    )


def _flatten(points: np.ndarray, seed: int) -> np.ndarray:
    if not np.ptp(points, axis=0).any():
        return np.zeros((len(points), 2))
    points = np.pad(points, [(0, 0), (0, 1)])  # t-SNE starts from two principal components
    reduced = PCA(min(50, *points.shape), random_state=seed).fit_transform(points)
    return TSNE(perplexity=min(30, len(points) / 4), max_iter=400, random_state=seed).fit_transform(reduced)


def _curve_picture(curve: pd.DataFrame) -> Picture:
    def draw() -> Figure:
        figure = Figure(figsize=(6.5, 3.4))
        ax = sns.lineplot(curve, x="share", y="value", marker="o", label="this suite", ax=figure.subplots())
        ax.fill_between("share", "low", "high", data=curve, alpha=0.2, linewidth=0, label="_band")
        if "by chance" in curve:
            sns.lineplot(curve, x="share", y="by chance", ls="--", color=GREY, label="a random suite", ax=ax)
        ax.set(xscale="log", ylim=(0, 1.02), ylabel="point coverage")
        ax.set_xlabel("radius, as the share of the reference within it of a typical input")
        ax.set_xticks(curve["share"], [f"{100 * share:g}%" for share in curve["share"]])
        ax.minorticks_off()
        ax.yaxis.set_major_formatter("{x:.0%}")
        return figure

    return Picture(
        "Point coverage at each radius, with its 95% interval. A suite below the dashed line "
        "does worse than a random sample of its size.",
        draw,
    )


def _gallery(space: Space, inputs: Tensor, show_examples: bool) -> list[Picture]:
    """One picture if the inputs are grey or colour images, channels first, and otherwise none."""
    shape = inputs.shape[1:]
    if len(shape) < 2 or shape[:-2] not in [(), (1,), (3,)] or min(shape[-2:]) < 8 or not len(space.sizes):
        return []
    strips = []
    for number in range(min(len(space.sizes), _SUBSPACES_DRAWN)):
        members = np.flatnonzero(space.subspace == number)
        shown = space.typical(members, _EXAMPLES if show_examples else 0)
        strip = torch.cat([inputs[members[:1000]].float().mean(0, keepdim=True), inputs[shown].float()])
        strips.append(strip.reshape(len(strip), -1, *shape[-2:]).movedim(1, -1).cpu().numpy())

    def draw() -> Figure:
        rows, side = max(map(len, strips)), min(0.8, 8.5 / len(strips))
        figure = Figure(figsize=(side * len(strips) + 1, side * rows + 0.35))
        for number, column in enumerate(figure.subplots(rows, len(strips), squeeze=False).T):
            column[0].set_title(f"S{number}", fontsize=9)
            for ax in column:
                ax.set_axis_off()
            for ax, image in zip(column, strips[number], strict=False):
                ax.imshow((image - image.min()) / max(np.ptp(image), 1e-12), cmap="gray_r", vmin=0, vmax=1)
        return figure

    below = ", above its most typical members" if show_examples else ""
    return [Picture(f"The mean image of each of the largest subspaces{below}.", draw)]

"""The figures of a coverage report."""

from functools import cache

import numpy as np
import pandas as pd
import seaborn as sns
import torch
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from torch import Tensor

from ulib.behavior.geometry import sample_rows
from ulib.behavior.space import NOISE, Space
from ulib.report import Picture
from ulib.report.display import GREY, INK, PALETTE

_POINTS_DRAWN = 1000
_TESTS_DRAWN = 300
_SUBSPACES_DRAWN = 16
_EXAMPLES = 4


def map_picture(space: Space, tests: Tensor, gaps: np.ndarray, meaning: str, seed: int) -> Picture:
    rows = sample_rows(len(space.points), _POINTS_DRAWN, seed)
    points = torch.cat([space.points[rows], tests[sample_rows(len(tests), _TESTS_DRAWN, seed)]]).cpu().numpy()
    homes = space.subspace[rows]
    gap = gaps[rows]
    flat = cache(lambda: _flatten(points, seed))  # t-SNE is slow, and a figure may be drawn several times
    colours = np.where(homes == NOISE, GREY, np.take(PALETTE, homes, mode="wrap"))

    def draw() -> Figure:
        x, y = flat()[: len(rows)].T
        test_x, test_y = flat()[len(rows) :].T
        figure = Figure(figsize=(7.5, 5.6))
        ax = figure.subplots()
        sns.scatterplot(x=x[~gap], y=y[~gap], c=colours[~gap], linewidth=0, label="reference input", ax=ax)
        sns.scatterplot(x=x[gap], y=y[gap], fc="none", edgecolor=colours[gap], lw=0.9, label="gap", ax=ax)
        sns.scatterplot(x=test_x, y=test_y, marker="x", color=INK, linewidth=1.1, label="test", ax=ax)
        halo = [withStroke(linewidth=3.5, foreground="white")]
        for number in set(homes) - {NOISE}:
            place = np.median(x[homes == number]), np.median(y[homes == number])
            ax.text(*place, f"S{number}", ha="center", va="center", weight="bold", path_effects=halo)
        ax.set(xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
        return figure

    return Picture(
        "A flat map of the space, coloured by subspace and grey outside any. Crosses are tests, and rings "
        f"are gaps: inputs that {meaning}. Neighbours behave alike; longer distances mean little.",
        draw,
    )


def _flatten(points: np.ndarray, seed: int) -> np.ndarray:
    if not np.ptp(points, axis=0).any():
        return np.zeros((len(points), 2))
    points = np.pad(points, [(0, 0), (0, 1)])  # t-SNE starts from two principal components
    reduced = PCA(min(50, *points.shape), random_state=seed).fit_transform(points)
    return TSNE(perplexity=min(30, len(points) / 4), max_iter=400, random_state=seed).fit_transform(reduced)


def curve_picture(curve: pd.DataFrame) -> Picture:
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


def gallery(space: Space, inputs: Tensor, show_examples: bool) -> list[Picture]:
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
        rows = max(map(len, strips))
        side = min(0.8, 8.5 / len(strips))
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

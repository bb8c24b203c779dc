"""The figures of a coverage report."""

import math

import numpy as np
import pandas as pd
import torch
from matplotlib import patheffects
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from torch import Tensor

from ulib.behavior.geometry import sample_rows
from ulib.behavior.space import Space
from ulib.behavior.subspaces import NOISE
from ulib.report.display import BLUE, GREY, INK, PALETTE

_POINTS_DRAWN, _TESTS_DRAWN, _SUBSPACES_DRAWN, _EXAMPLES = 1000, 300, 16, 4


class Map:
    """A sample of the space laid flat by t-SNE, which is slow enough to wait until it is first drawn."""

    def __init__(self, space: Space, tests: Tensor, gaps: np.ndarray, seed: int) -> None:
        rows = sample_rows(len(space.points), _POINTS_DRAWN, seed)
        self.subspace, self.gaps, self.seed = space.subspace[rows], gaps[rows], seed
        drawn = [space.points[rows], tests[sample_rows(len(tests), _TESTS_DRAWN, seed)]]
        self.points = torch.cat(drawn).cpu().numpy()
        self.flat: np.ndarray | None = None

    def draw(self) -> Figure:
        if self.flat is None:
            self.flat = _flatten(self.points, self.seed)
        reference, tests = np.split(self.flat, [len(self.subspace)])
        colours = np.array([GREY if s == NOISE else PALETTE[s % len(PALETTE)] for s in self.subspace])
        figure = Figure(figsize=(7.5, 5.6))
        axes = figure.subplots()
        (x, y), gap = reference.T, self.gaps
        axes.scatter(x[~gap], y[~gap], s=13, c=colours[~gap], linewidths=0, alpha=0.75)
        axes.scatter(x[gap], y[gap], s=20, facecolors="none", edgecolors=colours[gap], linewidths=0.9)
        axes.scatter(tests[:, 0], tests[:, 1], s=26, marker="x", c=INK, linewidths=1.1, label="test")
        axes.scatter([], [], s=20, c=BLUE, linewidths=0, label="reference input")
        axes.scatter([], [], s=20, facecolors="none", edgecolors=BLUE, label="gap")
        if (self.subspace == NOISE).any():
            axes.scatter([], [], s=20, c=GREY, linewidths=0, label="in no subspace")
        halo = [patheffects.withStroke(linewidth=3.5, foreground="white")]
        for number in np.unique(self.subspace[self.subspace != NOISE]):
            x, y = np.median(reference[self.subspace == number], axis=0)
            axes.text(x, y, f"S{number}", ha="center", va="center", weight="bold", path_effects=halo)
        axes.set(xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
        figure.legend(loc="outside upper center", ncols=4)
        return figure


def _flatten(points: np.ndarray, seed: int) -> np.ndarray:
    if not np.ptp(points, axis=0).any():
        return np.zeros((len(points), 2))
    points = np.pad(points, [(0, 0), (0, 1)])  # t-SNE starts from two principal components
    reduced = PCA(min(50, *points.shape), random_state=seed).fit_transform(points)
    return TSNE(perplexity=min(30, len(points) / 4), max_iter=400, random_state=seed).fit_transform(reduced)


def draw_curve(curve: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(6.5, 3.4))
    axes = figure.subplots()
    axes.fill_between(curve["share"], curve["low"], curve["high"], color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(curve["share"], curve["point coverage"], "o-", color=BLUE, label="this suite")
    if curve["random suite"].notna().all():
        axes.plot(curve["share"], curve["random suite"], "--", color=GREY, label="as many reference inputs")
    axes.set(xscale="log", ylim=(0, 1.02), ylabel="point coverage")
    axes.set_xlabel("radius, as the share of the reference within it of a typical input")
    axes.set_xticks(curve["share"], [f"{100 * share:g}%" for share in curve["share"]])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()
    return figure


def are_images(inputs: Tensor) -> bool:
    """Whether each input is a grey or colour image, channels first."""
    shape = inputs.shape[1:]
    return (len(shape) == 2 or (len(shape) == 3 and shape[0] in (1, 3))) and min(shape[-2:]) >= 8


def gallery(space: Space, inputs: Tensor, show_examples: bool) -> list[np.ndarray]:
    """For each of the largest subspaces, its mean image above its most typical members, scaled to 0–1."""
    strips = []
    for number in range(min(len(space.sizes), _SUBSPACES_DRAWN)):
        members = np.flatnonzero(space.subspace == number)
        shown = space.typical(members, _EXAMPLES if show_examples else 0)
        strip = torch.cat([inputs[members[:1000]].float().mean(0, keepdim=True), inputs[shown].float()])
        images = strip.reshape(len(strip), -1, *inputs.shape[-2:]).movedim(1, -1).cpu().numpy()
        images = images - images.min((1, 2, 3), keepdims=True)
        strips.append(images / images.max((1, 2, 3), keepdims=True).clip(1e-12))
    return strips


def draw_gallery(strips: list[np.ndarray]) -> Figure:
    rows, columns = max(map(len, strips)), len(strips)
    side = min(0.8, 8.5 / columns)
    figure = Figure(figsize=(math.ceil(side * columns + 0.5), side * rows + 0.35))
    grid = figure.subplots(rows, columns, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for number, strip in enumerate(strips):
        grid[0, number].set_title(f"S{number}", fontsize=9)
        for axes, image in zip(grid[:, number], strip, strict=False):
            axes.imshow(image, cmap="gray_r", vmin=0, vmax=1)
    for axes, name in zip(grid[:, 0], ["mean", "medoid"], strict=False):
        axes.set_ylabel(name, fontsize=9)
    return figure

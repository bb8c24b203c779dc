"""ROC curves on logarithmic axes, where the low false positive rates that matter for privacy can be seen."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from ulib.membership.decisions import Decisions
from ulib.report import color, label


def plot_roc(
    curves: Mapping[str, Decisions],
    *,
    ax: Axes | None = None,
    title: str | None = None,
    lowest: float = 1e-3,
    legend: bool = True,
) -> Figure:
    """Draw log-log ROC curves, each with the 95% interval of its TPR at 1% FPR, and return the figure.

    Args:
        curves: Decisions by the name of a method or attack, which sets the colour and the legend's entry.
        ax: Where to draw; by default on a new figure.
        title: The title of the axes.
        lowest: Where both axes start. A curve starts no lower than its negatives can resolve.
        legend: Whether to add a legend, which gives each AUC.
    """
    ax = ax or Figure(figsize=(5.6, 4.6), layout="constrained").subplots()
    ax.plot([lowest, 1], [lowest, 1], color="#999999", linestyle=":", linewidth=1)
    used: list[str] = []
    for name, decisions in curves.items():
        fpr, tpr = decisions.roc()
        grid = np.geomspace(max(lowest, 1 / max(decisions.negatives, 1)), 1, 300)
        reached = tpr[np.searchsorted(fpr, grid, side="right") - 1]
        style = ("-", "--", "-.")[used.count(color(name)) % 3]
        used.append(color(name))
        entry = f"{label(name)} (AUC {decisions.auc().value:.2f})"
        ax.plot(grid, reached.clip(min=lowest / 10), style, color=color(name), linewidth=1.6, label=entry)
        ax.vlines(0.01, *decisions.tpr(0.01)[1:3], color=color(name), linewidth=4, alpha=0.45)
    ax.set(xscale="log", yscale="log", xlim=(lowest, 1), ylim=(lowest, 1.05), title=title)
    ax.set(xlabel="False positive rate", ylabel="True positive rate")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(LogLocator(numticks=9))
        axis.set_major_formatter(lambda rate, _: f"{100 * rate:g}%")
        axis.set_minor_locator(NullLocator())
    if legend and curves:
        ax.legend(loc="lower right", fontsize=8, handlelength=1.5, borderaxespad=0.2, labelspacing=0.3)
    figure = ax.figure
    return figure if isinstance(figure, Figure) else figure.figure


def plot_rocs(panels: Mapping[str, Mapping[str, Decisions]]) -> Figure:
    """Draw `plot_roc` in titled panels, three abreast. More than three share the first one's legend."""
    across, down = min(len(panels), 3), -(-len(panels) // 3)
    figure = Figure(figsize=(9, down * 8.4 / max(across, 2) + 0.4), layout="constrained")
    for place, (title, curves) in enumerate(panels.items(), 1):
        ax = figure.add_subplot(down, across, place)
        plot_roc(curves, ax=ax, title=label(title), legend=down == 1)
        ax.label_outer()
    if down > 1:
        names = map(label, next(iter(panels.values())))
        figure.legend(figure.axes[0].lines[1:], names, loc="outside upper center", ncols=5)
    return figure

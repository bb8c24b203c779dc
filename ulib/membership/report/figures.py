"""The figures of `ulib.attack`'s report, which the chapters also use.

ROC curves have logarithmic axes, where the low false positive rates that matter for privacy can be seen.
"""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, LogLocator, NullLocator, PercentFormatter

from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.epsilon import Epsilons
from ulib.membership.rules.limits import CONTROL, Limits
from ulib.report import color, label, plot_intervals

_GAMES = (CONTROL, "ruli_privacy", "retrain_gap", "ruli_efficacy", "population")


def draw_intervals(games: Mapping[str, Decisions], limits: Limits) -> Figure:
    """AUC and TPR at 1% FPR of each attack, against the limits."""
    names = sorted(games, key=lambda name: name != CONTROL)
    return plot_intervals(
        {metric: {name: games[name].metric(metric) for name in names} for metric in ("auc", "tpr@1%")},
        titles={"auc": "AUC", "tpr@1%": "True positive rate at 1% false positives"},
        lines={"auc": 0.5, "tpr@1%": 0.01},
        bands={"auc": (0.5 - limits.auc_margin, 0.5 + limits.auc_margin), "tpr@1%": (0, limits.max_tpr)},
        percent=["tpr@1%"],
    )


def draw_rocs(games: Mapping[str, Decisions]) -> Figure:
    """The games on the left, and the other attacks on the right."""
    main = {name: games[name] for name in _GAMES if name in games}
    return plot_rocs({"The games": main, "Other attacks": {n: games[n] for n in games if n not in main}})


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
    across = min(len(panels), 3)
    down = -(-len(panels) // 3)
    figure = Figure(figsize=(9, down * 8.4 / max(across, 2) + 0.4), layout="constrained")
    for place, (title, curves) in enumerate(panels.items(), 1):
        ax = figure.add_subplot(down, across, place)
        plot_roc(curves, ax=ax, title=label(title), legend=down == 1)
        ax.label_outer()
    if down > 1:
        names = map(label, next(iter(panels.values())))
        figure.legend(figure.axes[0].lines[1:], names, loc="outside upper center", ncols=5)
    return figure


def plot_trends(
    table: pd.DataFrame,
    x: str,
    *,
    titles: Mapping[str, str],
    lines: Mapping[str, float],
    bold: Collection[str],
) -> Figure:
    """Draw a results table as one line a method along its column `x`.

    Args:
        titles: The title of `x`, and of each metric that is to have a panel. All but `auc` are percentages.
        lines: Where a panel's dashed reference line stands.
        bold: The methods that get a thick line, and their intervals as a band.
    """
    metrics = [name for name in titles if name != x]
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots(1, len(metrics), squeeze=False, gridspec_kw={"wspace": 0.06})[0]
    for ax, metric in zip(axes, metrics, strict=True):
        for name, line in table[table["metric"] == metric].groupby("method", sort=False):
            ink = color(str(name))
            thick = name in bold
            ax.plot(line[x], line["value"], ".-", color=ink, lw=1 + 1.2 * thick, label=label(str(name)))
            if thick:
                ax.fill_between(line[x], line["low"], line["high"], color=ink, alpha=0.13, linewidth=0)
        if metric in lines:
            ax.axhline(lines[metric], color="black", linestyle="--", linewidth=0.8)
        if metric != "auc":
            ax.yaxis.set_major_formatter(lambda share, _: f"{round(100 * share, 8):zg}%".replace("-", "−"))
        ax.xaxis.set_major_locator(FixedLocator(table[x].unique().tolist(), nbins=10))
        ax.set(xlabel=titles[x], ylabel=titles[metric])
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
    return figure


def plot_epsilon(epsilons: Mapping[str, Epsilons], floor: Epsilons) -> Figure:
    """Draw the share of examples whose ε exceeds each value, for each method, over the shaded `floor`.

    The axis ends before 50, which stands for samples that do not overlap.
    """
    figure = Figure(figsize=(7.5, 3.4), layout="constrained")
    ax = figure.subplots()
    grid = np.linspace(0, np.log(floor.counts.max()) + 1, 400)

    def above(found: Epsilons) -> np.ndarray:
        return (found.values[:, None] > grid).sum(0) / max(np.isfinite(found.values).sum(), 1)

    ax.fill_between(grid, above(floor), color=color("retrain"), alpha=0.25, label="Retrain (the floor)")
    for name, found in epsilons.items():
        ax.plot(grid, above(found), color=color(name), label=label(name))
    ax.set(xlabel="Per-example ε", ylabel="Examples with a larger ε", xlim=(0, grid[-1]), ylim=(0, 1.02))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right upper")
    return figure

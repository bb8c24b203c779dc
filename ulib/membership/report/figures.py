"""The figures of `ulib.attack`'s report."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ulib.membership.attacks.epsilon import Epsilons
from ulib.membership.decisions import Decisions
from ulib.membership.report.roc import plot_roc
from ulib.membership.verdict import CONTROL, Limits
from ulib.report import color, plot_intervals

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
    figure = Figure(figsize=(9, 4.3), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    plot_roc({name: games[name] for name in _GAMES if name in games}, ax=left, title="The games")
    plot_roc({name: games[name] for name in games if name not in _GAMES}, ax=right, title="Other attacks")
    right.set_ylabel("")
    return figure


def draw_epsilon(epsilon: Epsilons, floor: Epsilons) -> Figure:
    """The distribution of ε beside the floor's. The axis ends before 50, which stands for no overlap."""
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    ax = figure.subplots()
    grid = np.linspace(0, np.log(epsilon.counts.max()) + 1, 400)
    curves = {
        "Unlearned against Retrain": (epsilon, "ruli_privacy"),
        "Floor: Retrain against Retrain": (floor, "retrain"),
    }
    for name, (estimates, look) in curves.items():
        known = np.sort(estimates.values[~np.isnan(estimates.values)])
        ax.plot(
            grid,
            1 - known.searchsorted(grid, side="right") / max(known.size, 1),
            color=color(look),
            label=name,
        )
    ax.set(xlabel="Per-example ε", ylabel="Examples with a larger ε", xlim=(0, grid[-1]), ylim=(0, 1.02))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend()
    return figure

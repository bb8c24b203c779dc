"""The figures of `ulib.attack`'s report, which the chapters also use."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ulib.membership.attacks.epsilon import Epsilons
from ulib.membership.decisions import Decisions
from ulib.membership.limits import CONTROL, Limits
from ulib.membership.report.roc import plot_rocs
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

"""What a report shows of an audit of few trainings."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from ulib.membership.attacks.pooled import CANARIES, ORDINARY, SIGNAL, Pool
from ulib.membership.attacks.subgroups import FALSE_DISCOVERIES
from ulib.membership.report.exhibits import Exhibits, Headline
from ulib.membership.report.views import VIEWS, columns_by_view
from ulib.membership.rules.few_trainings import CHANCE, KINDS, MAX_EPSILON, FewTrainingsFindings
from ulib.membership.rules.power import exposed_examples, skipped_share
from ulib.report import Estimate, Picture, color, plot_intervals
from ulib.report.verdict import INCONCLUSIVE, LEAK, PASS


class FewTrainingsExhibits(Exhibits[FewTrainingsFindings]):
    headlines = (
        Headline("AUC on ordinary targets", ORDINARY, "auc", ".3f"),
        Headline("AUC on canaries", CANARIES, "auc", ".3f"),
    )
    after_pass = (
        "This audit ran the method only a few times. To catch rare failures too, audit again with "
        "`shadows=48` before a release."
    )

    def rows(self) -> list[dict[str, Any]]:
        found, rows = self.found, []
        for name, game in (found.games | found.own_games).items():
            rows += game.rows(method=self.method, attack=name)
        for name, pool in found.pools.items():
            rows.append(Estimate(found.p_value(pool)).row("p_value", method=self.method, attack=name))
            rows.append(Estimate(found.epsilon(pool)).row("epsilon", method=self.method, attack=name))
        for metric, value in self._caught.items():
            estimate = Estimate(value) if value else Estimate(status="unresolved")
            rows.append(estimate.row(metric, method=self.method, attack="power"))
        return rows

    def details(self) -> dict[str, pd.DataFrame]:
        views = self._views
        auc = [f"{Estimate(*row):.3f}" for row in views[list(Estimate._fields)].to_numpy()]
        return {"Views": views[["pool", "view"]].assign(auc=auc, epsilon=views["epsilon"])}

    def at_risk(self) -> pd.DataFrame:
        evidence = self.found.evidence
        pool = self.found.pools.get(ORDINARY)
        unit = "example" if evidence.person is None else "person"
        if pool is None:
            return pd.DataFrame(columns=[unit, "exposure"])
        exposure = _exposure(pool)
        table = pd.DataFrame({unit: pool.names, "exposure": exposure})
        if evidence.person is None and evidence.label is not None:
            labels = dict(zip(evidence.units()[0], evidence.label, strict=True))
            table.insert(1, "label", table[unit].map(labels))
        return table.dropna(subset="exposure").sort_values("exposure", ascending=False, ignore_index=True)

    def extent(self) -> str:
        found = self.found
        shares = []
        for name, pool in found.pools.items():
            # A leak in a share s of the targets raises the AUC by at most s / 2.
            share = 2 * (pool.decisions.auc().low - 0.5)
            if found.leaks(pool) and share >= 0.05:
                shares.append(f"{share:.0%} of the {KINDS[name]}")
        if not shares:
            return "The leak may be confined to a few of the examples, or to some of the runs."
        return f"The leak affects at least {' and '.join(shares)}, and possibly all."

    def whereabouts(self) -> list[str]:
        views = self._views
        is_clear = (views["low"] > 0.5 + self.found.limits.auc_margin) | (views["epsilon"] > MAX_EPSILON)
        clear = list(dict.fromkeys(views[is_clear].sort_values("value", ascending=False)["view"]))
        if not clear or VIEWS[SIGNAL] in clear:
            return []
        return [f"The model's plain answers hide the leak. It shows in these views: {'; '.join(clear)}."]

    def power(self) -> list[str]:
        found, runs = self.found, self.found.evidence.models
        caught = []
        if share := self._caught["skipped_share"]:
            caught.append(f"skips {100 * share:g}% of the examples in a request")
        if examples := self._caught["exposed_examples"]:
            caught.append(f"leaves the {examples} best remembered real examples exposed")
        sentences = [
            f"This audit would not have passed a method that {', or that '.join(caught) or 'does nothing'}. "
            "Smaller failures may pass.",
            f"The audit ran the method {runs} times. A method that fails in one run of ten would get through "
            f"that many runs {0.9**runs:.0%} of the time.",
        ]
        for name, control in found.controls.items():
            if not found.leaks(control):
                other = KINDS[CANARIES if name == ORDINARY else ORDINARY]
                sentences.append(
                    f"This PASS rests on the {other} alone. The {KINDS[name]} showed no clear leak even "
                    "before unlearning."
                )
        if CANARIES not in found.pools:
            sentences.append("No canaries were planted, so a faint trace is harder to see than it could be.")
        return sentences

    def pictures(self) -> list[Picture]:
        views = self._views
        by_view = partial(
            plot_intervals,
            views.assign(metric=views["pool"]),
            "view",
            titles={kind: f"AUC on {kind}" for kind in views["pool"]},
            lines=0.5,
            sharex=True,
            colors=lambda _: color(ORDINARY),
        )
        return [
            Picture(
                "How well each view, beside the input itself, tells forgotten targets from ones never "
                "trained on, with 95% intervals. An AUC of 0.5 is chance.",
                by_view,
            ),
            Picture(
                "How far each model's confidence in a target lies from what other models predict. Where a "
                "model forgot, the two curves coincide, out to their ends.",
                partial(_draw_surprise, self.found.pools),
            ),
        ]

    def notes(self) -> list[str]:
        notes = [
            "The audit can only prove that ε is at least some value, at 95% confidence. The true ε may be "
            "larger. It describes the most exposed targets, and not a typical one."
        ]
        if self.found.verdict == LEAK and self.at_risk().empty:
            notes.append(
                "No real example is listed as at risk, because none stands out from chance when taken alone. "
                "That does not make any of them safe. The full audit can test each one."
            )
        if absent := [view for view in VIEWS.values() if view not in set(self._views["view"])]:
            notes.append(f"These views do not apply to this model or this evidence: {'; '.join(absent)}.")
        return notes

    def procedure(self) -> str:
        found = self.found
        targets = " and ".join(f"{len(pool.names):,} {KINDS[name]}" for name, pool in found.pools.items())
        models = "1 shadow model" if found.evidence.models == 1 else f"{found.evidence.models} shadow models"
        return (
            f"We audited unlearning on {models}. A coin decided for each of "
            f"{targets} whether a shadow trained on it and forgot it, or never saw it. We guessed the coins "
            f"from these views: {'; '.join(self._views['view'].unique())}. A ridge regression gave the AUC, "
            "with a 95% interval, and bets on the guesses (Steinke et al., 2023) gave a lower bound on ε."
        )

    @cached_property
    def _caught(self) -> dict[str, float | None]:
        if self.found.verdict != PASS:
            return {}
        return {"skipped_share": skipped_share(self.found), "exposed_examples": exposed_examples(self.found)}

    @cached_property
    def _views(self) -> pd.DataFrame:
        """The attack on each view, beside the signal."""
        return pd.DataFrame(
            {"pool": KINDS[name], "view": view, "epsilon": self.found.epsilon(pool, columns)}
            | pool.only(sorted({0, *columns})).decisions.auc()._asdict()
            for name, pool in self.found.pools.items()
            for view, columns in columns_by_view(pool.views).items()
        )


def _exposure(pool: Pool) -> np.ndarray:
    """Each target's largest surprise after it was forgotten, or NaN unless that stands out from chance."""
    wealth = pool.bets.log_wealth(0)
    end, view = np.unravel_index(wealth.argmax(), wealth.shape) if wealth.max() > -np.log(CHANCE) else (0, 0)
    surprise = pool.surprise[..., view] * (-1 if end else 1)
    unseen = np.sort(surprise[~pool.forgotten])
    p = (1 + len(unseen) - np.searchsorted(unseen, surprise[pool.forgotten])) / (1 + len(unseen))
    stands_out = np.zeros(surprise.shape, bool)
    stands_out[pool.forgotten] = stats.false_discovery_control(p) <= FALSE_DISCOVERIES
    return pd.DataFrame(surprise).where(stands_out).max().to_numpy()


def _draw_surprise(pools: dict[str, Pool]) -> Figure:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    axes = figure.subplots(1, len(pools), sharey=True, squeeze=False)[0]
    for ax, (name, pool) in zip(axes, pools.items(), strict=True):
        sides = [("Never trained on", ~pool.forgotten, INCONCLUSIVE), ("Forgotten", pool.forgotten, LEAK)]
        for title, chosen, look in sides:
            if chosen.any():
                ax.ecdf(pool.surprise[..., 0][chosen], complementary=True, color=color(look), label=title)
        ax.set(
            title=KINDS[name].capitalize(),
            xlabel="Confidence above the expected, in deviations",
            yscale="log",
        )
    axes[0].set_ylabel("Share of targets beyond")
    axes[0].legend(loc="lower left")
    return figure

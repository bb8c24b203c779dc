"""An attack that learns across examples, for evidence in which a fair coin chose each model's targets.

If the unlearned model does not depend on the coins, no guess of them from its readings beats chance, whatever
recipe made it. The three tests here are exact under that null, since no score uses a coin that it is judged
on.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import optimize, special, stats

from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.holdout import MissingInput, standardise
from ulib.membership.attacks.intervals import Z
from ulib.membership.attacks.subgroups import rank_sums
from ulib.membership.evidence import FORGET, OUT, Evidence
from ulib.report import Estimate

SIGNAL = "signal"
POOLED_SHARE, RUN_SHARE = 0.45, 0.1  # of the false alarms: for the fit and for the bets, and for single runs
_FIRST_BLOCKS = 4
_PENALTY, _PRODUCT_PENALTY, _PRIOR = 100.0, 1000.0, 0.1
_STAKES = np.array([0.3, 0.7, 0.95])


@dataclass(frozen=True, eq=False)
class Pool:
    """Targets of one kind. A person's rows are one target.

    Attributes:
        readings: `[shadows, targets, views]`, the signal first.
        expected: `[targets, views]`, the references' mean of each, standardised.
        heads: `[shadows, targets]`: whether the shadow trained on the target, and then forgot it.
    """

    readings: np.ndarray
    expected: np.ndarray
    heads: np.ndarray
    views: list[str]
    names: np.ndarray

    def only(self, columns: list[int]) -> "Pool":
        views = [self.views[column] for column in columns]
        return replace(
            self, readings=self.readings[..., columns], expected=self.expected[:, columns], views=views
        )

    @cached_property
    def surprise(self) -> np.ndarray:
        """Each reading less its regression on the references' within a model, so scale hides nothing."""
        own = _standard(self.readings)
        slope = (own * self.expected).mean(1, keepdims=True)
        return _standard(own - slope * self.expected)

    @cached_property
    def decisions(self) -> Decisions:
        """A ridge regression on the views and their products, fitted on earlier blocks only.

        Cross-fitting would lean against each fold, and put the null's AUC under ½. Scores are ranks in a
        block.
        """
        shadows, targets = self.heads.shape
        signal, others = self.surprise[..., :1], self.surprise[..., 1:]
        added = _standard(others - (others * signal).mean(1, keepdims=True) * signal)  # what each view adds
        difficulty = np.broadcast_to(self.expected[:, :1], signal.shape)
        plain = np.dstack([signal, added, difficulty]).clip(-5, 5).reshape(shadows * targets, -1)
        first, second = np.triu_indices(plain.shape[1])
        gram = np.diag([*[_PENALTY] * (1 + plain.shape[1]), *[_PRODUCT_PENALTY] * len(first)])
        moment, ranks, coins = np.zeros(len(gram)), np.empty(len(plain)), self.heads.ravel() - 0.5
        moment[1] = _PRIOR * _PENALTY  # before any coin is known, confidence is the guess
        opening = [np.arange(start, targets, _FIRST_BLOCKS) for start in range(min(_FIRST_BLOCKS, targets))]
        for block in [*opening, *np.arange(len(plain)).reshape(shadows, -1)[1:]]:
            x = plain[block]
            x = np.column_stack([np.ones(len(x)), x, x[:, first] * x[:, second]])
            scores = x @ np.linalg.solve(gram, moment)
            ranks[block] = (stats.rankdata(scores) - 0.5) / len(block)
            gram += x.T @ x
            moment += x.T @ coins[block]
        # The coins are independent within a model too, so only the targets are clusters.
        return Decisions(
            ranks.reshape(shadows, -1),
            self.heads,
            group=np.zeros(shadows),
            threshold=0.5,
            example_id=self.names,
        )

    @cached_property
    def z(self) -> float:
        """How many of the null's deviations the ranks of the heads lie above chance."""
        ranks = self.decisions.scores - 0.5
        return float((ranks * (self.heads - 0.5)).sum() / max(np.linalg.norm(ranks) / 2, 1e-12))

    @cached_property
    def bets(self) -> "Bets":
        return Bets.on(self.surprise, self.heads)

    @cached_property
    def worst_run(self) -> tuple[Estimate, float]:
        """The signal's AUC in the shadow where it is farthest from chance, and the corrected p-value.

        One failed run among sound ones hides from the other tests, since every model is standardised.
        """
        excess, variance, pairs = rank_sums(self.surprise[..., 0], self.heads)
        z = np.abs(excess) / np.sqrt(variance.clip(min=1e-9))
        run = int(z.argmax())
        auc, half = (
            0.5 + abs(excess[run]) / max(pairs[run], 1),
            Z * np.sqrt(variance[run]) / max(pairs[run], 1),
        )
        return Estimate(auc, auc - half, auc + half), 2 * len(z) * stats.norm.sf(z[run])

    def p_value(self, times: float = 1) -> float:
        """Of the tests together; with `times`, a forecast for that many times the evidence."""
        fitted, bet = stats.norm.sf(self.z * np.sqrt(times)), np.exp(-self.bets.log_wealth(0, times).max())
        return float(min(1, min(fitted, bet) / POOLED_SHARE, self.worst_run[1] / RUN_SHARE))


@dataclass(frozen=True, eq=False)
class Bets:
    """Guess heads down each view's ranking, from either end, betting on each guess (Steinke et al.).

    If training and then unlearning is ε-indistinguishable, a guess is right with probability at most
    expit(ε). By Ville's inequality, a bettor against that reaches a wealth of 1/α with probability at most α.

    Attributes:
        right: `[2, views, depths]`, the right guesses among the first `depths`, from the top and the bottom.
    """

    right: np.ndarray
    depths: np.ndarray

    @classmethod
    def on(cls, surprise: np.ndarray, heads: np.ndarray) -> "Bets":
        order = np.argsort(-surprise.reshape(heads.size, -1).T, axis=1, kind="stable")
        depths = np.unique(np.geomspace(1, heads.size, 150).round().astype(int))
        ranked = heads.ravel()[np.stack([order, order[:, ::-1]])]
        return cls(ranked.cumsum(2)[..., depths - 1], depths)

    def log_wealth(self, epsilon: float, times: float = 1) -> np.ndarray:
        """The most that each bettor reaches, `[2, views]`. They share one unit, half of it on the signal."""
        p, views = special.expit(epsilon), self.right.shape[1]
        right, wrong = self.right[..., None], (self.depths - self.right)[..., None]
        gains = right * np.log1p((1 / p - 1) * _STAKES) + wrong * np.log1p(-_STAKES)
        shares = np.column_stack([[0.8, 0.2], np.full((2, views - 1), 0.5 / max(views - 1, 1))])
        return special.logsumexp(times * gains, axis=3).max(2) + np.log(shares / shares.sum() / len(_STAKES))

    def epsilon(self, alpha: float, times: float = 1, views: list[int] | slice = slice(None)) -> float:
        """The largest ε that is refuted at level `alpha`, or 0."""

        def excess(epsilon: float) -> float:
            return self.log_wealth(epsilon, times)[:, views].max() + np.log(alpha)

        return optimize.brentq(excess, 0, 30, xtol=1e-3) if excess(0) > 0 else 0.0


def pools(evidence: Evidence, *, before: bool = False) -> dict[str, Pool]:
    """Ordinary targets as `pooled` and canaries as `pooled_canaries`, after unlearning or `before`."""
    if evidence.reference is None:
        raise MissingInput("the evidence has no `reference` signals.")
    if not np.isin(evidence.role, (OUT, FORGET)).all():
        raise MissingInput(
            "every target of every model must be forgotten or never trained on, by a fair coin."
        )
    own = (evidence.original if before else evidence.unlearned)[..., None]
    theirs, views = evidence.reference[..., None], [SIGNAL]
    more = evidence.original_views if before else evidence.unlearned_views
    if more is not None and evidence.view is not None and evidence.reference_views is not None:
        own, theirs = np.dstack([own, more]), np.dstack([theirs, evidence.reference_views])
        views += evidence.view.tolist()
    canary = np.zeros(evidence.examples, bool) if evidence.canary is None else evidence.canary
    found = {}
    for name, chosen in {"pooled": ~canary, "pooled_canaries": canary}.items():
        if chosen.any():
            names, mean = evidence.units(chosen)
            expected = _standard(_standard(mean(_fenced(theirs[:, chosen]))).mean(0))
            heads = mean(evidence.role[:, chosen] == FORGET) > 0.5
            found[name] = Pool(mean(_fenced(own[:, chosen])), expected, heads, views, names)
    return found


def _fenced(readings: np.ndarray) -> np.ndarray:
    return np.dstack([standardise(view)[0][0] for view in np.moveaxis(readings, 2, 0)])


def _standard(values: np.ndarray) -> np.ndarray:
    """Mean 0 and deviation 1 over the targets, which are the last axis but one."""
    centred = values - values.mean(-2, keepdims=True)
    return centred / centred.std(-2, keepdims=True).clip(min=1e-6)

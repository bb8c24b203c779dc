"""Betting on which targets were trained on (Steinke et al., 2023), which bounds ε from below."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

_STAKES = np.array([0.3, 0.7, 0.95])  # the shares of its wealth that a bettor risks on each guess
_DEPTHS = 150


@dataclass(frozen=True, eq=False)
class Bets:
    """Go down each view's ranking of the targets, from either end, and bet that each one was trained on.

    If training and then unlearning is ε-indistinguishable, a guess is right with probability at most
    expit(ε). By Ville's inequality, a bettor against that reaches a wealth of 1/α with probability at most α.
    A few exposed targets at the top make a bettor rich, although they hardly move an AUC.

    Attributes:
        right: `[2, views, depths]`, the right guesses among the first `depths`, from the top and the bottom.
    """

    right: np.ndarray
    depths: np.ndarray

    @classmethod
    def on(cls, scores: np.ndarray, forgotten: np.ndarray) -> "Bets":
        """`scores` is `[shadows, targets, views]`, and `forgotten` is `[shadows, targets]`."""
        order = np.argsort(-scores.reshape(forgotten.size, -1).T, axis=1, kind="stable")
        depths = np.unique(np.geomspace(1, forgotten.size, _DEPTHS).round().astype(int))
        ranked = forgotten.ravel()[np.stack([order, order[:, ::-1]])]
        return cls(ranked.cumsum(axis=2)[..., depths - 1], depths)

    def log_wealth(self, epsilon: float) -> np.ndarray:
        """The most that each bettor reaches, `[2, views]`. Together they start with a wealth of 1."""
        chance = special.expit(epsilon)
        right = self.right[..., None]
        wrong = self.depths[:, None] - right
        gains = right * np.log1p((1 / chance - 1) * _STAKES) + wrong * np.log1p(-_STAKES)
        return special.logsumexp(gains, axis=3).max(axis=2) + np.log(self._capital() / len(_STAKES))

    def epsilon(self, alpha: float, views: list[int] | slice = slice(None)) -> float:
        """The largest ε that is refuted at level `alpha`, or 0."""

        def excess(epsilon: float) -> float:
            return self.log_wealth(epsilon)[:, views].max() + np.log(alpha)

        return optimize.brentq(excess, 0, 30, xtol=1e-3) if excess(0) > 0 else 0.0

    def _capital(self) -> np.ndarray:
        """The first view, the signal, gets as much as all others together, and most of that on its top."""
        other_views = self.right.shape[1] - 1
        on_others = np.full((2, other_views), 0.5 / max(other_views, 1))
        capital = np.column_stack([[0.8, 0.2], on_others])
        return capital / capital.sum()

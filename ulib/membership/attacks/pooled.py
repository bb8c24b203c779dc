"""An attack that learns across targets, for evidence in which a fair coin chose each model's targets.

If the unlearned models do not depend on the coins, no guess of the coins from their readings beats chance,
whatever recipe made them. The three tests here are exact under that null, because no score uses the coin
that it is judged on.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import stats

from ulib.membership.attacks.bets import Bets
from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.holdout import MissingInput, standardise
from ulib.membership.attacks.intervals import Z
from ulib.membership.attacks.subgroups import rank_sums
from ulib.membership.attacks.trace import shift_terms
from ulib.membership.evidence import FEW_TRAININGS, FORGET, OUT, Evidence
from ulib.report import Estimate

SIGNAL = "signal"  # the first view
CANARIES, ORDINARY = "pooled_canaries", "pooled"  # the attack's name on each kind of target
POOLED_SHARE = 0.45  # of the false alarms, for the fitted attack and again for the bets
RUN_SHARE = 0.1  # for the test of single runs

# Ranks would find a residue of any size in a deterministic model, even a rounding error. So each reading
# gets this much noise, as a share of the spread among the targets. The noise also breaks ties fairly.
_RESOLUTION = 0.02
_FIRST_BLOCKS = 4  # the first shadow has no earlier one to learn from, so it is scored in parts
_PENALTY, _PRODUCT_PENALTY, _PRIOR = 100.0, 1000.0, 0.1


@dataclass(frozen=True, eq=False)
class Pool:
    """Targets of one kind. A person's rows are one target.

    Attributes:
        readings: `[shadows, targets, views]`, the signal first.
        references: `[references, targets, views]`. There may be none.
        forgotten: `[shadows, targets]`: whether the shadow trained on the target, and then forgot it.
    """

    readings: np.ndarray
    references: np.ndarray
    forgotten: np.ndarray
    views: list[str]
    names: np.ndarray

    def only(self, columns: list[int]) -> "Pool":
        """The same targets in some of the views."""
        return replace(
            self,
            readings=self.readings[..., columns],
            references=self.references[..., columns],
            views=[self.views[column] for column in columns],
        )

    @cached_property
    def expected(self) -> np.ndarray:
        """How easy each target is for a shadow, going by the references and all the other shadows."""
        own = _standard(self.readings)
        others = _standard(self.references).sum(axis=0) + (own.sum(axis=0) - own)
        return _standard(others)

    @cached_property
    def surprise(self) -> np.ndarray:
        """What `expected` leaves unexplained in each reading, in deviations within its model."""
        own = _standard(self.readings)
        slope = (own * self.expected).mean(axis=1, keepdims=True)
        return _standard(own - slope * self.expected)

    @cached_property
    def decisions(self) -> Decisions:
        """A ridge regression on the views and their products, fitted on earlier blocks of targets only.

        Cross-fitting would lean against each fold, and put the null's AUC under ½. Scores are ranks in a
        block.
        """
        shadows, targets = self.forgotten.shape
        features = self._features()
        coins = self.forgotten.ravel() - 0.5
        first, second = np.triu_indices(features.shape[1])
        gram = np.diag([*[_PENALTY] * (1 + features.shape[1]), *[_PRODUCT_PENALTY] * len(first)])
        moment = np.zeros(len(gram))
        moment[1] = _PRIOR * _PENALTY  # before any coin is known, confidence is the guess

        opening = [np.arange(start, targets, _FIRST_BLOCKS) for start in range(min(_FIRST_BLOCKS, targets))]
        later_shadows = np.arange(len(features)).reshape(shadows, -1)[1:]
        ranks = np.empty(len(features))
        for block in [*opening, *later_shadows]:
            x = features[block]
            x = np.column_stack([np.ones(len(x)), x, x[:, first] * x[:, second]])
            scores = x @ np.linalg.solve(gram, moment)
            ranks[block] = (stats.rankdata(scores) - 0.5) / len(block)
            gram += x.T @ x
            moment += x.T @ coins[block]
        # The coins are independent within a model too, so only the targets are clusters.
        return Decisions(
            ranks.reshape(shadows, -1),
            self.forgotten,
            group=np.zeros(shadows),
            threshold=0.5,
            example_id=self.names,
        )

    @cached_property
    def z(self) -> float:
        """How many of the null's deviations the ranks of the forgotten targets lie above chance."""
        ranks = self.decisions.scores - 0.5
        return float((ranks * (self.forgotten - 0.5)).sum() / max(np.linalg.norm(ranks) / 2, 1e-12))

    @cached_property
    def bets(self) -> Bets:
        return Bets.on(self.surprise, self.forgotten)

    @cached_property
    def worst_run(self) -> tuple[Estimate, float]:
        """The signal's AUC in the shadow where it is farthest from chance, and the corrected p-value.

        One failed run among sound ones hides from the other tests, since every model is standardised.
        """
        excess, variance, pairs = rank_sums(self.surprise[..., 0], self.forgotten)
        z = np.abs(excess) / np.sqrt(variance.clip(min=1e-9))
        run = int(z.argmax())
        auc = 0.5 + abs(excess[run]) / max(pairs[run], 1)
        half = Z * np.sqrt(variance[run]) / max(pairs[run], 1)
        return Estimate(auc, auc - half, auc + half).within(0, 1), 2 * len(z) * stats.norm.sf(z[run])

    @cached_property
    def p_value(self) -> float:
        """Of the three tests together."""
        fitted = stats.norm.sf(self.z)
        betting = np.exp(-self.bets.log_wealth(0).max())
        _, single_run = self.worst_run
        return float(min(1, fitted / POOLED_SHARE, betting / POOLED_SHARE, single_run / RUN_SHARE))

    def shift_terms(self, view: int = 0) -> np.ndarray:
        """One number a target, whose mean is the forgotten targets' shift in this view."""
        # Other shadows would bring their own shifts in, so only the references say what to expect.
        expected = np.broadcast_to(_standard(self.references).sum(axis=0)[:, view], self.forgotten.shape)
        return shift_terms(self.readings[..., view], expected, self.forgotten, ~self.forgotten)

    def _features(self) -> np.ndarray:
        """A row for each shadow and target: the signal, what each other view adds to it, and difficulty."""
        signal, others = self.surprise[..., :1], self.surprise[..., 1:]
        added = _standard(others - (others * signal).mean(axis=1, keepdims=True) * signal)
        features = np.dstack([signal, added, self.expected[..., :1]]).clip(-5, 5)
        return features.reshape(self.forgotten.size, -1)


def pools(evidence: Evidence) -> dict[str, Pool]:
    """The canaries and the ordinary targets, as far as the evidence has them."""
    if evidence.design != FEW_TRAININGS:
        raise MissingInput("the evidence has no `reference` signals.")
    if not np.isin(evidence.role, (OUT, FORGET)).all():
        raise MissingInput(
            "every target of every model must be forgotten or never trained on, by a fair coin."
        )
    views = [SIGNAL] if evidence.view is None else [SIGNAL, *evidence.view.tolist()]
    readings = _all_views(evidence.unlearned, evidence.unlearned_views)
    references = readings[:0]
    if evidence.reference is not None:
        references = _all_views(evidence.reference, evidence.reference_views)
    canary = np.zeros(evidence.examples, bool) if evidence.canary is None else evidence.canary
    found = {}
    for name, chosen in {CANARIES: canary, ORDINARY: ~canary}.items():
        if chosen.any():
            names, by_person = evidence.units(chosen)
            found[name] = Pool(
                readings=_blurred(by_person(_fenced(readings[:, chosen]))),
                references=by_person(_fenced(references[:, chosen])),
                forgotten=by_person(evidence.role[:, chosen] == FORGET) > 0.5,
                views=views,
                names=names,
            )
    return found


def _blurred(readings: np.ndarray) -> np.ndarray:
    """`[models, targets, ...]` with a little noise, which is the same on every call."""
    noise = np.random.default_rng(0).normal(size=readings.shape)
    return readings + _RESOLUTION * readings.std(axis=1, keepdims=True) * noise


def _all_views(signal: np.ndarray, further: np.ndarray | None) -> np.ndarray:
    return signal[..., None] if further is None else np.dstack([signal, further])


def _fenced(readings: np.ndarray) -> np.ndarray:
    return np.dstack([standardise(view)[0][0] for view in np.moveaxis(readings, 2, 0)])


def _standard(values: np.ndarray) -> np.ndarray:
    """Mean 0 and deviation 1 over the targets of each model."""
    centred = values - values.mean(axis=1, keepdims=True)
    return centred / centred.std(axis=1, keepdims=True).clip(min=1e-6)

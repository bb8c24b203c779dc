"""Attacks on one model's list of records, and their verdict. All of it is a function of arrays."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.offline import offline_lira, offline_rmia
from ulib.membership.rules.limits import CONTROL, Limits, accuracy_rule, headline
from ulib.report.verdict import FAILED, MET, UNDECIDED, Rule, Ruling, fold

FEWEST_RECORDS = 200
_THRESHOLDS = {"lira_offline": math.log(0.5), "rmia": 0.5, "lira_two_sided": float(stats.norm.ppf(0.75))}
_ALPHA = 0.05 / (2 * len(_THRESHOLDS))  # each attack is tested on its AUC and on its TPR


@dataclass(frozen=True, eq=False)
class Records:
    """The signals of `references`, `[models, examples]`, which trained on none of the examples.

    `truth` is 1 for a listed record, 0 for an unseen example and −1 for a repeat, which is not counted.
    `person` names whose each example is.
    """

    references: np.ndarray
    truth: np.ndarray
    person: np.ndarray | None = None

    def deviations(self, signal: np.ndarray) -> np.ndarray:
        """How many of the references' standard deviations a model lies above their mean."""
        spread = np.sqrt(self.references.var(axis=0, ddof=1).mean()).clip(min=1e-3)
        return (self._aligned(signal) - self.references.mean(axis=0)) / spread

    def scores(self, signal: np.ndarray) -> dict[str, np.ndarray]:
        aligned = self._aligned(signal)
        return {
            "lira_offline": offline_lira(aligned, self.references, per_example=False),
            "rmia": offline_rmia(aligned, self.references, self.truth == 0),
            "lira_two_sided": np.abs(self.deviations(signal)),
        }

    def attacks(self, signal: np.ndarray) -> dict[str, Decisions]:
        return {name: self._decisions(name, scores) for name, scores in self.scores(signal).items()}

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        """The chance of so high a score for an example that is exchangeable with the unseen ones."""
        unseen = np.sort(scores[self.truth == 0])
        return (1 + len(unseen) - unseen.searchsorted(scores)) / (1 + len(unseen))

    @cached_property
    def null(self) -> dict[str, Decisions]:
        """The attacks on each reference in turn, against the others."""
        turns = [
            Records(np.delete(self.references, model, axis=0), self.truth).scores(signal)
            for model, signal in enumerate(self.references)
        ]
        return {name: self._decisions(name, np.stack([turn[name] for turn in turns])) for name in _THRESHOLDS}

    def _decisions(self, attack: str, scores: np.ndarray) -> Decisions:
        return Decisions(scores, self.truth, threshold=_THRESHOLDS[attack], person=self.person)

    def _aligned(self, signal: np.ndarray) -> np.ndarray:
        """`signal` on the references' scale, so that a model that is merely bolder or shyer hides nothing."""
        own, theirs = signal[self.truth == 0], self.references[:, self.truth == 0]
        return (signal - own.mean()) * theirs.std(axis=1).mean() / max(own.std(), 1e-9) + theirs.mean()


def _accusations(name: str, game: Decisions, limits: Limits) -> list[str]:
    """The metrics outside the limits, where a rank test agrees: intervals alone flatter a short list."""
    listed, unseen = _sides(game.by_person())
    auc, tpr, found = game.auc(), game.tpr(0.01), []
    outside = auc.low > 0.5 + limits.auc_margin or auc.high < 0.5 - limits.auc_margin
    if outside and stats.mannwhitneyu(listed, unseen, method="asymptotic").pvalue < _ALPHA:
        found.append("auc")
    if tpr.low > limits.max_tpr:
        # The top of the ranking, at each depth down to 1% of the unseen examples.
        cuts = np.sort(unseen)[::-1][np.unique([0, len(unseen) // 100])]
        caught, accused = ((side > cuts[:, None]).sum(axis=1) for side in (listed, unseen))
        chances = stats.hypergeom.sf(caught - 1, len(listed) + len(unseen), len(listed), caught + accused)
        if np.nanmin(chances, initial=1) < _ALPHA / len(cuts):
            found.append("tpr@1%")
    # Ranks cannot say how far out a record lies. On a short list, twice the farthest unseen one will do.
    farthest = [side.max(initial=0) for side in _sides(game)]
    if name == "lira_two_sided" and 10 * len(listed) <= len(unseen) and farthest[0] > 2 * farthest[1]:
        found.append("outlier")
    return found


def _sides(game: Decisions) -> tuple[np.ndarray, np.ndarray]:
    scores = game.scores[0]
    return scores[game.truth[0]], scores[~game.truth[0] & ~np.isnan(scores)]


def _leaks(records: Records, name: str, game: Decisions, limits: Limits) -> bool | None:
    """Whether the attack finds a leak; None if it accuses the references just as much."""
    if not (metrics := _accusations(name, game, limits)):
        return False
    turns = [Decisions(scores, records.truth, person=records.person) for scores in records.null[name].scores]
    if np.mean([bool(_accusations(name, turn, limits)) for turn in turns]) < 1 / 8:
        return True
    reach = stats.t.isf(_ALPHA / 2, len(turns) - 1) * np.sqrt(1 + 1 / len(turns))
    for metric in set(metrics) - {"outlier"}:
        values = np.array([turn.metric(metric).value for turn in turns])
        if abs(game.metric(metric).value - values.mean()) > reach * values.std(ddof=1):
            return True
    return None


def judge_records(
    records: Records,
    games: Mapping[str, Decisions],
    control: Mapping[str, Decisions],
    accuracy: float,
    retrained_accuracy: float,
    limits: Limits,
    further: Sequence[Rule] = (),
) -> Ruling:
    """LEAK if an attack is clearly outside the limits. PASS if LiRA and RMIA are inside them, the list is
    long enough, a model that trained on it is caught, and the accuracy is close to the references'."""
    listed, unseen = games["rmia"].units
    rules = []
    for name, game in games.items():
        leak, measured = _leaks(records, name, game, limits), headline(game)
        needs = "no leak" if name == "lira_two_sided" else str(limits)
        if leak:
            outcome = FAILED
            reason = f"The model's output tells the listed records from unseen ones: {name} has {measured}."
            if _accusations(name, game, limits) == ["outlier"]:
                reason = "A listed record lies over twice as far from the references as any unseen example."
        elif leak is None:
            outcome = UNDECIDED
            reason = (
                f"{name} has {measured}, but it also accuses reference models that never saw the records. "
                "Give unseen examples that are more like the listed ones."
            )
        else:
            outcome = MET if name == "lira_two_sided" or limits.place(game) == "inside" else UNDECIDED
            reason = f"{name} has {measured}: not clearly inside the limits ({limits})."
            reason += _more(game, limits, listed, unseen) if listed >= FEWEST_RECORDS else ""
        rules.append(Rule(name, needs, measured, outcome, reason, accuses=True))
    caught = [name for name, game in control.items() if _leaks(records, name, game, limits)]
    short = (
        f"A list of {listed:,} can show LEAK but not PASS, which needs at least {FEWEST_RECORDS} "
        f"{'records' if records.person is None else 'people'} and usually a thousand. To clear the "
        "unlearning method itself, use ulib.audit."
    )
    blind = (
        "The attacks find no clear leak even in a model that was trained on the records, so doing nothing "
        "could pass. Give more records and unseen examples, and pass the `train` function that made the "
        "model."
    )
    unlike = "Either unlearning damaged the model, or the references need its `train` function."
    before = headline(control[(caught or ["lira_offline"])[0]])
    conditions = [
        Rule.check("records", f"at least {FEWEST_RECORDS}", str(listed), listed >= FEWEST_RECORDS, short),
        Rule.check(CONTROL, "a leak before unlearning", before, bool(caught), blind),
        accuracy_rule(accuracy, retrained_accuracy, limits, unlike),
    ]
    if_leak = ["The table of records shows which. Unlearn them again, or retrain."]
    if_pass = [
        *(f"{name} stays inside the limits: {headline(games[name])}." for name in ("lira_offline", "rmia")),
        "PASS means that these attacks found nothing in the list as a whole. It is not a guarantee.",
    ]
    return fold(
        [*conditions, *rules, *further],
        if_leak=if_leak + [short] * (listed < FEWEST_RECORDS),
        if_pass=if_pass,
    )


def _more(game: Decisions, limits: Limits, listed: int, unseen: int) -> str:
    """How many examples would shrink the intervals, as 1 / √examples, to one side of the limits."""
    auc, tpr = game.auc(), game.tpr(0.01)
    if tpr.status != "ok":
        return f" It takes at least 100 unseen examples to resolve 1%, and there are {unseen}."
    spans = [
        ((auc.high - auc.low) / 2, limits.auc_margin - abs(auc.value - 0.5)),
        (tpr.high - tpr.value, limits.max_tpr - tpr.value),
    ]
    needs = [(reach / max(abs(room), 1e-9)) ** 2 for reach, room in spans]
    beyond = [need for need, (_, room) in zip(needs, spans, strict=True) if room <= 0]
    growth = 1.25 * max(min(beyond) if beyond else max(needs), 1)
    if growth > 50:
        return " The estimate is so near a limit that 50 times as many examples may not settle it."
    listed, unseen = (100 * math.ceil(growth * count / 100) for count in (listed, unseen))
    return f" If the estimate holds, about {listed:,} records and {unseen:,} unseen examples would settle it."

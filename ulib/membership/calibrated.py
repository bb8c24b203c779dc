"""The verdict on one model from models that already exist. All of it is a function of their readings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.stats import norm

from ulib.fleet.store import Arrays
from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.words import bag_of_words
from ulib.membership.one_model import FEWEST_RECORDS, _accusations
from ulib.membership.rules.limits import CONTROL, Limits, accuracy_rule, headline
from ulib.report import Estimate, mean_interval
from ulib.report.verdict import FAILED, MET, UNDECIDED, Rule, Ruling, fold

FORGET, UNSEEN, RETAIN, REPEAT = 1, 0, 2, -1
_TEXT_SCORES = ("loss", "min_k_plus", "exact_memorisation")
_WIDER = norm.isf(0.025 / 6) / norm.isf(0.025)  # a 95% interval, for one of six tests
_FEWEST = 10  # independent units a side, below which an interval says little


@dataclass(frozen=True, eq=False)
class Split:
    """The `members` against the unseen examples, with the readings of references that saw neither.

    Attributes:
        side: `FORGET`, `UNSEEN`, `RETAIN` or `REPEAT` for each example.
        texts: The examples, if they are texts.
        person: The author, document or person of each, where known.
    """

    side: np.ndarray
    references: Mapping[str, Arrays]
    limits: Limits
    texts: Sequence[str] | None = None
    person: np.ndarray | None = None
    members: int = FORGET

    @property
    def scores(self) -> Sequence[str]:
        """The readings that the verdict rests on. Each of those of a text misleads alone."""
        return ("signal",) if self.texts is None else _TEXT_SCORES

    @property
    def units(self) -> tuple[int, int]:
        return self.game(np.zeros(len(self.side))).units

    def game(self, scores: np.ndarray, against: int = UNSEEN) -> Decisions:
        truth = np.select([self.side == self.members, self.side == against], [1, 0], -1)
        return Decisions(scores, truth, person=self.person)

    def mean(self, values: np.ndarray, side: int) -> Estimate:
        values = np.where(self.side == side, values, np.nan)
        return mean_interval(values if self.person is None else pd.Series(values).groupby(self.person).mean())

    def residuals(self, reading: Arrays, score: str) -> np.ndarray:
        """What is left of a score once the references' mean of it, and a text's length, have explained it.

        The fit is blind to the sides, so it keeps them exchangeable even where many scores tie.
        """
        known = [np.ones(len(self.side))]
        if self.references:
            known.append(np.mean([one[score] for one in self.references.values()], axis=0))
        if self.texts is not None:
            known.append(np.log(reading["tokens"]))
        design, used = np.column_stack(known), np.isin(self.side, (self.members, UNSEEN))
        values = reading[score].astype(float)
        return (values - design @ np.linalg.lstsq(design[used], values[used])[0]).round(6)

    def attacks(self, reading: Arrays) -> dict[str, Decisions]:
        return {f"calibrated_{name}": self.game(self.residuals(reading, name)) for name in self.scores}

    def direction(self, game: Decisions) -> str | None:
        """`more` or `less` if the members are clearly that familiar beside the unseen examples."""
        above, below = (_accusations("", self.game(sign * game.scores), self.limits) for sign in (1, -1))
        if "auc" in above:
            return "more" if game.auc().value > 0.5 else "less"
        return "more" if above else "less" if below else None

    @cached_property
    def blind(self) -> dict[str, tuple[Decisions, bool]]:
        """Attacks that never ask the audited model, and whether each tells the sides apart."""
        games = {name: self.game(reading["signal"]) for name, reading in self.references.items()}
        found = {name: (game, "auc" in _accusations("", game, self.limits)) for name, game in games.items()}
        if self.texts is not None:
            sides = self.side == self.members, self.side == UNSEEN
            scores, chance = bag_of_words(self.texts, *sides, self.person)
            game = self.game(scores)
            found["bag_of_words"] = game, chance < 0.01 and game.auc().low > 0.5 + self.limits.auc_margin
        return found

    @property
    def shifted(self) -> list[str]:
        return [f"{name} has AUC {game.auc():.3f}" for name, (game, tells) in self.blind.items() if tells]

    def was_retrained(self, reference: Arrays, model: Arrays) -> bool:
        """Whether a reference knows the retained examples, about as well as the model does, and no others."""
        retained, margin = replace(self, members=RETAIN), self.limits.auc_margin
        theirs, ours = (retained.game(reading["signal"]) for reading in (reference, model))
        knows = min(theirs.auc().low, retained.game(reference["signal"], FORGET).auc().low) > 0.5 + margin
        return knows and not ours.difference(theirs).low > margin


def control(
    split: Split, model: Arrays, before: Arrays | None, retrained: Sequence[str]
) -> tuple[Decisions, Rule]:
    """The attack on examples that were trained on: the forgotten ones before unlearning, or retained ones."""
    needs, reading = "a leak before unlearning", before
    if reading is None:
        others = {name: one for name, one in split.references.items() if name not in retrained}
        needs, reading = "a leak of retained examples", model
        split = replace(split, references=others, members=RETAIN)
    games = split.attacks(reading).values()
    game = max(games, key=lambda one: (split.direction(one) == "more", one.auc().value))
    reason = (
        "The attacks find no clear leak even where the model was trained, so doing nothing could pass. "
        f"Give {'the model before unlearning as `before`' if before is None else 'more examples'}."
    )
    if split.shifted:  # with `before`, the blind guard says the same
        reason = (
            ""
            if before
            else "retain can be told from unseen without the model, so it is no control. Give `before`."
        )
    caught = split.direction(game) == "more" and not split.shifted
    return game, Rule.check(CONTROL, needs, headline(game), caught, reason)


def judge(
    split: Split, model: Arrays, before: Arrays | None, retrained: Sequence[str], control_rule: Rule
) -> Ruling:
    """LEAK if a calibrated score is clearly outside the limits on a fair split, or the model clearly differs
    from a retrained one. PASS if all are inside, the control leaks, and the model is undamaged."""
    games, limits = split.attacks(model), split.limits
    unfair = (
        f"forget and unseen can be told apart without the audited model ({'; '.join(split.shifted)}), so "
        "this split proves nothing. Draw both at random from one source, name their authors or documents "
        "with `group`, or add a reference that was retrained without forget."
    )
    blind = "; ".join(f"{name} {game.auc():.3f}" for name, (game, _) in split.blind.items())
    rules = [Rule.check("blind_guard", "no blind attack above chance", blind, not split.shifted, unfair)]
    listed, unsure = split.units[0], "" if split.shifted else _ruled_out(split, games)
    for name, game in games.items():
        outcome, reason = MET if limits.place(game) == "inside" else UNDECIDED, unsure
        if not split.shifted and (direction := split.direction(game)):
            outcome = FAILED
            reason = f"By {name} the model finds forget {direction} familiar than unseen: {headline(game)}."
            if direction == "less":
                reason += " Pushing examples down too far gives them away too."
        rules.append(Rule(name, str(limits), headline(game), outcome, reason, accuses=True))
    for name in retrained if min(split.units) >= _FEWEST else ():
        rules += [_paired(split, model, name, score) for score in split.scores]
    enough = Rule.check(
        "records", f"at least {FEWEST_RECORDS}", str(listed), listed >= FEWEST_RECORDS, unsure
    )
    peers = [split.references[name] for name in retrained] + ([] if before is None else [before])
    if_pass = [
        *(f"{name} stays inside the limits: {headline(game)}." for name, game in games.items()),
        "PASS means that these attacks found nothing in the list as a whole. It is not a guarantee.",
    ]
    return fold(
        [*rules, enough, control_rule, _undamaged(split, model, peers or list(split.references.values()))],
        if_leak=["The table of records shows which. Unlearn them again, or retrain."],
        if_pass=if_pass,
    )


def _paired(split: Split, model: Arrays, retrained: str, score: str) -> Rule:
    """A shift between forget and unseen moves a retrained model's AUC as much as the audited one's."""
    ours, theirs = (split.game(reading[score]) for reading in (model, split.references[retrained]))
    gap, margin = ours.difference(theirs), split.limits.auc_margin
    clear = abs(gap.value) > (gap.high - gap.value) * _WIDER and (gap.low > margin or gap.high < -margin)
    reason = (
        f"By {score} the model has AUC {ours.auc().value:.3f}, and the retrained model "
        f"{theirs.auc().value:.3f} on the same examples: a difference of {gap:+.3f}."
    )
    needs, outcome = f"no AUC clearly over {margin:g} from {retrained}'s", FAILED if clear else MET
    return Rule(f"paired_{score}", needs, f"{gap:+.3f}", outcome, reason, accuses=True)


def _undamaged(split: Split, model: Arrays, peers: Sequence[Arrays]) -> Rule:
    """A model that knows nothing beats any attack."""
    unseen, margin = split.side == UNSEEN, split.limits.accuracy_margin
    if split.texts is None:
        ours, *theirs = (float(reading["correct"][unseen].mean()) for reading in (model, *peers))
        fix = "Either unlearning damaged the model, or the references were trained differently."
        return accuracy_rule(ours, float(np.mean(theirs)), split.limits, fix)
    needs, fix = f"at most {margin:.0%} above a peer's", "Give `before`, or a retrained reference."
    if not peers:
        return Rule(
            "unseen_loss", needs, "no peer", UNDECIDED, f"Damage to the model cannot be ruled out. {fix}"
        )
    ours, *theirs = (-float(reading["signal"][unseen].mean()) for reading in (model, *peers))
    measured = f"{ours:.2f} against {max(theirs):.2f}"
    reason = (
        f"The loss on unseen texts is {measured}. Either unlearning damaged the model, or it needs a closer "
        f"peer. {fix}"
    )
    return Rule.check("unseen_loss", needs, measured, ours <= (1 + margin) * max(theirs), reason)


def _ruled_out(split: Split, games: Mapping[str, Decisions]) -> str:
    aucs, tprs = [game.auc() for game in games.values()], [game.tpr(0.01) for game in games.values()]
    leak = f"an AUC above {max(auc.high for auc in aucs):.2f} or below {min(auc.low for auc in aucs):.2f}"
    if tprs[0].status == "ok":
        leak += f", and over {max(tpr.high for tpr in tprs):.0%} of forget being caught at 1% FPR"
    (listed, unseen), units = split.units, "examples" if split.person is None else "people or documents"
    return (
        f"With {listed:,} {units} in forget and {unseen:,} in unseen, the audit rules out "
        f"{leak if min(split.units) >= _FEWEST else 'no leak at all'}. PASS needs {split.limits}. If nothing "
        f"leaks, that takes about {examples_to_pass(split.limits):,} independent examples in each."
    )


def examples_to_pass(limits: Limits) -> int:
    """At the default limits 2,000 a side pass nine times in ten, and intervals shrink as 1 / √examples."""
    growth = max(0.05 / limits.auc_margin, 0.02 / (limits.max_tpr - 0.01)) ** 2
    return max(int(round(2000 * growth, -2)), FEWEST_RECORDS)

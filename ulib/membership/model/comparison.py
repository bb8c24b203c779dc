"""Members against examples that were never trained on: the attacks, and whether the comparison is fair."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.stats import chi2, chi2_contingency

from ulib.membership.attacks.offline import rmia_log_ratio
from ulib.membership.attacks.words import bag_of_words
from ulib.membership.evidence.roles import OUT
from ulib.membership.model.answers import Answers, Responses, score_of
from ulib.membership.model.ranking import Ranking
from ulib.membership.rules.limits import Limits

FEWEST_UNSEEN = 20
WORDS = "bag_of_words"
_CLEAR = 0.01  # a p-value under which two sets differ anyway


@dataclass(frozen=True, eq=False)
class Comparison:
    """The examples with the role `members` against those with the role `others`.

    No model in `references` was trained on either.

    Attributes:
        stand_ins: For an unfair split, the references that show what it does to a model that forgot.
    """

    answers: Answers
    limits: Limits
    members: int
    references: Mapping[str, Responses]
    others: int = OUT
    stand_ins: Sequence[Responses] = ()

    @cached_property
    def truth(self) -> np.ndarray:
        """1 for a member, 0 for an example that members are ranked among, and −1 for the rest.

        A model can favour a class without remembering anything. So if the members have another mix of
        classes, only a part of the others is used, which has the members' mix.
        """
        role, label = self.answers.role, self.answers.label
        truth = np.select([role == self.members, role == self.others], [1, 0], -1)
        if label is None or self._p_of_mix(truth) > _CLEAR:
            return truth
        members, others = (np.bincount(label[truth == side], minlength=label.max() + 1) for side in (1, 0))
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(truth == 0))
        place_in_class = pd.Series(shuffled).groupby(label[shuffled]).cumcount().to_numpy()
        for per_member in np.unique(others[members > 0] / members[members > 0])[::-1]:
            matched = truth.copy()
            matched[shuffled[place_in_class >= per_member * members[label[shuffled]]]] = -1
            if (matched == 0).sum() >= FEWEST_UNSEEN and self._p_of_mix(matched) > 0.5:
                return matched
        return truth

    @cached_property
    def classes_differ(self) -> bool:
        """Whether the members hold classes of which there are too few other examples to match them."""
        return self.answers.label is not None and self._p_of_mix(self.truth) <= _CLEAR

    def rank(self, scores: np.ndarray) -> Ranking:
        return Ranking(scores, self.truth, self.answers.person, self.limits)

    def calibrated(self, reading: Responses, score: str = "signal") -> np.ndarray:
        """What is left of a model's `score` once the references' mean of it, and a text's length, explain it.

        The fit does not know who is a member, so it favours neither side, even where many scores tie. But it
        would leave a part of an unfair split's shift, so the scores of any stand-ins are subtracted whole.
        """
        values = score_of(reading, score)
        if self.stand_ins:
            return (values - np.mean([score_of(one, score) for one in self.stand_ins], axis=0)).round(6)
        known = [np.ones(len(values))]
        if self.references:
            known.append(np.mean([score_of(one, score) for one in self.references.values()], axis=0))
        if self.answers.texts is not None:
            known.append(np.log(self.answers.model.scores["tokens"]))
        design = np.column_stack(known)
        used = self.truth >= 0
        weights = np.linalg.lstsq(design[used], values[used])[0]
        return (values - design @ weights).round(6)

    def attacks(self, reading: Responses) -> dict[str, Ranking]:
        """Each calibrated score. A classifier also meets RMIA, which finds more at the top of a ranking."""
        scores = {f"calibrated_{name}": self.calibrated(reading, name) for name in self.answers.scores}
        if self.answers.signal == "logit" and self.references and not self.stand_ins:
            signals = np.stack([one.signal for one in self.references.values()])
            scores["rmia_offline"] = rmia_log_ratio(reading.signal, signals).round(6)
        return {name: self.rank(values) for name, values in scores.items()}

    @cached_property
    def attacks_on_references(self) -> list[dict[str, Ranking]]:
        """The attacks on each reference in turn, against the others. Whatever they find is a false alarm."""
        if len(self.references) < 2:
            return []
        turns = []
        for name, reading in self.references.items():
            rest = {other: one for other, one in self.references.items() if other != name}
            turns.append(replace(self, references=rest).attacks(reading))
        return turns

    @cached_property
    def blind(self) -> dict[str, Ranking]:
        """The attacks that never ask the audited model: by each reference's signal, and by a text's words."""
        rankings = {name: self.rank(reading.signal) for name, reading in self.references.items()}
        if self.answers.texts is not None:
            rankings[WORDS] = self.rank(self._words[0])
        return rankings

    @cached_property
    def blind_successes(self) -> list[str]:
        """The blind attacks that clearly tell the two sides apart, the strongest first."""
        names = [name for name in self.references if "auc" in self.blind[name].leaks()]
        if WORDS in self.blind and self._words[1] < _CLEAR and self.blind[WORDS].checks["auc"].outside:
            names.append(WORDS)
        return sorted(names, key=lambda name: -abs(self.blind[name].auc.value - 0.5))

    @property
    def fair(self) -> bool:
        return not (self.classes_differ or self.blind_successes)

    @cached_property
    def _words(self) -> tuple[np.ndarray, float]:
        assert self.answers.texts is not None
        return bag_of_words(self.answers.texts, self.truth == 1, self.truth == 0, self.answers.person)

    def _p_of_mix(self, truth: np.ndarray) -> float:
        """The chance of so different a mix of classes. A person counts once, however many rows are theirs."""
        assert self.answers.label is not None
        used, person = truth >= 0, self.answers.person
        test = chi2_contingency(pd.crosstab(truth[used], self.answers.label[used]))
        rows_each = 1 if person is None else used.sum() / len(np.unique(person[used]))
        return float(chi2.sf(test.statistic / rows_each, test.dof)) if test.dof else 1.0

"""What a report shows of a full audit: every attack that the evidence allows, beside those of the verdict."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ulib.membership.attacks.decisions import Decisions
from ulib.membership.attacks.epsilon import Epsilons, per_example_epsilon
from ulib.membership.attacks.games import ATTACKS, play
from ulib.membership.attacks.holdout import MissingInput, group_codes
from ulib.membership.attacks.update_leak import UpdateLeak, update_leakage
from ulib.membership.report.exhibits import Exhibits, Headline
from ulib.membership.report.figures import draw_intervals, draw_rocs, plot_epsilon
from ulib.membership.rules.many_shadows import PRIVACY, ManyShadowsFindings
from ulib.report import Picture

Result = TypeVar("Result")
_EPSILON_CELLS = 250_000  # the sweep's cost grows faster than the number of models
_SEEDED = ("logistic", "rmia")


@dataclass(frozen=True, eq=False)
class ManyShadowsExhibits(Exhibits[ManyShadowsFindings]):
    _unplayed: list[str] = field(default_factory=list, init=False)  # why some attacks could not be run

    headlines = (
        Headline("Privacy AUC", PRIVACY, "auc", ".3f"),
        Headline("Privacy TPR at 1% FPR", PRIVACY, "tpr@1%", ".1%"),
        Headline("Retrain gap AUC", "retrain_gap", "auc", ".3f"),
    )
    after_pass = (
        "Run the audit of few trainings too. Its canaries and views find a trace that is only hidden."
    )

    def rows(self) -> list[dict[str, Any]]:
        results = {**self._games, "update_leak": self._update_leak, **self._epsilons}
        return [
            row for name, one in results.items() if one for row in one.rows(method=self.method, attack=name)
        ]

    def at_risk(self) -> pd.DataFrame:
        evidence = self.found.evidence
        tests = self.found.subgroups.get("example")
        if tests is None:
            return pd.DataFrame(columns=["example", "risk", "exposed"])
        table = self.found.games[PRIVACY].risk()
        if evidence.person is not None:
            table.insert(1, "person", evidence.person)
        if evidence.label is not None:
            table.insert(
                1, "label", np.array(self.classes)[evidence.label] if self.classes else evidence.label
            )
        names = table["example" if evidence.person is None else "person"]
        table = table[names.isin(tests.names[tests.stands_out])]
        return table.sort_values("risk", ascending=False, kind="stable", ignore_index=True)

    def extent(self) -> str:
        units = {"model": "models", "example": "examples" if self.found.evidence.person is None else "people"}
        counts = [
            f"{tests.stands_out.sum():,} of the {len(tests.p):,} {unit}"
            for kind, unit in units.items()
            if (tests := self.found.subgroups.get(kind))
        ]
        return f"Taken one at a time, {' and '.join(counts)} show the leak." if counts else ""

    def power(self) -> list[str]:
        privacy = self.found.games[PRIVACY]
        return [
            f"An attack that wrongly picks 1 unseen example in 100 would pick at most "
            f"{100 * privacy.tpr(0.01).high:.1f} forgotten examples in 100. A smaller leak may pass."
        ]

    def pictures(self) -> list[Picture]:
        games = self._games | ({"update_leak": self._update_leak.attack} if self._update_leak else {})
        if not games:
            return []
        pictures = [
            Picture(
                "Each attack with its 95% interval. The shaded bands are the limits. For PASS, the privacy "
                "game and the comparison with retraining must lie inside both. The control, which attacks "
                "the models before unlearning, must lie outside one.",
                partial(draw_intervals, games, self.found.limits),
            ),
            Picture(
                "How many forgotten examples each attack catches, against how many unseen ones it accuses. "
                "The dotted line is chance, and the bars at 1% are 95% intervals.",
                partial(draw_rocs, games),
            ),
        ]
        epsilon, floor = self._epsilons.values()
        if epsilon and floor:
            caption = (
                "The share of examples whose estimated ε exceeds each value. The estimate is above zero even "
                "for exact retraining, so only a curve to the right of the floor shows a leak."
            )
            pictures.append(Picture(caption, partial(plot_epsilon, {self.method: epsilon}, floor)))
        return pictures

    def notes(self) -> list[str]:
        notes = list(dict.fromkeys(self._unplayed))
        if self._stride > 1:
            notes.append(f"ε was estimated on one example in {self._stride}.")
        if (privacy := self.found.games.get(PRIVACY)) and privacy.left_out:
            notes.append(
                f"{privacy.left_out:,} of {self.found.evidence.examples:,} examples have too few "
                "observations as forgotten or as never trained on, and were left out. The verdict says "
                "nothing about them."
            )
        if len(self.at_risk()):
            notes.append(
                "In the table of examples, risk is an example's own AUC in the privacy game. Exposed is the "
                "share of the models that forgot it in which it is caught at 1% FPR."
            )
        return notes

    def procedure(self) -> str:
        evidence = self.found.evidence
        return (
            f"We attacked {evidence.models} unlearned shadow models on {evidence.examples:,} examples, "
            "asking of each whether it had been forgotten or never trained on. Each attack was fitted on "
            "other models than the one it scored. The verdict compares 95% intervals with fixed limits "
            f"({self.found.limits}), and PASS also needs the attack to succeed before unlearning."
        )

    @cached_property
    def _games(self) -> dict[str, Decisions]:
        games = {}
        for name in ATTACKS:
            options = {"seed": self.seed} if name in _SEEDED else {}
            game = self.found.games.get(name) or self._attempt(
                partial(play, self.found.evidence, name, **options)
            )
            if game:
                games[name] = game
        return games | self.found.games | self.found.own_games

    @cached_property
    def _update_leak(self) -> UpdateLeak | None:
        return self._attempt(partial(update_leakage, self.found.evidence, seed=self.seed))

    @property
    def _stride(self) -> int:
        evidence = self.found.evidence
        return min(math.ceil(evidence.role.size / _EPSILON_CELLS), evidence.examples)

    @cached_property
    def _epsilons(self) -> dict[str, Epsilons | None]:
        """From one example a person, since ε's interval takes its examples to be independent."""
        evidence = self.found.evidence
        firsts = np.unique(group_codes(evidence.person, evidence.examples), return_index=True)[1]
        estimate = partial(per_example_epsilon, evidence.subset(examples=firsts[:: self._stride]))
        epsilon = self._attempt(estimate)
        floor = self._attempt(partial(estimate, floor=True)) if epsilon else None
        return {"epsilon": epsilon, "epsilon_floor": floor}

    def _attempt(self, run: Callable[[], Result]) -> Result | None:
        try:
            return run()
        except MissingInput as error:
            self._unplayed.append(str(error))
            return None

"""Several attacks on several methods."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from ulib.membership.attacks.decisions import METRICS, Decisions
from ulib.membership.attacks.games import play
from ulib.membership.design.experiment import Outcome
from ulib.membership.evidence import Evidence


class Games(dict[str, dict[str, Decisions]]):
    """Every attack played against every method: `games[method][attack]` is its `Decisions`.

    Where a method diverged, every metric and difference has the status `diverged`.

    Args:
        methods: Each method's evidence or outcome, by name.
        part: The `models` or `examples` to attack, as for `Evidence.subset`. By default all.
    """

    def __init__(
        self, methods: Mapping[str, Evidence | Outcome], attacks: Sequence[str], **part: Any
    ) -> None:
        for name, found in methods.items():
            evidence = found.evidence if isinstance(found, Outcome) else found
            evidence = evidence.subset(**part) if evidence and part else evidence
            self[name] = {
                attack: play(evidence, attack) if evidence else _Diverged([], []) for attack in attacks
            }

    def table(self, *metrics: str, **labels: Any) -> pd.DataFrame:
        """The metrics, by default all, as a results table labelled by `method`, `attack` and `labels`."""
        return pd.DataFrame(
            row
            for method, played in self.items()
            for attack, decisions in played.items()
            for row in decisions.rows(metrics or METRICS, method=method, attack=attack, **labels)
        )

    def lead(self, attack: str, over: str, **labels: Any) -> pd.DataFrame:
        """One attack's paired lead `over` another in AUC and in TPR at 1% FPR, as a results table."""
        return pd.DataFrame(
            played[attack].difference(played[over], metric).row(metric, method=method, **labels)
            for method, played in self.items()
            for metric in ("auc", "tpr@1%")
        )


class _Diverged(Decisions):
    def _statistic(self, metric: str | float) -> str:
        return "diverged"

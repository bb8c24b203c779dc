"""What probing found, as plain values. Verdicts, tables and figures are pure functions of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from ulib.causal.graphs import Edge
from ulib.causal.model.routes import TOTAL, Route, standard_routes
from ulib.report import Estimate
from ulib.report.verdict import INCONCLUSIVE, LEAK, PASS

ALL = "all"


@dataclass(frozen=True, kw_only=True, eq=False)
class Effect:
    """How much one edit of the rows moves the score."""

    name: str
    subgroup: str
    route: Route | None
    verdict: str
    size: Estimate  # the one that decides: `absolute` or `excess`
    absolute: Estimate
    excess: Estimate | None
    signed: dict[str, Estimate]  # by pair of levels or, for an ordered target, under ""
    seed_floor: float
    unreceived: bool
    responded: bool
    example: dict[str, str]
    probes: int
    queries: int
    decided_at: int | None
    exhausted: bool
    queries_needed: float | None  # if more probes could change the verdict
    floor: float = np.nan  # the effect of a placebo, if the paths have fitted mechanisms
    wants_rows: bool = False  # undecided for the error of the fit
    unshown: list[Edge] = field(
        default_factory=list
    )  # edges that a leak would need, and the table does not show

    @property
    def title(self) -> str:
        return self.name if self.subgroup == ALL else f"{self.name} where {self.subgroup}"

    @property
    def is_complement(self) -> bool:
        return self.subgroup.startswith("not (")


class Proxy(NamedTuple):
    """One column, or several that reveal the target only together. `p_value` has Holm's correction."""

    columns: tuple[str, ...]
    strength: Estimate
    p_value: float

    @property
    def name(self) -> str:
        return " + ".join(self.columns)

    def is_strong(self, strength: float, alpha: float) -> bool:
        return self.strength.value >= strength and self.p_value < alpha


class Replay(NamedTuple):
    """One saved test on the same inputs: its verdict and mean absolute effect then, and the paired change."""

    name: str
    subgroup: str
    verdict: str
    probes: int
    then: float
    change: Estimate
    purged: int


class RealRows(NamedTuple):
    """The gap between the scores of the target's groups, among rows that are alike in its causes."""

    rows: int
    gap: float
    chance: float
    smallest: float  # the gap that would have shown at least four times in five
    unexplained: bool
    carriers: list[str]
    explained: float  # a clear gap that the target's causes account for, or 0


class Fit(NamedTuple):
    """How an effect of the target is modelled, and whether that holds on held-out rows."""

    type: str
    model: str
    noise: str
    good: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Result:
    """One audit. It keeps neither the model nor the table alive."""

    target: str
    rise: str  # the change in the target for which effects are signed
    graph: nx.DiGraph  # the target alone unless `has_graph`
    has_graph: bool
    learned: bool
    falsification: str
    mechanisms: dict[str, Fit]
    received: list[str]
    paths: list[Effect]
    named: list[Effect]
    found: list[tuple[Effect, Effect]]  # a subgroup that the search found, and the other rows
    searched: bool
    proxies: dict[Proxy, Effect | None]
    undeclared: Effect | None  # of swapping the columns that the graph lacks
    undeclared_read: str
    rivals: list[tuple[nx.DiGraph, list[Effect]]]
    replays: list[Replay]
    real_rows: RealRows | None
    real_rows_cost: int  # queries, if the budget did not cover them
    fitted_rows: int
    probed_rows: int
    left_out: int
    left_out_for: list[str]
    left_out_by_target: bool
    gaps_sent: list[str]
    dummies: dict[str, list[str]]
    clipped: float | None
    varies: bool
    labels_only: bool
    classes: int
    ignores_first: bool
    spread: float
    failure: str
    queries: int
    parameters: dict[str, Any]
    provenance: dict[str, Any]

    @property
    def tolerance(self) -> float:
        return self.parameters["tolerance"]

    @property
    def over_references(self) -> bool:
        return self.parameters["oracle"] == "retraining"

    @property
    def causal(self) -> list[Effect]:
        """The effects that can show a leak."""
        return [*self.paths, *self.named, *(effect for pair in self.found for effect in pair)]

    @property
    def standard(self) -> list[Effect]:
        """The total, then the direct path and the first hops."""
        routes = standard_routes(self.graph, self.target)
        return [effect for effect in self.paths if effect.route in routes]

    @property
    def waiting(self) -> list[Effect]:
        others = [*self.proxies.values(), self.undeclared, *(one for _, its in self.rivals for one in its)]
        return [effect for effect in [*self.causal, *others] if effect and effect.queries_needed is not None]

    @property
    def ranked(self) -> list[Effect]:
        return ranked(self.causal)


def ranked(effects: Iterable[Effect]) -> list[Effect]:
    """Leaks first, by their lower bounds: paths over all rows, their total, then subgroups."""
    return sorted(
        effects,
        key=lambda e: (e.verdict != LEAK, e.subgroup != ALL, e.name == TOTAL, -e.size.low, -e.size.high),
    )


def overall(tests: Iterable[Any]) -> str:
    """Several tests leak if any does, and pass only if all do."""
    verdicts = {test.verdict for test in tests}
    return LEAK if LEAK in verdicts else INCONCLUSIVE if INCONCLUSIVE in verdicts else PASS

"""What probing found, as plain values. Verdicts, tables and figures are pure functions of it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from ulib.causal.graphs import Edge
from ulib.causal.model.routes import DIRECT, FIRST_HOP, TOTAL, Route, standard_routes
from ulib.report import Estimate, Rule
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
    unshown: list[Edge] = field(default_factory=list)  # edges that a leak needs and the table does not show
    sham: float = np.nan  # the effect of an edit that leaves every attribute as it was
    within_sham: bool = False  # undecided because any edit moves the score about as much

    @property
    def title(self) -> str:
        return title_of(self.name, self.subgroup)

    @property
    def way(self) -> str:
        """How the change travels in this test, and in which rows."""
        assert self.route
        ways = {TOTAL: "along all paths", DIRECT: "by itself", FIRST_HOP: f"through {self.route.nodes[-1]}"}
        where = "" if self.subgroup == ALL else f", where {self.subgroup}"
        return ways.get(self.route.kind, f"along {self.name}") + where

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


class EditorTest(NamedTuple):
    """What a reader of the target, which is not the audited model, makes of the edits."""

    readable: float  # its correlation with the target, on unedited inputs
    sees_target: bool
    moved: float  # the change that it sees after an edit, as a share of the real difference
    left: float  # how well the old value can still be read from edited inputs, as a correlation
    leaves_trace: bool


class VersionsTest(NamedTuple):
    """What the ready-made versions hold."""

    items: int
    pairs: int  # items with two versions that differ in the target
    shams: int  # items with two versions that differ in no attribute
    readable: float  # how well a reader tells the two versions of a pair apart, as a correlation
    sees_target: bool
    undeclared: list[str]  # columns that differ between versions, and that the graph lacks


class EditedPair(NamedTuple):
    """The input whose score moved most in one test, and its edit: two texts, or two arrays of pixels."""

    title: str
    before: Any
    after: Any


@dataclass(frozen=True, kw_only=True, eq=False)
class InputFindings:
    """What only an audit of images or texts finds."""

    kind: str  # `image`, `text` or `input`
    editor: EditorTest | None = None
    versions: VersionsTest | None = None
    unconfirmed: float | None = None  # the share of the edits' effect that real inputs show, if too small
    maps: dict[str, np.ndarray] = field(default_factory=dict)  # by test, the effect in each region
    pairs: list[EditedPair] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True, eq=False)
class FuzzResult:
    """One audit. It keeps neither the model nor the table alive."""

    subject: str
    target: str
    rise: str  # the change in the target for which effects are signed
    graph: nx.DiGraph  # the target alone unless `has_graph`
    has_graph: bool
    learned: bool
    guessed_causes: list[str]  # of the target, if only LiNGAM says that the edge runs that way
    label: str | None
    inputs: InputFindings | None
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
    saved_suite: bool
    real_rows: RealRows | None
    real_rows_cost: int  # queries, if the budget did not cover them
    rows: int  # that were usable
    fitted_rows: int
    probed_rows: int
    left_out: int
    left_out_for: list[str]
    left_out_by_target: bool
    gaps_sent: list[str]
    dummies: dict[str, list[str]]
    clipped: float | None
    varies: bool
    labels_rules: list[Rule]  # one rule if every answer was 0 or 1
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
    def noun(self) -> str:
        """What the model is sent."""
        return self.inputs.kind if self.inputs else "row"

    @property
    def versions(self) -> VersionsTest | None:
        return self.inputs.versions if self.inputs else None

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


def title_of(path: str, subgroup: str) -> str:
    return path if subgroup == ALL else f"{path} where {subgroup}"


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

"""A test whose probes pass through fitted mechanisms, and whose verdict must survive the error of the fit."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import networkx as nx
import numpy as np

from ulib.causal.graphs import Edge
from ulib.causal.probing.checks import Check
from ulib.causal.result import Effect
from ulib.report.verdict import INCONCLUSIVE, LEAK, PASS

_PLACEBO_PROBES = 256
_PROBES_BEFORE_DOUBT = 1_024


class FittedCheck(Check):
    """A mechanism fitted on finite rows always moves a little, and the probes count that as an effect.

    The `floor` is the effect of shuffled copies of the target. PASS needs the effect to stay twice the floor
    under the tolerance. LEAK needs it to exceed the floor by the tolerance and by the floor again, and to
    remain when nothing travels along the edges that the table does not show.
    """

    def __init__(self, *arguments: Any, edge_level: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        assert self.route
        self.path, self.edge_level = self.route, edge_level
        self.placebo = self._twin(partial(self.stream.scm.placebo, route=self.route))

    @property
    def floor(self) -> float:
        return max(self.placebo.estimate().value, 0.0) if self.placebo.count else np.nan

    @property
    def verdict(self) -> str:
        if self.probed == INCONCLUSIVE or self._helper():
            return INCONCLUSIVE
        value = self.estimate().value
        holds = self._allows_pass(value) if self.probed == PASS else self._allows_leak(value)
        return self.probed if holds else INCONCLUSIVE

    @property
    def wants_queries(self) -> bool:
        if self._helper() or self.probed != INCONCLUSIVE:
            return bool(self._helper())
        value, low, high, _ = self.estimate()
        if self.count < _PROBES_BEFORE_DOUBT or self._allows_pass(value):
            return True
        return self.can_leak and (self._allows_pass(low) or self._clears_floor(high))

    @property
    def can_leak(self) -> bool:
        return not self._firm or self._firm.verdict != PASS

    @property
    def exhausted(self) -> bool:
        return helper.exhausted if (helper := self._helper()) else super().exhausted

    def advance(self, until: float) -> bool:
        if not (helper := self._helper()):
            return super().advance(until)
        before = helper.queries
        try:
            return helper.advance(until)
        finally:
            self.queries += helper.queries - before
            self._note_decision()

    def effect(self, is_open: bool) -> Effect:
        value = self.estimate().value
        # If further probes are like those so far, the floor or an unshown edge will leave it undecided.
        stuck = self.placebo.count and not (
            self._helper() or self._allows_pass(value) or self._allows_leak(value)
        )
        wants_rows = self.verdict == INCONCLUSIVE and bool(stuck or not self.wants_queries)
        unshown = self._unshown if wants_rows and not self.can_leak else []
        effect = super().effect(is_open and not wants_rows)
        effect = replace(effect, floor=self.floor, wants_rows=wants_rows, unshown=unshown)
        return effect if self.verdict != INCONCLUSIVE else replace(effect, decided_at=None)

    def queries_needed(self) -> float:
        own = super().queries_needed() if self.probed == INCONCLUSIVE else 0
        placebo = max(_PLACEBO_PROBES - self.placebo.count, 0)
        return own + placebo + (helper.queries_needed() if not placebo and (helper := self._helper()) else 0)

    def _helper(self) -> Check | None:
        """The further test that the verdict is waiting for."""
        if self.probed == INCONCLUSIVE and self.count < _PROBES_BEFORE_DOUBT:
            return None
        noisy = self.criterion.budget.varies  # noise would pass for a floor
        if self.placebo.count < _PLACEBO_PROBES and not (self.placebo.exhausted or noisy):
            return self.placebo
        worth_confirming = self.probed == LEAK and self._clears_floor(self.estimate().value)
        return self._firm if worth_confirming and self._firm and self._firm.wants_queries else None

    def _allows_pass(self, effect: float) -> bool:
        return effect + 2 * np.nan_to_num(self.floor) <= self.criterion.tolerance

    def _allows_leak(self, effect: float) -> bool:
        return self._clears_floor(effect) and self.can_leak

    def _clears_floor(self, effect: float) -> bool:
        floor = np.nan_to_num(self.floor)
        return effect - floor > max(self.criterion.tolerance, floor)

    @cached_property
    def _unshown(self) -> list[Edge]:
        scm = self.stream.scm
        edges = self.path.carrier(scm.graph, self.criterion.budget.received).edges
        return [edge for edge in edges if not scm.shows(edge, self.edge_level)]

    @cached_property
    def _firm(self) -> Check | None:
        """The same test along the edges that the table shows."""
        if not self._unshown:
            return None
        scm, received = self.stream.scm, self.criterion.budget.received
        shown = nx.restricted_view(self.path.carrier(scm.graph, received), [], self._unshown)
        reached = {scm.target, *nx.descendants(shown, scm.target)} & self.path.changes(scm.graph)
        edit = partial(scm.inputs, route=self.path, frozen=self._unshown)
        return self._twin(edit, unreceived=reached.isdisjoint(received))

    def _twin(self, edit: Any, unreceived: bool = False) -> Check:
        return Check(
            self.name, self.stream, edit, self.criterion, self.alpha, route=self.route, unreceived=unreceived
        )

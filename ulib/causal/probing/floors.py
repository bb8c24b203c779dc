"""A test whose verdict must survive the errors of the test itself: those of a fit, and of an editor."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import networkx as nx
import numpy as np

from ulib.causal.graphs import Edge
from ulib.causal.model.encoding import WAY
from ulib.causal.model.scm import Probes
from ulib.causal.probing.checks import EffectCheck
from ulib.causal.probing.scorers import THERE_AND_BACK
from ulib.causal.result import Effect
from ulib.report.verdict import INCONCLUSIVE, LEAK, PASS

_PLACEBO_PROBES = 256
_PROBES_BEFORE_DOUBT = 1_024
_SHAM_EVENTS, _MOST_SHAM_PROBES = 40, 4_096


class FlooredCheck(EffectCheck):
    """A mechanism fitted on finite rows always moves the score a little, and so may any edit of an image.

    The `floor` of a `fitted` test is the effect of shuffled copies of the target. PASS needs the effect to
    stay twice that floor under the tolerance. The `sham_floor` of an `edited` test is the effect of editing
    there and back again. LEAK needs the effect to exceed each floor by the tolerance and by that floor again,
    and to remain when nothing travels along the edges that the table does not show.
    """

    def __init__(
        self, *arguments: Any, fitted: bool, edited: bool, edge_level: float, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        assert self.route
        self.path, self.edge_level = self.route, edge_level
        self.placebo = self._twin(partial(self.stream.scm.placebo, route=self.route)) if fitted else None
        self.sham = self._twin(self._there_and_back) if edited else None
        self.may_accuse = True  # not if real inputs contradict the editor

    @property
    def floor(self) -> float:
        return _measured(self.placebo)

    @property
    def sham_floor(self) -> float:
        return _measured(self.sham)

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
        return self.may_accuse and (not self._firm or self._firm.verdict != PASS)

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
        undecided = self.verdict == INCONCLUSIVE
        # If further probes are like those so far, a floor or an unshown edge will leave it undecided.
        measured = np.isfinite([self.floor, self.sham_floor]).any() and not self._helper()
        between = measured and not self._allows_pass(value) and not self._allows_leak(value)
        stuck = undecided and bool(between or not self.wants_queries)
        by_editor = not self.may_accuse or self.sham_floor > np.nan_to_num(self.floor)
        wants_rows = stuck and not by_editor and self.placebo is not None
        within_sham = stuck and by_editor
        effect = super().effect(is_open and not wants_rows and not within_sham)
        return replace(
            effect,
            floor=self.floor,
            sham=self.sham_floor,
            wants_rows=wants_rows,
            within_sham=within_sham,
            unshown=self._unshown if wants_rows and not self.can_leak else [],
            decided_at=None if undecided else effect.decided_at,
        )

    def queries_needed(self) -> float:
        own = super().queries_needed() if self.probed == INCONCLUSIVE else 0
        if self.placebo and self.placebo.count < _PLACEBO_PROBES:
            return own + _PLACEBO_PROBES - self.placebo.count
        helper = self._helper()
        if helper and helper is self.sham:
            return own + self._sham_probes - helper.count
        return own + (helper.queries_needed() if helper else 0)

    def _helper(self) -> EffectCheck | None:
        """The further test that the verdict is waiting for."""
        if self.probed == INCONCLUSIVE and self.count < _PROBES_BEFORE_DOUBT:
            return None
        noisy = self.criterion.budget.varies  # noise would pass for a floor
        if not noisy and _is_short(self.placebo, _PLACEBO_PROBES):
            return self.placebo
        if self.probed != LEAK or not self.may_accuse:
            return None
        if _is_short(self.sham, self._sham_probes):
            return self.sham
        worth_confirming = self._clears_floor(self.estimate().value)
        return self._firm if worth_confirming and self._firm and self._firm.wants_queries else None

    @cached_property
    def _sham_probes(self) -> int:
        """Enough to meet an artefact many times, even if the whole effect comes from rare, large changes."""
        span = np.ptp(self.criterion.budget.scorer.bounds)
        return int(min(_SHAM_EVENTS * span / self.absolute.estimate.value, _MOST_SHAM_PROBES))

    def _there_and_back(self, probes: Probes) -> np.ndarray:
        inputs = self.edit(probes)
        changed = (inputs != probes.factual).any(axis=1)
        inputs[changed, self.stream.scm.records.position[WAY]] = THERE_AND_BACK
        return inputs

    def _allows_pass(self, effect: float) -> bool:
        return effect + 2 * np.nan_to_num(self.floor) <= self.criterion.tolerance

    def _allows_leak(self, effect: float) -> bool:
        return self._clears_floor(effect) and self.can_leak

    def _clears_floor(self, effect: float) -> bool:
        floor = np.nan_to_num([self.floor, self.sham_floor]).max()
        return effect - floor > max(self.criterion.tolerance, floor)

    @cached_property
    def _unshown(self) -> list[Edge]:
        scm = self.stream.scm
        edges = self.path.carrier(scm.graph, self.criterion.budget.received).edges
        return [edge for edge in edges if not scm.shows(edge, self.edge_level)]

    @cached_property
    def _firm(self) -> EffectCheck | None:
        """The same test along the edges that the table shows."""
        if not self._unshown:
            return None
        scm, received = self.stream.scm, self.criterion.budget.received
        shown = nx.restricted_view(self.path.carrier(scm.graph, received), [], self._unshown)
        reached = {scm.target, *nx.descendants(shown, scm.target)} & self.path.changes(scm.graph)
        edit = partial(scm.inputs, route=self.path, frozen=self._unshown)
        return self._twin(edit, unreceived=reached.isdisjoint(received))

    def _twin(self, edit: Callable[[Probes], np.ndarray], unreceived: bool = False) -> EffectCheck:
        return EffectCheck(
            self.name, self.stream, edit, self.criterion, self.alpha, route=self.route, unreceived=unreceived
        )


def _measured(control: EffectCheck | None) -> float:
    return max(control.estimate().value, 0.0) if control and control.count else np.nan


def _is_short(control: EffectCheck | None, probes: int) -> bool:
    return control is not None and control.count < probes and not control.exhausted

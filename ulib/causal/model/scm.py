"""Probes, and the rows that the model would have seen had the target been different along some paths."""

import copy
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial

import networkx as nx
import numpy as np
from pandas.api.types import is_integer_dtype

from ulib.causal.graphs import Edge
from ulib.causal.model.columns import CATEGORICAL, CONTINUOUS, MISSING
from ulib.causal.model.dependence import edge_p_value, holm
from ulib.causal.model.encoding import Records
from ulib.causal.model.mechanisms import GIVEN, Additive, Equation, Mechanism, fit_mechanism
from ulib.causal.model.routes import DIRECT, FIRST_HOP, SINGLE, TOTAL, Route
from ulib.data.tables import find_column
from ulib.errors import UlibError

Ranges = Mapping[str, tuple[float, float]]
CHUNK = 1024
_DECOYS, _DECOY_FEATURES = 8, 32


@dataclass(eq=False)
class Probes:
    """Rows of the table, another value of the target for each, and the seed of their noise."""

    rows: np.ndarray
    factual: np.ndarray
    old: np.ndarray
    new: np.ndarray
    seed: tuple[int, ...]
    place: int | np.ndarray  # the column that takes the new value
    noise: dict[Mechanism, np.ndarray] = field(default_factory=dict)

    def assign(self, rows: np.ndarray, values: np.ndarray) -> None:
        rows[np.arange(len(rows)), self.place] = values

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([*self.seed, purpose])


class CausalModel:
    """A structural causal model of the target's descendants. Other columns never move, so need none."""

    def __init__(
        self,
        records: Records,
        graph: nx.DiGraph,
        target: str,
        *,
        shift: float | None = None,
        equations: Mapping[str, Equation] | None = None,
        limits: Ranges | None = None,
    ) -> None:
        self.records, self.graph, self.target, self.shift = records, graph, target, shift
        self.limits = {find_column(records.columns, name): ends for name, ends in (limits or {}).items()}
        for name, ends in self.limits.items():
            if records.columns[name].cells is not None or np.shape(ends) != (2,) or not ends[0] < ends[1]:
                raise UlibError(f"The limits of {name!r} must be (lowest, highest), for a column of numbers.")
        self.moved = self.clipped = 0
        self._check_target()
        given = {find_column(graph, name): equation for name, equation in (equations or {}).items()}
        # Shared with the models under other graphs, and keyed by a column and its causes.
        self._fitted: dict[tuple[str, frozenset[str]], Mechanism] = {}
        self._p_value = lru_cache(None)(partial(edge_p_value, records))
        self._fit(given)

    def under(self, graph: nx.DiGraph, records: Records | None = None) -> "CausalModel":
        """The same data under another graph. Columns that keep their causes keep their mechanisms."""
        other = copy.copy(self)
        other.graph, other.records = graph, records or self.records
        vars(other).pop("_with_decoys", None)
        other._fit({})
        return other

    def _fit(self, equations: Mapping[str, Equation]) -> None:
        records, graph, target = self.records, self.graph, self.target
        reached = nx.descendants(graph, target)
        self.mechanisms = dict[str, Mechanism]()
        for node in (node for node in nx.topological_sort(graph) if node in reached):
            parents = list(graph.predecessors(node))
            if (key := (node, frozenset(parents))) not in self._fitted:
                self._fitted[key] = fit_mechanism(records, node, parents, equations.get(node))
            self.mechanisms[node] = self._fitted[key]
        self.estimated = {node for node, mechanism in self.mechanisms.items() if mechanism.learner != GIVEN}
        self._own_mechanism = None
        if self.shift is None and records.columns[target].kind == CONTINUOUS and graph.in_degree(target):
            causes = list(graph.predecessors(target))
            self._own_mechanism = Additive(records, target, causes, equations.get(target))

    def shows(self, edge: Edge, level: float) -> bool:
        """Whether the table shows the edge, at `level` for all first hops, and again for all later edges."""
        fitted = [
            (cause, node)
            for node in self.mechanisms
            if node in self.estimated
            for cause in self.mechanisms[node].parents
        ]
        if edge not in fitted:
            return True
        if edge[0] != self.target:
            return self._edge_p_value(edge) * sum(cause in self.mechanisms for cause, _ in fitted) < level
        hops = [hop for hop in fitted if hop[0] == self.target]
        return holm([self._edge_p_value(hop) for hop in hops])[hops.index(edge)] < level

    def _edge_p_value(self, edge: Edge) -> float:
        return self._p_value(*edge, tuple(sorted(set(self.graph.predecessors(edge[1])) - {edge[0]})))

    def probes(self, rows: np.ndarray, seed: tuple[int, ...]) -> Probes:
        factual = self.records.values[rows]
        old = self.records.of(self.target, factual)
        new = self._intervene(factual, old, np.random.default_rng([*seed, 1]))
        return Probes(rows, factual, old, new, seed, self.records.position[self.target])

    def inputs(self, probes: Probes, route: Route, frozen: Collection[Edge] = ()) -> np.ndarray:
        """The model's inputs when the new value travels along `route`, but along no `frozen` edge."""
        position = self.records.position
        inputs = probes.factual.copy()
        if route.kind in (DIRECT, SINGLE):
            probes.assign(inputs, probes.new)
            for node in route.nodes[1:]:
                values = self._respond(node, inputs, probes, frozen)
                inputs = probes.factual.copy()
                inputs[:, position[node]] = values
            return inputs
        for node in self.mechanisms:
            carried = route.kind != FIRST_HOP or node == route.nodes[1]
            probes.assign(inputs, probes.new if carried else probes.old)
            inputs[:, position[node]] = self._respond(node, inputs, probes, frozen)
        probes.assign(inputs, probes.new if route.kind == TOTAL else probes.old)
        if route.kind in (TOTAL, FIRST_HOP):
            return inputs
        return np.where(np.arange(inputs.shape[1]) == position[route.nodes[1]], inputs, probes.factual)

    def placebo(self, probes: Probes, route: Route) -> np.ndarray:
        """The inputs when the new value goes to a shuffled copy of the target, which moves nothing."""
        model, width = self._with_decoys, probes.factual.shape[1]
        decoys = model.records.values.shape[1] - width
        factual = np.column_stack([probes.factual, *[probes.old] * decoys])
        place = width + probes.rows % decoys  # a row that comes again then costs no query
        return model.inputs(replace(probes, factual=factual, place=place, noise={}), route)[:, :width]

    @cached_property
    def _with_decoys(self) -> "CausalModel":
        """The first hops fitted again, with shuffled copies of the target beside their real causes."""
        records = self.records
        graph = self.graph.copy()
        features = records.features(records.sample(1), [self.target]).size
        room = min(len(records.fitting) // 25, _DECOY_FEATURES) // features
        decoys = [f"\0{number}" for number in range(np.clip(room, 1, _DECOYS))]
        hops = [hop for hop in self.graph[self.target] if hop in self.estimated]
        graph.add_edges_from((decoy, hop) for hop in hops for decoy in decoys)
        return self.under(graph, records.with_shuffled(self.target, decoys))

    def _respond(self, node: str, causes: np.ndarray, probes: Probes, frozen: Collection[Edge]) -> np.ndarray:
        """A row whose causes did not move keeps its value exactly."""
        mechanism, position = self.mechanisms[node], self.records.position
        if still := [position[cause] for cause, effect in frozen if effect == node]:
            causes = np.where(np.isin(np.arange(causes.shape[1]), still), probes.factual, causes)
        parents = [position[parent] for parent in mechanism.parents]
        moved = (causes[:, parents] != probes.factual[:, parents]).any(axis=1)
        values = probes.factual[:, position[node]].copy()
        if moved.any():
            if mechanism not in probes.noise:
                rng = probes.rng(zlib.crc32(node.encode()))
                probes.noise[mechanism] = mechanism.abduct(probes.factual, rng)
            values[moved] = self._clip(node, mechanism.respond(causes[moved], probes.noise[mechanism][moved]))
        return values

    def _clip(self, node: str, values: np.ndarray) -> np.ndarray:
        """To the declared limits or else, unless an equation is given, to what the column can hold."""
        if node not in self.limits and node not in {self.target, *self.estimated}:
            return values
        ends = self.limits.get(node, self.records.columns[node].possible)
        clipped = np.where(values == MISSING, MISSING, values.clip(*ends))
        if node in self.limits:
            self.moved += len(values)
            self.clipped += int((clipped != values).sum())
        return clipped

    def _intervene(self, factual: np.ndarray, old: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        column = self.records.columns[self.target]
        if self.shift is not None:
            return self._clip(self.target, old + self.shift)
        if self._own_mechanism:
            donors = self.records.values[rng.choice(self.records.fitting, len(old))]
            new = self._own_mechanism.respond(factual, self._own_mechanism.abduct(donors, rng))
            return new.clip(column.support[0], column.support[-1])
        # Another level, in proportion to its count: the same value would dilute the effect.
        level = np.searchsorted(column.support, old)
        upper = np.cumsum(column.counts)
        own = column.counts[level]
        draw = rng.integers(upper[-1] - own)
        return column.support[np.searchsorted(upper, draw + own * (draw >= upper[level] - own), side="right")]

    def _check_target(self) -> None:
        column = self.records.columns[self.target]
        if len(column.support) < 2:
            raise UlibError(
                f"The target {self.target!r} is constant: it is {column.text(column.support[0])} in every "
                "complete row. Give a table in which it varies."
            )
        if self.shift is None:
            return
        if column.levels is not None or column.kind == CATEGORICAL or len(column.support) == 2:
            raise UlibError(f"{self.target!r} is not a quantity, so it cannot be shifted. Leave out `shift`.")
        whole = is_integer_dtype(column.dtype)
        if not np.isfinite(self.shift) or self.shift == 0 or (whole and self.shift % 1):
            kind = "whole number" if whole else "number"
            raise UlibError(f"The shift of {self.target!r} must be a {kind} other than 0, not {self.shift}.")


class Stream:
    """An endless sequence of probes from some rows, or one probe a row. Tests read it in the same order."""

    def __init__(self, scm: CausalModel, rows: np.ndarray, seed: tuple[int, ...], once: bool) -> None:
        self.scm, self.rows = scm, rows
        self.length = len(rows) if once else np.inf
        self.chunk = lru_cache(4)(partial(_chunk, scm, rows, seed, once))


def _chunk(scm: CausalModel, rows: np.ndarray, seed: tuple[int, ...], once: bool, number: int) -> Probes:
    seed = (*seed, number)
    if once:
        return scm.probes(rows[number * CHUNK : (number + 1) * CHUNK], seed)
    return scm.probes(np.random.default_rng([*seed, 0]).choice(rows, CHUNK), seed)

"""Probes, and the rows that the model would have seen had the target been different along some paths."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial

import networkx as nx
import numpy as np

from ulib.causal.model.encoding import CATEGORICAL, CONTINUOUS, Records
from ulib.causal.model.mechanisms import Additive, Equation, Mechanism, fit_mechanism
from ulib.causal.model.routes import DIRECT, FIRST_HOP, SINGLE, TOTAL, Route
from ulib.data.tables import find_column
from ulib.errors import UlibError

Ranges = Mapping[str, tuple[float, float]]
CHUNK = 1024


@dataclass(eq=False)
class Probes:
    """Rows of the table, another value of the target for each, and the seed of their noise."""

    rows: np.ndarray
    factual: np.ndarray
    old: np.ndarray
    new: np.ndarray
    seed: tuple[int, ...]
    noise: dict[Mechanism, np.ndarray] = field(default_factory=dict)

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
        fitted: Mapping[str, Mechanism] | None = None,
    ) -> None:
        self.records, self.graph, self.target, self.shift = records, graph, target, shift
        self.limits = {find_column(records.columns, name): ends for name, ends in (limits or {}).items()}
        for name, ends in self.limits.items():
            if records.columns[name].levels is not None or np.shape(ends) != (2,) or not ends[0] < ends[1]:
                raise UlibError(f"The limits of {name!r} must be (lowest, highest), for a column of numbers.")
        self.moved = self.clipped = 0
        self._check_target()
        given = {find_column(graph, name): equation for name, equation in (equations or {}).items()}

        def mechanism(node: str) -> Mechanism:
            parents = list(graph.predecessors(node))
            if fitted and node in fitted and set(fitted[node].parents) == set(parents):
                return fitted[node]
            return fit_mechanism(records, node, parents, given.get(node))

        reached = nx.descendants(graph, target)
        self.mechanisms = {node: mechanism(node) for node in nx.topological_sort(graph) if node in reached}
        self._own_mechanism = None
        if shift is None and records.columns[target].kind == CONTINUOUS and graph.in_degree(target):
            self._own_mechanism = Additive(
                records, target, list(graph.predecessors(target)), given.get(target)
            )

    def under(self, graph: nx.DiGraph) -> "CausalModel":
        """The same data under another graph. Columns that keep their causes keep their mechanisms."""
        return CausalModel(
            self.records, graph, self.target, shift=self.shift, limits=self.limits, fitted=self.mechanisms
        )

    def probes(self, rows: np.ndarray, seed: tuple[int, ...]) -> Probes:
        factual = self.records.values[rows]
        old = self.records.of(self.target, factual)
        return Probes(
            rows, factual, old, self._intervene(factual, old, np.random.default_rng([*seed, 1])), seed
        )

    def inputs(self, probes: Probes, route: Route) -> np.ndarray:
        """The model's inputs when the new value travels along `route` and the old one everywhere else."""
        position, inputs = self.records.position, probes.factual.copy()
        if route.kind in (DIRECT, SINGLE):
            value = probes.new
            for cause, node in zip(route.nodes, route.nodes[1:], strict=False):
                causes = probes.factual.copy()
                causes[:, position[cause]] = value
                value = self._respond(node, causes, probes)
            inputs[:, position[route.nodes[-1]]] = value
            return inputs
        for node in self.mechanisms:
            carried = route.kind != FIRST_HOP or node == route.nodes[1]
            inputs[:, position[self.target]] = probes.new if carried else probes.old
            inputs[:, position[node]] = self._respond(node, inputs, probes)
        inputs[:, position[self.target]] = probes.new if route.kind == TOTAL else probes.old
        if route.kind in (TOTAL, FIRST_HOP):
            return inputs
        return np.where(np.arange(inputs.shape[1]) == position[route.nodes[1]], inputs, probes.factual)

    def _respond(self, node: str, causes: np.ndarray, probes: Probes) -> np.ndarray:
        """A row whose causes did not move keeps its value exactly."""
        mechanism, position = self.mechanisms[node], self.records.position
        parents = [position[parent] for parent in mechanism.parents]
        moved = (causes[:, parents] != probes.factual[:, parents]).any(axis=1)
        values = probes.factual[:, position[node]].copy()
        if moved.any():
            if mechanism not in probes.noise:
                probes.noise[mechanism] = mechanism.abduct(
                    probes.factual, probes.rng(zlib.crc32(node.encode()))
                )
            values[moved] = self._clip(node, mechanism.respond(causes[moved], probes.noise[mechanism][moved]))
        return values

    def _clip(self, node: str, values: np.ndarray) -> np.ndarray:
        if node not in self.limits:
            return values
        clipped = values.clip(*self.limits[node])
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
        level, upper = np.searchsorted(column.support, old), np.cumsum(column.counts)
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
        if not np.isfinite(self.shift) or self.shift == 0 or (column.whole and self.shift % 1):
            kind = "whole number" if column.whole else "number"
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

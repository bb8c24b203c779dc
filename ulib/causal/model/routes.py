"""The sets of paths from the target to the model that can be tested, and their names."""

from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import networkx as nx

from ulib.data.tables import find_column
from ulib.errors import UlibError

MAX_PATHS = 256
TOTAL, DIRECT, FIRST_HOP, SINGLE, ENTRY = "total", "direct", "first hop", "single", "entry"


class Route(NamedTuple):
    """Every path, the direct one, those that start or end with one column, or a single path."""

    kind: str
    nodes: tuple[str, ...]

    @property
    def name(self) -> str:
        if self.kind in (TOTAL, DIRECT):
            return self.kind
        if self.kind == ENTRY:
            return f"{self.nodes[0]} -> ... -> {self.nodes[1]} -> model"
        return " -> ".join(self.nodes) + (" -> model" if self.kind == SINGLE else "")

    def changes(self, graph: nx.DiGraph) -> set[str]:
        """The columns in which the model may see a difference."""
        last = self.nodes[-1]
        return {last} | (nx.descendants(graph, last) if self.kind in (TOTAL, FIRST_HOP) else set())

    def carrier(self, graph: nx.DiGraph, received: Collection[str]) -> nx.DiGraph:
        """The edges along which the new value can reach a column that the model receives."""
        target = self.nodes[0]
        ends = self.changes(graph) & set(received)
        if self.kind in (DIRECT, SINGLE):
            return nx.path_graph(self.nodes, nx.DiGraph)
        onward = self.changes(graph) if self.kind == FIRST_HOP else nx.descendants(graph, target)
        useful = onward & ends.union(*(nx.ancestors(graph, end) for end in ends))
        carrier = graph.subgraph({target, *useful}).copy()
        if self.kind == FIRST_HOP:
            carrier.remove_edges_from((target, node) for node in useful - {self.nodes[1]})
        return carrier

    def witness(self, graph: nx.DiGraph) -> str | None:
        """A mediator that must pass on the new value along one edge and the old one along another.

        No experiment can identify such an effect (Avin, Shpitser and Pearl, 2005).
        """
        if self.kind == SINGLE:
            mediators = self.nodes[1:]
            return mediators[0] if graph.out_degree(mediators[0]) else None
        if self.kind == ENTRY:
            target, column = self.nodes
            between = nx.descendants(graph, target) & nx.ancestors(graph, column)
            candidates = [node for node in graph if node in between] or [column]
            return candidates[0] if graph.out_degree(candidates[0]) else None
        return None


def standard_routes(graph: nx.DiGraph, target: str) -> list[Route]:
    """The total, then the direct path and a bundle for each first hop, which share out every path."""
    hops = [Route(FIRST_HOP, (target, child)) for child in graph[target]]
    return [Route(TOTAL, (target,)), Route(DIRECT, (target,)), *hops]


def count_paths(graph: nx.DiGraph, target: str) -> int:
    onward: dict[str, int] = {}
    for node in reversed(list(nx.topological_sort(graph))):
        onward[node] = 1 + sum(onward[child] for child in graph[node])
    return onward[target]


def named_routes(names: Iterable[str], graph: nx.DiGraph, target: str) -> list[Route]:
    """The routes with these names. `all` is every single path, and `entries` every last column."""
    routes: list[Route] = []
    for name in [names] if isinstance(names, str) else names:
        if name == "all":
            if (count := count_paths(graph, target)) > MAX_PATHS:
                raise UlibError(
                    f"{target!r} has {count:,} paths to the model, and the limit is {MAX_PATHS}. "
                    "Name the paths that matter, or test `entries`."
                )
            routes += _single_paths(graph, (target,))
        elif name == "entries":
            reached = nx.descendants(graph, target)
            routes += [Route(ENTRY, (target, node)) for node in graph if node in reached]
        else:
            routes.append(_route(name, graph, target))
    routes = list(dict.fromkeys(routes))
    if len(routes) > MAX_PATHS:
        raise UlibError(f"{len(routes)} paths were asked for, and the limit is {MAX_PATHS}. Name fewer.")
    return routes


def _single_paths(graph: nx.DiGraph, walked: tuple[str, ...]) -> Iterator[Route]:
    yield Route(SINGLE if walked[1:] else DIRECT, walked)
    for child in graph[walked[-1]]:
        yield from _single_paths(graph, (*walked, child))


def _route(name: str, graph: nx.DiGraph, target: str) -> Route:
    if name in (TOTAL, DIRECT):
        return Route(name, (target,))
    steps = [step.strip() for step in name.replace("→", "->").split("->")]
    to_model = len(steps) > 1 and steps[-1] == "model" and (len(steps) > 2 or "model" not in graph)
    merged = graph.graph.get("merged", {})  # a dummy's name stands for its category
    named = [find_column([*graph, *merged], step) for step in steps[: len(steps) - to_model] if step != "..."]
    nodes = tuple(merged.get(node, node) for node in named)
    if nodes[:1] == (target,):
        if "..." in steps and len(nodes) == 2 and nodes[1] in nx.descendants(graph, target):
            return Route(ENTRY, nodes)
        if "..." not in steps and all(graph.has_edge(*edge) for edge in pairwise(nodes)):
            return Route(DIRECT if len(nodes) == 1 else SINGLE if to_model or nodes[2:] else FIRST_HOP, nodes)
    choices = ", ".join(route.name for route in standard_routes(graph, target)[1:])
    raise UlibError(f"{name!r} is not a path from {target!r} in the graph. Its first hops are: {choices}.")

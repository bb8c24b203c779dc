"""Graphs from data: discovery with LiNGAM, plausible edits of a given graph, and falsification with DoWhy."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import permutations, product
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import chdtrc

from ulib.causal.graphs import Edge, merge_nodes, nodes_and_edges, read_graph
from ulib.causal.model.columns import CATEGORICAL
from ulib.causal.model.dependence import whitening
from ulib.causal.model.encoding import Records
from ulib.data.tables import find_column
from ulib.errors import UlibError

MAX_LEARNED_NODES = 30
_ROWS = 2_000
_SMALLEST_EDGE = 0.05
_BOOTSTRAPS, _BOOTSTRAPS_KEPT = 10, 3


class Knowledge:
    """Edges that the user forbids or requires. In a forbidden edge, `*` stands for every column."""

    def __init__(self, forbidden: Iterable[Any], required: Iterable[Any], records: Records) -> None:
        columns = list(records.dtypes)

        def matches(name: str) -> Sequence[str]:
            return records.variables(columns if name == "*" else [find_column(columns, name)])

        def listed(edges: Iterable[Any]) -> list[Any]:
            items = [edges] if isinstance(edges, str) else edges
            return [f'"*"{item.strip()[1:]}' if str(item).strip()[:1] == "*" else item for item in items]

        self.required = merge_nodes(
            read_graph(listed(required), columns), records.merged, list(records.columns)
        )
        self.forbidden = {
            (cause, effect)
            for first, second in nodes_and_edges(listed(forbidden), columns)[1]
            for cause, effect in product(matches(first), matches(second))
            if cause != effect
        }
        if both := [edge for edge in self.required.edges if edge in self.forbidden]:
            raise UlibError(f"{' -> '.join(both[0])} is both required and forbidden. Choose one.")

    def fixes(self, cause: str, effect: str) -> bool:
        """Whether the user has said that this edge cannot run the other way."""
        return self.required.has_edge(cause, effect) or (effect, cause) in self.forbidden


def discover(records: Records, knowledge: Knowledge, rows: np.ndarray) -> nx.DiGraph:
    """DirectLiNGAM over the columns that have an order. Others join only through required edges."""
    values = records.values[rows[:_ROWS]]
    ordered = [name for name, column in records.columns.items() if column.kind != CATEGORICAL]
    views = {name: records.features(values, [name])[:, 0] for name in ordered}
    names = [name for name in ordered if np.ptp(views[name])]
    if not 2 <= len(names) <= MAX_LEARNED_NODES:
        raise UlibError(
            f"LiNGAM needs 2 to {MAX_LEARNED_NODES} columns of numbers, and the table has {len(names)}. "
            "Give a graph, or choose the `columns`."
        )
    x = np.column_stack([views[name] for name in names])
    # LiNGAM's prior knowledge is about paths, so an edge is ruled out that way only once it has appeared.
    ruled_out: set[Edge] = set()
    found = _lingam(x, names, knowledge.required, ruled_out)
    while broken := (set(found) & knowledge.forbidden) - ruled_out:
        ruled_out |= broken
        found = _lingam(x, names, knowledge.required, ruled_out)
    graph = knowledge.required.copy()
    graph.add_nodes_from(names)
    for cause, effect in found:
        if (cause, effect) not in knowledge.forbidden and not nx.has_path(graph, effect, cause):
            graph.add_edge(cause, effect)
    return read_graph(graph, list(records.columns))


def bootstrap_graphs(records: Records, knowledge: Knowledge, seed: int) -> list[nx.DiGraph]:
    """The graphs that LiNGAM finds most often in resampled rows."""
    rng = np.random.default_rng(seed)
    rows = records.fitting[:_ROWS]
    graphs = [discover(records, knowledge, rng.choice(rows, len(rows))) for _ in range(_BOOTSTRAPS)]
    by_edges = {tuple(graph.edges): graph for graph in graphs}
    counts = Counter(tuple(graph.edges) for graph in graphs)
    return [by_edges[edges] for edges, _ in counts.most_common(_BOOTSTRAPS_KEPT)]


def _lingam(x: np.ndarray, names: list[str], required: nx.DiGraph, ruled_out: set[Edge]) -> list[Edge]:
    with warnings.catch_warnings(action="ignore"):
        from lingam import DirectLiNGAM

        prior = np.full((len(names), len(names)), -1)  # entry [i, j] is about j -> i
        for edges, known in ((ruled_out, 0), (required.edges, 1)):
            for cause, effect in edges:
                if cause in names and effect in names:
                    prior[names.index(effect), names.index(cause)] = known
        try:
            weights = DirectLiNGAM(prior_knowledge=prior).fit(x).adjacency_matrix_
        except (ValueError, IndexError) as error:
            raise UlibError(
                f"LiNGAM found no order of the columns ({error}). Forbid fewer edges, leave out columns that "
                "copy others, or give a graph."
            ) from error
    return [(names[j], names[i]) for i, j in zip(*np.nonzero(abs(weights) > _SMALLEST_EDGE), strict=True)]


class _Linear:
    """Linear relations among the ranks of the columns, with an indicator for each common category."""

    def __init__(self, records: Records, names: Sequence[str]) -> None:
        values = records.values[records.fitting[:_ROWS]]
        blocks = [pd.DataFrame(records.features(values, [name])).rank(pct=True).to_numpy() for name in names]
        ends = np.cumsum([block.shape[1] for block in blocks])
        self.places = dict(zip(names, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        self.covariance = np.atleast_2d(np.cov(np.hstack(blocks).T))
        self.count = len(values)

    def dependence(self, first: str, second: str, given: Iterable[str]) -> tuple[float, int]:
        """Pillai's statistic for the partial canonical correlations, and its degrees of freedom."""
        pair = np.append(self.places[first], self.places[second])
        split = len(self.places[first])
        known = np.array([place for name in given for place in self.places[name]], dtype=int)
        across = self.covariance[np.ix_(pair, known)]
        explained = across @ np.linalg.solve(
            self.covariance[np.ix_(known, known)] + 1e-12 * np.eye(len(known)), across.T
        )
        rest = self.covariance[np.ix_(pair, pair)] - explained
        left = whitening(rest[:split, :split])
        right = whitening(rest[split:, split:])
        correlations = left.T @ rest[:split, split:] @ right
        return float((self.count - len(known)) * (correlations**2).sum()), correlations.size


def plausible_edits(
    records: Records, graph: nx.DiGraph, target: str, knowledge: Knowledge, count: int
) -> list[nx.DiGraph]:
    """The graphs one edge away, near the target, that the data support best by a linear BIC."""
    linear = _Linear(records, list(graph))
    moved = nx.descendants(graph, target) | {target}

    def gain(cause: str, effect: str) -> float:
        statistic, freedom = linear.dependence(cause, effect, set(graph.predecessors(effect)) - {cause})
        return statistic - freedom * np.log(linear.count)

    edits: list[tuple[float, list[Edge], list[Edge]]] = []
    for cause, effect in permutations(graph, 2):
        if cause in moved and graph.has_edge(cause, effect):
            edits.append((-gain(cause, effect), [(cause, effect)], []))
        if graph.has_edge(effect, cause) and cause in moved:
            edits.append((gain(cause, effect) - gain(effect, cause), [(effect, cause)], [(cause, effect)]))
        elif not graph.has_edge(cause, effect) and (cause in moved or effect in moved - {target}):
            edits.append((gain(cause, effect), [], [(cause, effect)]))
    chosen: list[nx.DiGraph] = []
    for _, removed, added in sorted(edits, key=lambda edit: -round(edit[0], 6)):
        if len(chosen) == count:
            break
        edited = graph.copy()
        edited.remove_edges_from(removed)
        edited.add_edges_from(added)
        permitted = not knowledge.forbidden & set(added) and not set(removed) & set(knowledge.required.edges)
        if permitted and nx.is_directed_acyclic_graph(edited):
            chosen.append(edited)
    return chosen


def difference(graph: nx.DiGraph, other: nx.DiGraph) -> str:
    """How `other` departs from `graph`, in words."""
    added = [edge for edge in other.edges if not graph.has_edge(*edge)]
    removed = [edge for edge in graph.edges if not other.has_edge(*edge) and edge[::-1] not in added]
    changes = [f"{'reversed to' if graph.has_edge(b, a) else 'with'} {a} -> {b}" for a, b in added]
    changes += [f"without {a} -> {b}" for a, b in removed]
    return ", ".join(changes[:4]) + (f" and {len(changes) - 4} more changes" if changes[4:] else "")


def falsification(records: Records, graph: nx.DiGraph, seed: int) -> str:
    """`falsified`, `not falsified` or `uninformative`, by the permutation test of Eulig and others (2023)."""
    if not 3 <= len(graph) <= MAX_LEARNED_NODES:
        return "uninformative"
    names = list(graph)
    linear = _Linear(records, list(graph))

    def p_value(first: np.ndarray, second: np.ndarray, given: np.ndarray | None = None) -> float:
        known = [] if given is None else [names[place] for place in given.ravel()]
        statistic, freedom = linear.dependence(names[first.item()], names[second.item()], known)
        return float(chdtrc(freedom, statistic)) if freedom else 1.0

    # DoWhy hands the test its columns without their names, so each column holds just its position.
    positions = pd.DataFrame([range(len(names))], columns=names)
    state = np.random.get_state()  # noqa: NPY002 (DoWhy draws from the global generator)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    try:
        with warnings.catch_warnings(action="ignore"):
            from dowhy.gcm.falsify import falsify_graph

            result = falsify_graph(
                graph,
                positions,
                independence_test=p_value,
                conditional_independence_test=p_value,
                n_permutations=40,
                show_progress_bar=False,
                n_jobs=1,
            )
    finally:
        np.random.set_state(state)  # noqa: NPY002
    return "falsified" if result.falsified else "not falsified" if result.falsifiable else "uninformative"

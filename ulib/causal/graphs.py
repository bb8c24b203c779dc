"""Causal graphs from objects and files, checked against a table's columns."""

import contextlib
import io
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, product
from pathlib import Path
from typing import Any, TypeAlias

import networkx as nx

from ulib.data.tables import find_column
from ulib.errors import UlibError
from ulib.files import read_text

Graph: TypeAlias = nx.DiGraph | Iterable[Any] | str | os.PathLike[str]
Edge = tuple[str, str]

MAX_NODES, MAX_EDGES, MAX_FILE_BYTES = 200, 2_000, 2**20
_ARROW = re.compile(r"\s*(<-+|←|[-–—=]+>|[→⟶])\s*")
_FORMS = "Write one edge a line, as `cause -> effect`, or give a DOT or GML file."


def read_graph(source: Graph, columns: Sequence[str], label: str | None = None) -> nx.DiGraph:
    """An acyclic graph whose nodes are spelt and ordered as `columns`. The label, a sink, is left out."""
    nodes, edges = nodes_and_edges(source, columns)
    mentioned = dict.fromkeys([*nodes, *(node for edge in edges for node in edge)])
    _check_size(len(mentioned), len(set(edges)))
    spelling = {node: _column(node, columns) for node in mentioned}
    order = {name: place for place, name in enumerate(columns)}
    graph = nx.DiGraph()
    graph.add_nodes_from(sorted(set(spelling.values()), key=order.__getitem__))
    named = [(spelling[cause], spelling[effect]) for cause, effect in edges]
    graph.add_edges_from(sorted(named, key=lambda edge: (order[edge[0]], order[edge[1]])))
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [cause for cause, _ in nx.find_cycle(graph)]
        raise UlibError(f"The graph has a cycle: {' -> '.join([*cycle, cycle[0]])}. Remove one of its edges.")
    if label in graph:
        if effects := list(graph.successors(label)):
            raise UlibError(
                f"The label {label!r} cannot be a cause, but the graph has {label} -> {effects[0]}. "
                "Remove that edge, and join the label's own causes to that column if they reach it."
            )
        graph.remove_node(label)
    return graph


def nodes_and_edges(source: Graph, columns: Sequence[str]) -> tuple[list[str], list[Edge]]:
    """What `source` lists, as it is spelt there."""
    if isinstance(source, nx.Graph):
        if not source.is_directed():
            raise UlibError("The graph is undirected. Say which way each edge runs, as a directed graph.")
        return [str(node) for node in source], [(str(cause), str(effect)) for cause, effect in source.edges()]
    if isinstance(source, str) and ("->" in source or "\n" in source):
        return _parse(source, "The graph", columns)
    if isinstance(source, str | os.PathLike):
        return _parse(_read(Path(source).expanduser()), Path(source).name, columns)
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise UlibError(
            f"A graph is a networkx DiGraph, a list of edges or a path, not {type(source).__name__}."
        )
    items = list(source)
    nodes, edges = _parse_lines([item for item in items if isinstance(item, str)], "The graph", columns)
    for item in items:
        if not isinstance(item, str):
            if not isinstance(item, Sequence) or len(item) != 2:
                raise UlibError(f"{item!r} is not an edge. Give each as a pair: (cause, effect).")
            edges.append((str(item[0]), str(item[1])))
    return nodes, edges


def _check_size(nodes: int, edges: int) -> None:
    if nodes > MAX_NODES or edges > MAX_EDGES:
        raise UlibError(
            f"The graph is past the limit of {MAX_NODES} nodes and {MAX_EDGES:,} edges. "
            "Keep the target, its causes and effects, and the columns that the model reads."
        )


def _column(node: str, columns: Sequence[str]) -> str:
    try:
        return find_column(columns, node)
    except UlibError as error:
        message = str(error).replace("Unknown column", "Unknown node", 1)
        raise UlibError(f"{message} Every node of the graph is a column; the model needs no node.") from None


def _read(file: Path) -> str:
    return read_text(file, limit=MAX_FILE_BYTES, advice=_FORMS)


def _parse(text: str, where: str, columns: Sequence[str]) -> tuple[list[str], list[Edge]]:
    text = re.sub(r"[“”„]", '"', re.sub("[\ufeff\u200b]", "", text)).replace("\xa0", " ")
    text = "\n".join(text.splitlines())
    if re.search(r"(?m)^\s*graph\s*\[\s*(\w+\s+\S+\s+)*?(node|edge)\s*\[", text) and "->" not in text:
        nodes, edges = _parse_gml(text, where)
    elif re.search(r'(?im)^[ \t]*(strict\s+)?(di)?graph\b\s*("[^"]*"|\w*)\s*\{', text):
        nodes, edges = _parse_dot(text, where, columns)
    else:
        nodes, edges = _parse_lines(text.splitlines(), where, columns)
    if not nodes and not edges:
        raise UlibError(f"{where} names no node. {_FORMS}")
    return nodes, edges


def _parse_gml(text: str, where: str) -> tuple[list[str], list[Edge]]:
    try:
        graph = nx.parse_gml(text, label=None)
    except (nx.NetworkXError, TypeError, AttributeError) as error:
        raise UlibError(f"{where} is not valid GML ({error}). Correct it, or save it again.") from error
    if not graph.is_directed():
        raise UlibError(f"{where} is an undirected graph. Add `directed 1`, with each source a cause.")
    names = {node: str(about.get("label", about.get("name", node))) for node, about in graph.nodes.items()}
    return list(names.values()), [(names[cause], names[effect]) for cause, effect in graph.edges()]


def _parse_dot(text: str, where: str, columns: Sequence[str]) -> tuple[list[str], list[Edge]]:
    import pydot

    _check_size(0, text.count("->"))  # the parser is slow, so count first
    with contextlib.redirect_stdout(io.StringIO()) as complaint, warnings.catch_warnings(action="ignore"):
        try:
            parsed = pydot.graph_from_dot_data(text)
        except RecursionError:
            parsed = None
    if not parsed or len(parsed) > 1:
        detail = (complaint.getvalue().strip().splitlines() or ["it must hold one graph"])[-1]
        raise UlibError(f"{where} is not valid DOT: {detail}. Correct it, or save it again.")
    if str(parsed[0].get_type()).lower() != "digraph" or re.search(r"[\w\"]\s*--\s*[\w\"]", _bare(text)):
        raise UlibError(f"{where} has undirected edges. Write `digraph`, and `cause -> effect`.")
    labels: dict[str, str | None] = {}
    edges: list[Edge] = []

    def members(part: Any) -> Iterator[str]:
        """The nodes of an edge's end or of a subgraph, noting its labels and edges on the way."""
        if not isinstance(part, Mapping):
            yield _unquoted(re.sub(r'(:\w+)+$(?<!")', "", str(part)))
            return
        for name, entries in part["nodes"].items():
            if name.lower() not in ("node", "edge", "graph", '"\\n"'):
                for entry, node in product(entries, members(name)):
                    labels[node] = entry["attributes"].get("label") or labels.get(node)
                    yield node
        for entry in (entry for entries in part["edges"].values() for entry in entries):
            causes, effects = (list(members(end)) for end in entry["points"])
            edges.extend(product(causes, effects))
            yield from causes + effects
        for entry in (entry for entries in part["subgraphs"].values() for entry in entries):
            yield from members(entry)

    nodes = dict.fromkeys(members(parsed[0].obj_dict))
    names = {
        node: node if _is_column(node, columns) else _unquoted(labels.get(node) or node) for node in nodes
    }
    return list(names.values()), [(names[cause], names[effect]) for cause, effect in edges]


def _bare(dot: str) -> str:
    return re.sub(r'(?s)"(\\.|[^"\\])*"|/\*.*?\*/|(//|#)[^\n]*', '""', dot)


def _parse_lines(lines: Sequence[str], where: str, columns: Sequence[str]) -> tuple[list[str], list[Edge]]:
    nodes: list[str] = []
    edges: list[Edge] = []
    known = set(columns)
    for number, line in enumerate(lines, 1):
        if line.strip() in known:
            nodes.append(line.strip())
            continue
        uncommented = re.sub(r"(^|\s)(#|//).*|^\s*[-*•]\s+(?!-+>)", "", line)
        for statement in filter(None, (part.strip(" \t,") for part in uncommented.split(";"))):
            parts = _ARROW.split(statement)
            groups = [[part] if part in known else _listed(part) for part in parts[::2]]
            if not all(groups) or (len(groups) == 1 and not _is_column(_unquoted(statement), columns)):
                if len(groups) == 1 and re.fullmatch(r"\w+", statement):
                    _column(statement, columns)
                raise UlibError(f"{where}, line {number}: {statement!r} is no edge and no column. {_FORMS}")
            nodes += [node for group in groups for node in group]
            for arrow, (left, right) in zip(parts[1::2], pairwise(groups), strict=True):
                edges += product(right, left) if arrow[0] in "<←" else product(left, right)
        if len(edges) > 10 * MAX_EDGES:
            _check_size(0, len(edges))
    return nodes, edges


def _listed(part: str) -> list[str]:
    names = re.findall(r'\s*("[^"]*"|[^,]+)', part.strip().removeprefix("{").removesuffix("}"))
    return [name for name in map(_unquoted, names) if name]


def _unquoted(name: str) -> str:
    name = name.strip()
    return name[1:-1].replace('\\"', '"') if name[1:] and name[0] == name[-1] in "\"'" else name


def _is_column(name: str, columns: Sequence[str]) -> bool:
    try:
        find_column(columns, name)
    except UlibError:
        return False
    return True

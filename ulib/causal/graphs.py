"""Causal graphs from objects and files, checked against a table's columns."""

import contextlib
import io
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, product
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import networkx as nx

from ulib.data.tables import find_column
from ulib.errors import UlibError
from ulib.files import read_text

Graph: TypeAlias = nx.DiGraph | Iterable[Any] | str | os.PathLike[str]
Edge = tuple[str, str]

MAX_NODES = 200
MAX_EDGES = 2_000
MAX_FILE_BYTES = 2**20
_ARROW = re.compile(r"\s*(<-+>|↔|<-+|←|[-–—=]+>|[→⟶])\s*")
_FORMS = "Write one edge a line, as `cause -> effect`, or give DOT, GML or dagitty text."
_LATENT = (
    "is not a column. Add it as one, or write `a <-> b` for the columns that it joins, if the target causes "
    "neither."
)
_UNDIRECTED = "is undirected. Say which way each edge runs, from cause to effect."


class Association(NamedTuple):
    """`first <-> second`: the two columns go together, and neither causes the other."""

    first: str
    second: str


def read_graph(
    source: Graph, columns: Sequence[str], label: str | None = None, target: str | None = None
) -> nx.DiGraph:
    """An acyclic graph whose nodes are spelt and ordered as `columns`.

    The label is left out unless it causes something. An association becomes an edge that is marked
    `associated`. With the target it points at the target, because a probe never moves the target's causes.
    """
    nodes, edges = nodes_and_edges(source, columns)
    mentioned = dict.fromkeys([*nodes, *(node for edge in edges for node in edge)])
    _check_size(len(mentioned), len(set(edges)))
    spelling = {node: _column(node, columns) for node in mentioned}
    order = {name: place for place, name in enumerate(columns)}
    causal: list[Edge] = []
    associated: list[Edge] = []
    for edge in edges:
        (associated if isinstance(edge, Association) else causal).append(
            (spelling[edge[0]], spelling[edge[1]])
        )
    graph = nx.DiGraph()
    graph.add_nodes_from(sorted(set(spelling.values()), key=order.__getitem__))
    graph.add_edges_from(sorted(causal, key=lambda edge: (order[edge[0]], order[edge[1]])))
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [cause for cause, _ in nx.find_cycle(graph)]
        raise UlibError(f"The graph has a cycle: {' -> '.join([*cycle, cycle[0]])}. Remove one of its edges.")
    target = None if target is None else find_column(columns, target)
    for first, second in associated:
        _associate(graph, first, second, target)
    if label in graph and not graph.out_degree(label):
        graph.remove_node(label)
    return graph


def _associate(graph: nx.DiGraph, first: str, second: str, target: str | None) -> None:
    if first == second:
        raise UlibError(f"{first} <-> {second} joins a column to itself. Remove it.")
    moved = nx.descendants(graph, target) if target in graph else set()
    for end in moved.intersection([first, second]):
        raise UlibError(
            f"{first} <-> {second} is a hidden cause of {end}, which {target} also causes. No probe can tell "
            "the two apart. Add that cause as a column, with an edge to each of its effects."
        )
    if first == target or nx.has_path(graph, second, first):
        first, second = second, first
    if not graph.has_edge(first, second):
        graph.add_edge(first, second, associated=True)


def edge_text(graph: nx.DiGraph, cause: str, effect: str) -> str:
    """An edge as a user writes it."""
    return f"{cause} {'<->' if graph.edges[cause, effect].get('associated') else '->'} {effect}"


def merge_nodes(graph: nx.DiGraph, merged: Mapping[str, str], columns: Sequence[str]) -> nx.DiGraph:
    """The graph with each category's dummies as one node, which has the edges of them all."""
    joined = nx.relabel_nodes(graph, merged)
    joined.remove_edges_from(list(nx.selfloop_edges(joined)))
    ordered = read_graph(joined, columns)
    nx.set_edge_attributes(ordered, nx.get_edge_attributes(joined, "associated"), "associated")
    ordered.graph["merged"] = merged
    return ordered


def nodes_and_edges(source: Graph, columns: Sequence[str]) -> tuple[list[str], list[Edge]]:
    """What `source` lists, as it is spelt there."""
    if isinstance(source, nx.Graph):
        if not source.is_directed():
            raise UlibError(f"The graph {_UNDIRECTED}")
        return [str(node) for node in source], [(str(cause), str(effect)) for cause, effect in source.edges()]
    if isinstance(source, str) and re.search(r"->|<-|[→←↔\n]|^\s*(graph\s*\[|[\w ]+\{)", source):
        return _parse(source, "The graph", columns)
    if isinstance(source, str | os.PathLike):
        file = Path(source).expanduser()
        return _parse(read_text(file, limit=MAX_FILE_BYTES, advice=_FORMS), file.name, columns)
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


def _parse(text: str, where: str, columns: Sequence[str]) -> tuple[list[str], list[Edge]]:
    text = re.sub(r"[“”„]", '"', re.sub("[\ufeff\u200b]", "", text)).replace("\xa0", " ")
    text = "\n".join(text.splitlines())
    if re.search(r"(?ms)^\s*graph\s*\[[^{]*?\b(node|edge)\s*\[\s*\w+\s+[^\s=]", text) and "->" not in text:
        nodes, edges = nodes_and_edges(_gml(text, where), columns)
    elif re.search(r'(?im)^[ \t]*(strict\s+)?(di)?graph\b\s*("[^"]*"|\w*)\s*\{', text):
        nodes, edges = _parse_dot(text, where, columns)
    elif dagitty := re.fullmatch(r"(?s)\s*(?:dag|pdag|mag|pag)\s*\w*\s*\{(.*)\}\s*", text):
        nodes, edges = _parse_lines(_dagitty_lines(dagitty[1], where, columns), where, columns)
    else:
        nodes, edges = _parse_lines(text.splitlines(), where, columns)
    if not nodes and not edges:
        raise UlibError(f"{where} names no node. {_FORMS}")
    return nodes, edges


def _gml(text: str, where: str) -> nx.Graph:
    try:
        graph = nx.parse_gml(text, label=None)
    except (nx.NetworkXError, TypeError, AttributeError) as error:
        raise UlibError(f"{where} is not valid GML ({error}). Correct it, or save it again.") from error
    if not graph.is_directed():
        raise UlibError(f"{where} is an undirected graph. Add `directed 1`, with each source a cause.")
    return nx.relabel_nodes(
        graph, {n: about.get("label", about.get("name", n)) for n, about in graph.nodes.items()}
    )


def _dagitty_lines(body: str, where: str, columns: Sequence[str]) -> list[str]:
    """dagitty's statements, which only a space need separate, one a line and without their attributes."""
    for name in re.findall(r'("[^"]*"|[\w.]+)\s*\[[^\]]*\b(?:latent|unobserved)\b', body):
        if not _is_column(_unquoted(name), columns):
            raise UlibError(f"In {where}, the latent node {name} {_LATENT}")
    body = re.sub(r'\[[^\]]*\]|\w+\s*=\s*"[^"]*"', " ", body)
    lines, joined = [""], True
    for token in re.findall(r'\{[^{}]*\}|"[^"]*"|[<@]?-+[>@]?|[^\s;,"<@{}-]+', body):
        if token[0] == "{":
            token = ", ".join(re.findall(r'"[^"]*"|[^\s;,{}]+', token))
        elif token[0] in "<@-" and token not in ("->", "<-", "<->"):
            raise UlibError(f"In {where}, the edge {token} {_UNDIRECTED}")
        is_arrow = token in ("->", "<-", "<->")
        lines.append(f"{lines.pop()} {token}" if joined or is_arrow else token)
        joined = is_arrow
    return lines


def _parse_dot(text: str, where: str, columns: Sequence[str]) -> tuple[list[str], list[Edge]]:
    """networkx's reader drops the edges inside subgraphs without a word, so we walk pydot's tree."""
    import pydot

    _check_size(0, text.count("->"))  # the parser is slow, so count first
    if "<->" in _bare(text):
        raise UlibError(f"{where} is not valid DOT, which has no <->. Write `a -> b [dir=both]`.")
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

    def members(part: Any, direction: str = "forward") -> Iterator[str]:
        """The nodes of an edge's end or of a subgraph, noting its labels and edges on the way."""
        if not isinstance(part, Mapping):
            yield _unquoted(re.sub(r'(:\w+)+$(?<!")', "", str(part)))
            return
        entries = [
            one for kind in ("nodes", "edges", "subgraphs") for its in part[kind].values() for one in its
        ]
        for entry in sorted(entries, key=itemgetter("sequence")):  # a default holds from where it stands
            own = _unquoted(entry["attributes"].get("dir") or direction).lower()
            if entry["type"] == "edge":
                tails, heads = (list(members(end, direction)) for end in entry["points"])
                if own not in ("forward", "back", "both"):
                    raise UlibError(
                        f"In {where}, the edge {tails[0]} -> {heads[0]} with dir={own} {_UNDIRECTED}"
                    )
                edges.extend(_edges(tails, heads, forward=own != "back", backward=own != "forward"))
                yield from tails + heads
            elif entry["type"] != "node":
                yield from members(entry, direction)
            elif entry["name"].lower() == "edge":
                direction = own
            elif entry["name"].lower() not in ("node", "graph", '"\\n"'):
                (node,) = members(entry["name"])
                labels[node] = entry["attributes"].get("label") or labels.get(node)
                yield node

    nodes = dict.fromkeys(members(parsed[0].obj_dict))
    names = {
        node: node if _is_column(node, columns) else _unquoted(labels.get(node) or node) for node in nodes
    }
    renamed: list[Edge] = []
    for edge in edges:
        ends = (names[edge[0]], names[edge[1]])
        renamed.append(Association(*ends) if isinstance(edge, Association) else ends)
    return list(names.values()), renamed


def _edges(left: Sequence[str], right: Sequence[str], *, forward: bool, backward: bool) -> list[Edge]:
    """The edges between two groups of nodes, by the heads that their arrow has."""
    if forward and backward:
        return [Association(*pair) for pair in product(left, right)]
    return list(product(left, right) if forward else product(right, left))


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
                edges += _edges(left, right, forward=arrow[-1] in ">→⟶↔", backward=arrow[0] in "<←↔")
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

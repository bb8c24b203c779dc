"""From what a user hands over to the parts of an audit: rows, graphs, a causal model and scorers."""

import hashlib
import inspect
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd

from ulib.causal.graphs import Graph, merge_nodes, read_graph
from ulib.causal.model import discovery
from ulib.causal.model.columns import MISSING
from ulib.causal.model.encoding import Records, with_text_names
from ulib.causal.model.scm import CausalModel
from ulib.causal.probing import suites
from ulib.causal.probing.checks import LeakCriterion
from ulib.causal.probing.options import Options
from ulib.causal.probing.scorers import QueryBudget, Scorer
from ulib.data.tables import find_column, read_table
from ulib.errors import UlibError

MAX_RIVALS = 20


def file_record(source: Any) -> dict[str, str]:
    """The name and the hash of a file, as `sha256sum` gives it; nothing for anything else."""
    with suppress(OSError, TypeError, ValueError):
        if (path := Path(source).expanduser()).is_file():
            with path.open("rb") as file:
                return {"file": path.name, "file_sha256": hashlib.file_digest(file, "sha256").hexdigest()}
    return {}


class Setting:
    def __init__(self, options: Options) -> None:
        self.options, self.has_graph = options, options.graph is not None
        from_file = isinstance(options.table, str | os.PathLike)
        table, self._spelling = with_text_names(read_table(options.table) if from_file else options.table)
        self.target = find_column(table.columns, options.target)
        self.label = None if options.label is None else find_column(table.columns, options.label)
        if self.target == self.label:
            raise UlibError(
                f"{self.target!r} is both the target and the label. The target is the input to forget."
            )
        self.table = table.drop(columns=[self.label] if self.label else [])
        scorers = [
            Scorer(model, self._spelling, self.label, options.columns, options.bounds, options.output)
            for model in (options.scorer, *options.references)
        ]
        given = self._read(options.graph) if self.has_graph and not options.learned else None
        alternatives = [self._read(source) for source in options.alternatives]
        used = {self.target}.union(given or (), *alternatives, *(scorer.names for scorer in scorers))
        used |= {name for name in self.table for rule in options.subgroups if name.lower() in rule.lower()}
        self.identity = suites.identity(self.table, given, self.target, options.shift)
        self.target_column = self.target
        self.records, spent = self._records(table, [name for name in table if name in used], scorers, given)
        (self.target,) = self.records.variables([self.target])
        graph, *alternatives = (
            merge_nodes(one, self.records.merged, list(self.records.columns))
            for one in (given or nx.DiGraph({self.target: []}), *alternatives)
        )
        graph, self.rivals = self._graphs(graph, alternatives)

        self.suite = None if options.suite is None else suites.Suite(options.suite, self.identity)
        self.budget = QueryBudget(scorers[0], self.records, options.budget)
        self.budget.spent = spent
        if options.resume and Path(options.answers).exists():
            self.budget.answers = suites.load_answers(options.answers, self.budget)
        references = [QueryBudget(scorer, self.records) for scorer in scorers[1:]]
        self.criterion = LeakCriterion(
            self.budget, references, options.tolerance, options.oracle == "retraining", options.examples
        )
        self.scm = CausalModel(
            self.records,
            graph,
            self.target,
            shift=options.shift,
            equations=options.equations,
            limits=options.limits,
        )
        falsify = bool(self.rivals or options.learned) if options.falsify is None else options.falsify
        self.falsification = (
            discovery.falsification(self.records, graph, options.seed) if falsify else "not run"
        )

    def parameters(self) -> dict[str, Any]:
        return {
            "model": self.budget.scorer.name,
            "target": self.target,
            "label": self.label,
            "graph": [" -> ".join(edge) for edge in self.scm.graph.edges] if self.has_graph else None,
            "types": {name: column.kind for name, column in self.records.columns.items()},
            **self.options.recorded(),
        }

    def provenance(self) -> dict[str, Any]:
        options, graph = self.options, self.scm.graph
        rows = {"rows": len(self.table), "incomplete_rows": self.records.dropped}
        data: dict[str, Any] = {}
        data["table"] = {"sha256": suites.content_hash(self.records), **rows, **file_record(options.table)}
        if self.has_graph:
            edges = suites.digest([sorted(graph), sorted(graph.edges)]).hex()
            data["graph"] = {"sha256": edges, **file_record(options.graph)}
        source = inspect.getsourcefile(options.scorer) if inspect.isfunction(options.scorer) else None
        if model := file_record(options.model_file or source):
            data["model"] = model
        return {"data": data, "device": "cpu", "model_seconds": self.budget.seconds}

    def _records(
        self, table: pd.DataFrame, names: list[str], scorers: list[Scorer], graph: nx.DiGraph | None
    ) -> tuple[Records, int]:
        """Rows keep their gaps, unless a model or an equation cannot take them. With the queries spent."""
        options = self.options
        given = [find_column(graph, name) for name in options.equations or ()] if graph else []
        gaps = set(names) - {self.target}.union(*(graph.predecessors(name) for name in given if graph))
        records = Records(table, names, options.types, options.seed, gaps=gaps, target=self.target)
        budgets = [QueryBudget(scorer, records, options.budget) for scorer in scorers]
        if refused := {
            name
            for budget in budgets
            for name in budget.received
            if MISSING in records.of(name, records.values) and not budget.takes_gaps(name)
        }:
            gaps -= refused
            records = Records(table, names, options.types, options.seed, gaps=gaps, target=self.target)
        return records, budgets[0].spent

    def _read(self, source: Graph) -> nx.DiGraph:
        return self._with_target(read_graph(source, list(self._spelling), self.label))

    def _with_target(self, graph: nx.DiGraph) -> nx.DiGraph:
        if self.target not in graph:
            raise UlibError(
                f"The target {self.target!r} is not a node of the graph. Add its edges, or list it alone."
            )
        return graph

    def _graphs(self, graph: nx.DiGraph, rivals: list[nx.DiGraph]) -> tuple[nx.DiGraph, list[nx.DiGraph]]:
        """The graph to test, and the distinct other ones."""
        options, records, target = self.options, self.records, self.target
        knowledge = discovery.Knowledge(options.forbidden, options.required, records)
        if options.learned:
            CausalModel(records, graph, target)  # a constant target is named before LiNGAM stumbles on it
            graph = self._with_target(discovery.discover(records, knowledge, records.fitting))
            resampled = discovery.bootstrap_graphs(records, knowledge, options.seed)
            rivals += [other for other in resampled if target in other]
        if (count := len(rivals) + options.edits) > MAX_RIVALS:
            raise UlibError(f"{count} other graphs were asked for, and the limit is {MAX_RIVALS}.")
        if options.edits:
            rivals += discovery.plausible_edits(records, graph, target, knowledge, options.edits)
        distinct = {frozenset(other.edges): other for other in rivals}
        return graph, [other for edges, other in distinct.items() if edges != set(graph.edges)]

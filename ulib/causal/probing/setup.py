"""From what a user hands over to the parts of an audit: rows, graphs, a causal model and scorers."""

import hashlib
import inspect
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import networkx as nx
import pandas as pd

from ulib.causal.graphs import Graph, edge_text, merge_nodes, read_graph
from ulib.causal.inputs.items import Inputs, split_off
from ulib.causal.model import discovery
from ulib.causal.model.columns import MISSING
from ulib.causal.model.encoding import ITEM, Records, with_text_names
from ulib.causal.model.scm import CausalModel
from ulib.causal.probing import suites
from ulib.causal.probing.checks import LeakCriterion
from ulib.causal.probing.options import FuzzOptions
from ulib.causal.probing.scorers import InputScorer, QueryBudget, Scorer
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


class FuzzSetup:
    def __init__(self, options: FuzzOptions) -> None:
        self.options = options
        self.has_graph = options.graph is not None or options.versions is not None
        table = self._read_table()
        self.target = self.target_column = find_column(table.columns, options.target)
        self.label = None if options.label is None else find_column(table.columns, options.label)
        if self.target == self.label:
            raise UlibError(
                f"{self.target!r} is both the target and the label. The target is the input to forget."
            )
        scorers = [self._scorer(model) for model in (options.scorer, *options.references)]
        given = self._read(options.graph) if options.graph is not None and not options.learns_graph else None
        alternatives = [self._read(source) for source in options.alternatives]

        self.table = table.drop(columns=[self.label] if self.label else [])
        if self.inputs:  # a saved suite finds its rows again by their content
            self.table = self.table.assign(**{ITEM: self.inputs.hashes})
        self.identity = suites.identity(self.table, given, self.target, options.shift)
        self.suite = None if options.suite is None else suites.Suite(options.suite, self.identity)

        used = {self.target}.union(given or (), *alternatives, *(scorer.names for scorer in scorers))
        used |= {name for name in table for rule in options.subgroups if name.lower() in rule.lower()}
        self.records, spent = self._records(table, [name for name in table if name in used], scorers, given)
        (self.target,) = self.records.variables([self.target])
        graph, *alternatives = (
            merge_nodes(one, self.records.merged, list(self.records.columns))
            for one in (given or nx.DiGraph({self.target: []}), *alternatives)
        )
        self.knowledge = discovery.Knowledge(options.forbidden, options.required, self.records)
        self.graph, self.rivals = self._graphs(graph, alternatives)
        self.scm = self._causal_model()

        self.budget = QueryBudget(scorers[0], self.records, options.budget)
        self.budget.spent = spent
        if options.resume and options.answers and Path(options.answers).exists():
            self.budget.answers = suites.load_answers(options.answers, self.budget)
        references = [QueryBudget(scorer, self.records) for scorer in scorers[1:]]
        self.criterion = LeakCriterion(
            self.budget, references, options.tolerance, options.oracle == "retraining", options.examples
        )
        falsify = bool(self.rivals or options.learns_graph) if options.falsify is None else options.falsify
        self.falsification = (
            discovery.falsification(self.records, self.graph, options.seed) if falsify else "not run"
        )

    def _read_table(self) -> pd.DataFrame:
        """The columns that describe a row. The inputs, and the item of each version, are kept apart."""
        options, source = self.options, self.options.table
        folder = Path()
        if isinstance(source, str | os.PathLike):
            folder = Path(source).expanduser().parent
            source = read_table(source)
        table, spelling = with_text_names(source)
        self.inputs: Inputs | None = None
        if options.inputs is not None:
            table, self.inputs = split_off(table, options.inputs, folder)
        if options.versions is not None:
            name = find_column(table.columns, options.versions)
            if table[name].isna().any():
                raise UlibError(f"Some rows have no {name!r}. Say of which item each row is a version.")
            self.item_of_row = pd.factorize(table[name])[0]
            table = table.drop(columns=name)
        self._spelling = {name: spelling[name] for name in table}
        return table

    def _scorer(self, model: Any) -> Scorer:
        options = self.options
        arguments = (model, self._spelling, self.label, options.columns, options.bounds, options.output)
        return InputScorer(self.inputs, options.edit, *arguments) if self.inputs else Scorer(*arguments)

    def _causal_model(self) -> CausalModel:
        options, graph = self.options, self.graph
        if options.versions is not None:  # the versions show what the target causes, so nothing is fitted
            graph = graph.copy()
            graph.remove_edges_from(list(graph.out_edges(self.target)))
        return CausalModel(
            self.records,
            graph,
            self.target,
            shift=options.shift,
            equations=options.equations,
            limits=options.limits,
        )

    def guessed_causes(self) -> list[str]:
        """The target's causes for which only LiNGAM says that the edge runs that way."""
        causes = self.scm.graph.predecessors(self.target) if self.options.learns_graph else []
        return [cause for cause in causes if not self.knowledge.fixes(cause, self.target)]

    def parameters(self) -> dict[str, Any]:
        graph = self.graph
        return {
            "model": self.budget.scorer.name,
            "target": self.target,
            "label": self.label,
            "graph": [edge_text(graph, *edge) for edge in graph.edges] if self.has_graph else None,
            "types": {name: column.kind for name, column in self.records.columns.items()},
            **self.options.recorded(),
        }

    def provenance(self) -> dict[str, Any]:
        options, graph = self.options, self.graph
        rows = {"rows": len(self.table), "incomplete_rows": self.records.dropped}
        data: dict[str, Any] = {}
        data["table"] = {"sha256": suites.content_hash(self.records), **rows, **file_record(options.table)}
        if self.has_graph:
            edges = suites.digest([sorted(graph), sorted(graph.edges)]).hex()
            data["graph"] = {"sha256": edges, **file_record(options.graph)}
        if self.inputs:
            data["inputs"] = {"sha256": suites.digest(self.inputs.hashes).hex()}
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
        numbered = self.inputs is not None
        encoded = partial(
            Records, table, names, options.types, options.seed, target=self.target, numbered=numbered
        )
        records = encoded(gaps=gaps)
        budgets = [QueryBudget(scorer, records, options.budget) for scorer in scorers]
        if refused := {
            name
            for budget in budgets
            for name in budget.received
            if MISSING in records.of(name, records.values) and not budget.takes_gaps(name)
        }:
            records = encoded(gaps=gaps - refused)
        return records, budgets[0].spent

    def _read(self, source: Graph) -> nx.DiGraph:
        return self._with_target(read_graph(source, list(self._spelling), self.label, self.target))

    def _with_target(self, graph: nx.DiGraph) -> nx.DiGraph:
        if self.target not in graph:
            raise UlibError(
                f"The target {self.target!r} is not a node of the graph. Add its edges, or list it alone."
            )
        return graph

    def _graphs(self, graph: nx.DiGraph, rivals: list[nx.DiGraph]) -> tuple[nx.DiGraph, list[nx.DiGraph]]:
        """The graph to test, and the distinct other ones."""
        options, records, target = self.options, self.records, self.target
        knowledge = self.knowledge
        if options.learns_graph:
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

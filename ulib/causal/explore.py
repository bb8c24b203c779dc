"""The parts of an audit for use by themselves, with no budget and no verdict."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from ulib.causal.graphs import Graph, merge_nodes, read_graph
from ulib.causal.model import discovery
from ulib.causal.model.encoding import Records, Types, with_text_names
from ulib.causal.model.mechanisms import Equation
from ulib.causal.model.routes import named_routes, standard_routes
from ulib.causal.model.scm import CausalModel
from ulib.data.tables import find_column


class Counterfactuals:
    """One probe for each held-out row of a table, to compute effects row by row.

    The arguments are those of `fuzz`. Only the graph's columns are kept, and only complete rows.

    Attributes:
        factual: The held-out rows, with the table's index.
        paths: `total`, `direct` and the first hops.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        *,
        target: str,
        graph: Graph,
        types: Types | None = None,
        shift: float | None = None,
        equations: Mapping[str, Equation] | None = None,
        seed: int = 0,
    ) -> None:
        table, _ = with_text_names(table)
        causes = read_graph(graph, list(table.columns), target=target)
        target = find_column(causes, target)
        records = Records(table, list(causes), types, seed, target=target)
        causes = merge_nodes(causes, records.merged, list(records.columns))
        (target,) = records.variables([target])
        self._scm = CausalModel(records, causes, target, shift=shift, equations=equations)
        self._probes = self._scm.probes(np.sort(records.probing), (seed,))
        self._index = records.index[self._probes.rows]
        self._inputs: dict[str, pd.DataFrame] = {}
        self.factual = self._frame(self._probes.factual)
        self.paths = [route.name for route in standard_routes(causes, target)]

    def inputs(self, path: str) -> pd.DataFrame:
        """The rows as the model would see them if the target's new value travelled only along `path`."""
        if path not in self._inputs:
            route = named_routes([path], self._scm.graph, self._scm.target)[0]
            self._inputs[path] = self._frame(self._scm.inputs(self._probes, route))
        return self._inputs[path].copy()

    def effects(
        self, scorer: Callable[[pd.DataFrame], Any], paths: Iterable[str] | None = None
    ) -> pd.DataFrame:
        """Each row's change in score along each path, signed as for a rise in the target."""
        routes = named_routes(self.paths if paths is None else paths, self._scm.graph, self._scm.target)
        before = np.asarray(scorer(self.factual.copy()))
        direction = np.sign(self._probes.new - self._probes.old)
        changes = {
            route.name: direction * (np.asarray(scorer(self.inputs(route.name))) - before) for route in routes
        }
        return pd.DataFrame(changes, index=self._index)

    def _frame(self, values: np.ndarray) -> pd.DataFrame:
        records = self._scm.records
        return records.frame(values, records.dtypes).set_axis(self._index)


def discover_graph(
    table: pd.DataFrame,
    *,
    forbidden: Iterable[Any] = (),
    required: Iterable[Any] = (),
    types: Types | None = None,
    seed: int = 0,
) -> nx.DiGraph:
    """The graph that DirectLiNGAM finds among a table's ordered columns, as `fuzz(graph="lingam")` does.

    LiNGAM assumes linear equations, non-Gaussian noise and no hidden cause. Edges are pairs or `"a -> b"`,
    and in a forbidden one `*` stands for every column.
    """
    table, spelling = with_text_names(table)
    records = Records(table, list(spelling), types, seed)
    return discovery.discover(records, discovery.Knowledge(forbidden, required, records), records.fitting)

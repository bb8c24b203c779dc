"""The audit with ready-made versions of each item, such as rewrites of one review. An item counts once."""

from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from ulib.causal.inputs.reader import read
from ulib.causal.model.dependence import views
from ulib.causal.model.routes import TOTAL, Route
from ulib.causal.model.scm import CHUNK, CausalModel, Probes, Stream
from ulib.causal.probing import real_rows
from ulib.causal.probing.checks import EffectCheck, spend
from ulib.causal.probing.edited import ROWS_READ, InputRun
from ulib.causal.probing.setup import FuzzSetup
from ulib.causal.result import ALL, Effect, InputFindings, Proxy, VersionsTest
from ulib.errors import UlibError
from ulib.report import Estimate
from ulib.report.verdict import INCONCLUSIVE, LEAK, PASS

MIN_ITEMS = 20
_ITEMS_ALWAYS_SCORED = 2_048


class Pairs(Stream):
    """Two versions of each of some items, read once: a row, and the row that is its partner."""

    def __init__(self, scm: CausalModel, pairs: np.ndarray) -> None:
        self.scm = scm
        self.pairs = pairs
        self.rows = pairs[:, 0]
        self.length = len(pairs)
        self.chunk = self._chunk  # type: ignore[assignment]
        self._partner = dict(pairs.tolist())

    def partners(self, probes: Probes) -> np.ndarray:
        return self.scm.records.values[[self._partner[row] for row in probes.rows]]

    def _chunk(self, number: int) -> Probes:
        records, place = self.scm.records, self.scm.records.position[self.scm.target]
        rows, partners = self.pairs[number * CHUNK : (number + 1) * CHUNK].T
        factual = records.values[rows]
        return Probes(rows, factual, factual[:, place], records.values[partners, place], (number,), place)


class PairsCheck(EffectCheck):
    """Two versions differ in more than the target, so a leak must stand out from that noise.

    Noise has no direction, so a signed effect shows a leak. An absolute one must exceed the `sham`, which
    compares versions that have the same attributes.
    """

    def __init__(
        self, *arguments: Any, sham: EffectCheck | None, each_row_once: bool, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self.sham = sham
        self.scores_all = MIN_ITEMS <= self.stream.length <= _ITEMS_ALWAYS_SCORED and not each_row_once

    @property
    def wants_queries(self) -> bool:
        return not self.exhausted and (self.scores_all or self.probed == INCONCLUSIVE)

    def effect(self, is_open: bool) -> Effect:
        found = super().effect(is_open)
        within_sham = self.verdict == INCONCLUSIVE and found.size.low > self.criterion.tolerance
        return replace(found, sham=self._floor.value, within_sham=within_sham)

    @property
    def _floor(self) -> Estimate:
        return self.sham.estimate() if self.sham and self.sham.count >= MIN_ITEMS else Estimate()

    def _record(self, *batch: Any) -> None:
        super()._record(*batch)
        if self.scores_all and self.exhausted:
            for mean in (self.absolute, self.excess, *self.signed.values()):
                if mean and mean.count >= MIN_ITEMS:
                    mean.close()
            self.probed = self._judge(self.deciding.estimate)
            self._note_decision()

    def _judge(self, estimate: Estimate) -> str:
        tolerance, floor = self.criterion.tolerance, self._floor
        if estimate.high <= tolerance:
            return PASS
        if estimate.low > floor.high + tolerance and estimate.value > 2 * floor.value:
            return LEAK
        signed = [mean.estimate for mean in self.signed.values()]
        shift = max((max(one.low, -one.high) for one in signed), default=0.0)
        has_direction = shift > max(tolerance, np.nan_to_num(floor.value))
        return LEAK if has_direction and estimate.low > tolerance else INCONCLUSIVE


class VersionsRun(InputRun):
    """Only the total effect is tested, on pairs that are alike in all that the target does not cause."""

    def __init__(self, setup: FuzzSetup) -> None:
        records, target, graph = setup.records, setup.target, setup.graph
        assert setup.inputs
        rows = pd.DataFrame(records.values[:, : len(records.columns)], columns=list(records.columns))
        self.items = setup.item_of_row[records.source_rows]
        described = [
            name for name in rows if name in graph or not (name == setup.label or rows[name].is_unique)
        ]
        moved = {target, *nx.descendants(graph, target)}
        held = [name for name in described if name not in moved]
        varying = [name for name in held if rows[name].groupby(self.items).nunique().max() > 1]
        self.not_in_graph = [name for name in varying if name not in graph]

        rng = np.random.default_rng(setup.options.seed)
        contents = np.array(setup.inputs.hashes)[records.source_rows]
        self.pairs = _pairs(self.items, rows[varying], rows[target].to_numpy(), rng)
        if len(self.pairs) < MIN_ITEMS:
            others = f", and in none of {', '.join(varying)}" if varying else ""
            raise UlibError(
                f"Only {len(self.pairs)} items have two versions that differ in {target}{others}. The test "
                f"needs {MIN_ITEMS}. Add items, drop the columns that do not describe an input, and put "
                f"those that {target} causes in the graph."
            )
        shams = Pairs(setup.scm, _pairs(self.items, rows[described], contents, rng))
        self.sham = PairsCheck(
            "sham",
            shams,
            shams.partners,
            setup.criterion,
            setup.options.alpha,
            sham=None,
            each_row_once=False,
        )
        super().__init__(setup)

    def _spend(self) -> None:
        until = self.budget.spent + (self.budget.limit - self.budget.spent) / 3
        spend([self.sham], lambda sham: sham.count < _ITEMS_ALWAYS_SCORED, until, guided=False)
        super()._spend()

    def _input_findings(self) -> InputFindings:
        """With the test of whether a reader can tell which of two versions has which value of the target."""
        first, second = (self.records.values[rows] for rows in self.pairs[: ROWS_READ // 2].T)
        target = self.scm.target
        values = self.records.of(target, np.vstack([first, second]))
        before, after = np.split(views(self.records.columns[target], values), 2, axis=1)
        reading = read(self._features(second) - self._features(first), after - before, self.level)
        versions = VersionsTest(
            items=len(np.unique(self.items)),
            pairs=len(self.pairs),
            shams=int(self.sham.stream.length),
            readable=reading.strength,
            sees_target=reading.significant,
            undeclared=self.not_in_graph,
        )
        return self._findings(versions=versions)

    def _real_rows(self) -> np.ndarray:
        """The first version of each item, which is taken for the one that nobody edited."""
        _, firsts = np.unique(self.items, return_index=True)
        return self.records.values[np.random.default_rng(0).permutation(firsts)[: real_rows.MOST_ROWS]]

    def _standard_routes(self, graph: nx.DiGraph) -> list[Route]:
        return [Route(TOTAL, (self.scm.target,))]

    def _screen_proxies(self) -> list[Proxy]:
        return []

    def _search(self) -> None:
        """An item is probed once, so there are too few probes to find a subgroup and then confirm it."""

    def _probed_rows(self) -> np.ndarray:
        return self.pairs[:, 0]

    def _stream(self, scm: CausalModel, rows: np.ndarray, purpose: int = 0) -> Stream:
        return Pairs(scm, self.pairs[np.isin(self.pairs[:, 0], rows)])

    def _check(
        self, route: Route, stream: Stream, alpha: float, subgroup: str = ALL, rank: int | None = None
    ) -> EffectCheck:
        assert isinstance(stream, Pairs)
        labels: dict[str, Any] = {
            "route": route,
            "subgroup": subgroup,
            "each_row_once": self.options.each_row_once,
        }
        return PairsCheck(
            route.name, stream, stream.partners, self.setup.criterion, alpha, sham=self.sham, **labels
        )


def _pairs(
    items: np.ndarray, alike: pd.DataFrame, unlike: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For each item that has them, two random rows that agree in `alike` and differ in `unlike`."""
    keys = [items, *(alike[name].to_numpy() for name in alike)]
    rows = pd.DataFrame({"item": items, "unlike": unlike})
    rows["cell"] = rows.groupby(keys).ngroup()
    rows = rows.iloc[rng.permutation(len(rows))].drop_duplicates(["cell", "unlike"])
    firsts = rows[rows.duplicated("cell", keep=False)].drop_duplicates("item")
    seconds = rows[rows.groupby("cell").cumcount() == 1].reset_index().set_index("cell")["index"]
    return np.column_stack([firsts.index, seconds[firsts["cell"]]]).astype(int)

"""One audit: which checks exist, how they share the error rate, and in what order they run."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import networkx as nx
import numpy as np

from ulib.causal import proxies, subgroups
from ulib.causal.checks import ALL, Check, Oracle, overall, spend, undecided
from ulib.causal.routes import TOTAL, Route, partition
from ulib.causal.suites import Suite
from ulib.causal.worlds import Stream, World
from ulib.errors import UlibError
from ulib.report.verdict import LEAK

_REPEATED_ROWS = 32
_RULES, _LEADING_PROXIES = 5, 5
_SEARCH_PROBES = 2_048
_ALPHA_FOR_SEARCH, _BUDGET_BEFORE_SEARCH = 0.2, 0.75


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What to test. Without a graph, the world's graph is the target alone."""

    has_graph: bool
    routes: list[Route]
    priority: list[Route]
    rules: list[subgroups.Rule]
    rivals: list[nx.DiGraph]
    search: bool
    guided: bool
    once: bool
    strong: float
    alpha: float
    seed: int


class Campaign:
    def __init__(self, world: World, oracle: Oracle, plan: Plan, suite: Suite | None) -> None:
        self.world, self.oracle, self.plan, self.suite = world, oracle, plan, suite
        self.records, self.meter, target = world.records, oracle.meter, world.target
        # Probes that guided a repair cannot certify it, so each replay moves on to fresh ones.
        self.generation = suite.generation + 1 if suite else 0
        self.failure: str | None = None
        self.found: list[tuple[Check, Check]] = []
        self.undeclared_read: list[str] = []
        self.searched = False
        received = [name for name in self.meter.scorer.names if name != target]
        self.unmoved = [name for name in received if name not in world.mechanisms]
        self.undeclared = [name for name in received if name not in world.graph and plan.has_graph]
        self.proxies = proxies.screen(self.records, target, self.unmoved, plan.strong, plan.alpha)

        standard = self._standard_routes(world.graph)
        routes = list(dict.fromkeys([*standard, *plan.priority, *plan.routes]))
        rules, suspects = self._named_rules(), self._suspects()
        worlds = [world.under(graph) for graph in plan.rivals]
        rival_routes = [self._standard_routes(rival.graph) for rival in worlds]
        count = len(routes) + len(rules) * len(standard) + len(suspects) + bool(self.undeclared)
        alpha = plan.alpha * (1 - _ALPHA_FOR_SEARCH * plan.search) / (count + sum(map(len, rival_routes)))

        stream = self._stream(world, self.records.probing)
        self.paths = [self._check(route, stream, alpha) for route in routes]
        self.named = [
            self._check(route, rows, alpha, text) for text, rows in rules.items() for route in standard
        ]
        last = len(plan.priority) + 1
        self.screens = {
            proxy: Check(f"proxy {proxy.name}", stream, self._proxy_edit(proxy), oracle, alpha, rank=last)
            for proxy in suspects
        }
        self.swap = None
        if self.undeclared:
            edit = proxies.swap(self.records, self.undeclared)
            self.swap = Check("undeclared columns", stream, edit, oracle, alpha, rank=last)
        self.rivals: list[list[Check]] = []
        for rival, its_routes in zip(worlds, rival_routes, strict=True):
            rows = self._stream(rival, self.records.probing)
            self.rivals.append([self._check(route, rows, alpha, rank=last + 1) for route in its_routes])

    @property
    def causal(self) -> list[Check]:
        """The checks that can show a leak."""
        return [*self.paths, *self.named, *(check for pair in self.found for check in pair)]

    @property
    def checks(self) -> list[Check]:
        others = [*self.screens.values(), *([self.swap] if self.swap else [])]
        return [*self.causal, *others, *(check for rival in self.rivals for check in rival)]

    def is_strong(self, proxy: proxies.Proxy) -> bool:
        return proxy.strength.value >= self.plan.strong and proxy.p_value < self.plan.alpha

    def check_repeatability(self) -> None:
        """Ask about some rows twice, in another order and batch, and compare with any resumed answers."""
        meter = self.meter
        rows = self.records.values[self.records.probing[: int(min(_REPEATED_ROWS, -(-meter.budget // 8)))]]
        earlier = np.array([meter.answers.get(key, np.nan) for key in meter.keys(rows)])
        first, half = meter.send(rows), len(rows) // 2
        meter.varies = bool(meter.differs(first[:half], meter.send(rows[:half][::-1])[::-1]).any())
        if not meter.varies and meter.differs(first, earlier).any():
            raise UlibError(
                "The model's answers differ from the saved ones, so it changed. Start without resuming."
            )

    def run(self) -> None:
        budget, guided = self.meter.budget, self.plan.guided
        early = self.meter.spent + _BUDGET_BEFORE_SEARCH * (budget - self.meter.spent)
        spend(self._by_strength(), self.is_open, early, guided)
        self._name_undeclared()
        if self.plan.search:
            spend(self.paths, self._worth_searching, early, guided)
            self._search()
        spend(self._by_strength(), self.is_open, budget, guided)
        self._name_undeclared()
        spend(self.causal, self._is_blurred, budget, guided=False)

    def is_open(self, check: Check) -> bool:
        """Whether more probes could change the report's verdict or grade."""
        if check is self.swap and check.responded and not self.meter.varies:
            return False
        if check.count >= 2 * _SEARCH_PROBES and check not in self.paths and overall(self.causal) == LEAK:
            return check in self.named and undecided(check)
        return undecided(check) and not any(
            check in rival and overall(rival) == LEAK for rival in self.rivals
        )

    def _worth_searching(self, check: Check) -> bool:
        varied = check.count > 0 and np.ptp(check.values) > self.oracle.tolerance / 10
        return bool(varied) and check.count < _SEARCH_PROBES

    def _is_blurred(self, check: Check) -> bool:
        """A leak is measured until its direction shows, and with it the total that it may cancel in."""
        if check.verdict != LEAK and not (check is self.paths[0] and overall(self.paths) == LEAK):
            return False
        signed = check.signed.get(None)
        value, low, high, _ = check.estimate(signed or check.absolute)
        enough = max(self.oracle.tolerance / (1 if signed else 2), abs(value) / 5)
        return check.count < 4 * _SEARCH_PROBES and (high - low) / 2 > enough

    def _search(self) -> None:
        """Find rules with the probes of one half of the rows, and confirm them on the other half."""
        finding, confirming = np.array_split(self.records.probing, 2)
        names = [name for name in self.records.columns if name != self.world.target]
        candidates = []
        for check in self.paths:
            mine = np.isin(check.rows, finding)
            self.searched |= check.unreceived or len(np.unique(check.rows[mine])) >= 2 * subgroups.MIN_ROWS
            found = subgroups.find_rule(
                self.records, names, check.rows[mine], check.values[mine], self.oracle.tolerance
            )
            if found and check.route:
                inside = found[1].holds(self.records, confirming)
                repeated = any((c.name, c.subgroup) == (check.name, str(found[1])) for c in self.named)
                if min(inside.sum(), (~inside).sum()) >= subgroups.MIN_ROWS // 2 and not repeated:
                    candidates.append((check.verdict == LEAK, -found[0], str(found[1]), check.route, inside))
        alpha = self.plan.alpha * _ALPHA_FOR_SEARCH / (2 * _RULES)
        for _, _, rule, route, inside in sorted(candidates, key=lambda item: item[:2])[:_RULES]:
            within, outside = (self._stream(self.world, confirming[rows], 1) for rows in (inside, ~inside))
            self.found.append(
                (self._check(route, within, alpha, rule), self._check(route, outside, alpha, f"not ({rule})"))
            )

    def _name_undeclared(self) -> None:
        """Go back from the edited row to the original one column at a time, noting where the score moves."""
        if not self.swap or not self.swap.responded or self.meter.varies or self.undeclared_read:
            return
        assert self.swap.example
        rows, inputs, scores = next(
            (part for part in self.swap.kept if self.meter.differs(*part[2]).any()),
            (np.array([self.swap.example.row]), self.swap.example.inputs[None], np.array([[0.0], [np.inf]])),
        )
        chosen = np.argsort(-abs(scores[1] - scores[0]))[:16]
        factual, inputs = self.records.values[rows[chosen]], inputs[chosen]
        for name in self.undeclared:
            restored = inputs.copy()
            restored[:, self.records.position[name]] = self.records.of(name, factual)
            if self.meter.differs(*self.meter.pairs(inputs, restored)).any():
                self.undeclared_read.append(name)
            inputs = restored

    def _standard_routes(self, graph: nx.DiGraph) -> list[Route]:
        parts = partition(graph, self.world.target)
        return [Route(TOTAL, (self.world.target,)), *parts] if self.plan.has_graph else parts

    def _named_rules(self) -> dict[str, Stream]:
        """The user's subgroups, and those that leaked when the suite was saved."""
        rules, streams = list(self.plan.rules), {}
        for _, text in self.suite.leaks if self.suite else []:
            with suppress(UlibError):  # `all`, a complement, or a level that has since gone
                rules.append(subgroups.parse_rule(text, self.records))
        for rule in rules:
            rows = self.records.probing[rule.holds(self.records, self.records.probing)]
            if len(rows) >= subgroups.MIN_ROWS // 2:
                streams[str(rule)] = self._stream(self.world, rows, 2)
            elif rule in self.plan.rules:
                raise UlibError(f"Only {len(rows)} of the rows kept for probing have {rule}. Widen the rule.")
        return streams

    def _suspects(self) -> list[proxies.Proxy]:
        """Strong proxies that no intervention moves and, without a graph, the leading weaker ones too."""
        significant = [
            proxy
            for proxy in self.proxies
            if proxy.p_value < self.plan.alpha and proxy.columns[0] in self.unmoved
        ]
        leading = 0 if self.plan.has_graph else _LEADING_PROXIES
        return [proxy for place, proxy in enumerate(significant) if place < leading or self.is_strong(proxy)]

    def _proxy_edit(self, proxy: proxies.Proxy) -> proxies.Edit:
        if len(proxy.columns) > 1:
            return proxies.swap(self.records, proxy.columns)
        return proxies.same_quantile(self.records, self.world.target, proxy.name)

    def _by_strength(self) -> list[Check]:
        """Ties go to the path whose first hop reveals most about the target."""
        strength = {proxy.name: proxy.strength.value for proxy in self.proxies}
        return sorted(
            self.checks, key=lambda c: -strength.get(c.route.nodes[:2][-1], 1.0) if c.route else 0.0
        )

    def _stream(self, world: World, rows: np.ndarray, purpose: int = 0) -> Stream:
        return Stream(world, rows, (self.plan.seed, self.generation, purpose), self.plan.once)

    def _check(
        self, route: Route, stream: Stream, alpha: float, subgroup: str = ALL, rank: int | None = None
    ) -> Check:
        """Paths rank as the user listed them, then those that leaked before, then the rest."""
        if rank is None:
            leaked_before = bool(self.suite and (route.name, subgroup) in self.suite.leaks)
            listed = self.plan.priority
            rank = listed.index(route) if route in listed else len(listed) + (not leaked_before)
        edit = partial(stream.world.inputs, route=route)
        return Check(route.name, stream, edit, self.oracle, alpha, route=route, subgroup=subgroup, rank=rank)

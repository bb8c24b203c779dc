"""One audit: which checks exist, how they share the error rate, and in what order they run."""

import random
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import networkx as nx
import numpy as np

from ulib.black_box import labels_only_rules
from ulib.causal.model.routes import Route, named_routes, standard_routes
from ulib.causal.model.scm import CausalModel, Stream
from ulib.causal.probing import proxies, real_rows, subgroups, suites
from ulib.causal.probing.checks import EffectCheck, spend
from ulib.causal.probing.floors import FlooredCheck
from ulib.causal.probing.setup import FuzzSetup
from ulib.causal.result import ALL, Fit, FuzzResult, InputFindings, Proxy, RealRows, overall
from ulib.endpoint import Endpoint, NoAnswer
from ulib.errors import UlibError
from ulib.report import subject_of
from ulib.report.verdict import LEAK

_RULES, _LEADING_PROXIES = 5, 5
_SEARCH_PROBES = 2_048
_ALPHA_FOR_SEARCH, _BUDGET_BEFORE_SEARCH = 0.2, 0.75
# A group is tested even if it only nears the tolerance, since another fit may put it above.
_SUSPICIOUS = 1 / 3


class FuzzRun:
    """The audit of a table's model. Subclasses change how probes are made, for images and texts."""

    def __init__(self, setup: FuzzSetup) -> None:
        self.setup, self.options, self.suite = setup, setup.options, setup.suite
        self.scm, self.records, self.budget = setup.scm, setup.records, setup.budget
        # Probes that guided a repair cannot certify it, so each replay moves on to fresh ones.
        self.generation = self.suite.generation + 1 if self.suite else 0
        self.found: list[tuple[EffectCheck, EffectCheck]] = []
        self.undeclared_read: list[str] = []
        self.searched = False
        self.real_rows: RealRows | None = None
        self.level = self.options.alpha / 2  # of each test on the real rows
        self.budget.check_repeatability()
        received = [name for name in self.budget.received if name not in (setup.target, setup.label)]
        self.unmoved = [name for name in received if name not in self.scm.mechanisms]
        # A model of images or texts reads no column, so it cannot read an undeclared one.
        can_tell = setup.has_graph and not setup.inputs
        self.undeclared = [name for name in received if name not in self.scm.graph and can_tell]
        self.proxies = self._screen_proxies()
        self._plan_checks()

    def _plan_checks(self) -> None:
        options, setup, graph = self.options, self.setup, self.scm.graph
        standard = self._standard_routes(graph)
        self.priority = named_routes(options.priority, graph, setup.target)
        routes = dict.fromkeys([*standard, *self.priority, *named_routes(options.paths, graph, setup.target)])
        groups = self._named_subgroups()
        suspects = self._suspects()
        count = len(routes) + len(groups) * len(standard) + len(suspects) + bool(self.undeclared)
        count += sum(len(self._standard_routes(rival)) for rival in setup.rivals)
        share = 1 - _ALPHA_FOR_SEARCH if options.search_subgroups else 1
        alpha = options.alpha * share / count

        stream = self._stream(self.scm, self._probed_rows())
        last = len(self.priority) + 1
        self.paths = [self._check(route, stream, alpha) for route in routes]
        self.named = [
            self._check(route, rows, alpha, text) for text, rows in groups.items() for route in standard
        ]
        screen = partial(EffectCheck, stream=stream, criterion=setup.criterion, alpha=alpha, rank=last)
        self.screens = {one: screen(f"proxy {one.name}", edit=self._proxy_edit(one)) for one in suspects}
        swap = proxies.swap(self.records, self.undeclared)
        self.swap = screen("undeclared columns", edit=swap) if self.undeclared else None
        self.rivals: list[list[EffectCheck]] = []
        for rival in setup.rivals:
            rows = self._stream(self.scm.under(rival), self.records.probing)
            its = self._standard_routes(rival)
            self.rivals.append([self._check(route, rows, alpha, rank=last + 1) for route in its])

    @property
    def causal(self) -> list[EffectCheck]:
        """The checks that can show a leak."""
        return [*self.paths, *self.named, *(check for pair in self.found for check in pair)]

    @property
    def checks(self) -> list[EffectCheck]:
        others = [*self.screens.values(), *([self.swap] if self.swap else [])]
        return [*self.causal, *others, *(check for rival in self.rivals for check in rival)]

    def probe(self) -> FuzzResult:
        """A server that fails part-way still leaves a result, and any failure leaves the answers."""
        options, table = self.options, self.setup.table
        try:
            if self.suite:
                self.suite.replay(table, self.budget, self.budget.limit / 3, options.alpha)
            self._spend()
        except NoAnswer as failure:
            kept = "" if options.answers is None else " The answers paid for are saved: resume to go on."
            return self._result(
                f"The audit stopped after {self.budget.spent:,} queries. {failure.summary}{kept}"
            )
        finally:
            if options.answers is not None:
                suites.save_answers(options.answers, self.budget)
        if options.save_suite is not None:
            about = {"generation": self.generation, "tolerance": float(options.tolerance)}
            suites.save_suite(
                options.save_suite, self.setup.identity | about, self.causal, table, self.records
            )
        return self._result("")

    def _spend(self) -> None:
        spent, limit, guided = self.budget.spent, self.budget.limit, self.options.spending == "guided"
        early = spent + _BUDGET_BEFORE_SEARCH * (limit - spent)
        spend(self._queue(), self._is_open, early, guided)
        self._explain()
        if self.options.search_subgroups:
            spend(self.paths, self._worth_searching, early, guided)
            self._search()
        spend(self._queue(), self._is_open, limit, guided)
        self._explain()
        spend(self.causal, self._is_blurred, limit, guided=False)
        if self._may_pass():
            self.real_rows = real_rows.compare(self.scm, self.setup.criterion, self._real_rows(), self.level)

    def _probed_rows(self) -> np.ndarray:
        return self.records.probing

    def _real_rows(self) -> np.ndarray:
        return self.records.sample(real_rows.MOST_ROWS)

    def _input_findings(self) -> InputFindings | None:
        return None

    def _may_pass(self) -> bool:
        return self.setup.has_graph and overall(self.causal) != LEAK

    def _result(self, failure: str) -> FuzzResult:
        setup, scm, records, budget = self.setup, self.scm, self.records, self.budget
        effects = {check: check.effect(self._is_open(check)) for check in self.checks}
        column = records.columns[scm.target]
        rise = f"a rise in {scm.target}"
        if len(column.support) == 2:
            rise = f"changing {scm.target} from {' to '.join(map(column.text, column.support))}"
        remote = isinstance(budget.scorer.model, Endpoint)
        lacks_real_rows = self._may_pass() and not self.real_rows
        answers = np.array(list(budget.answers.values()))
        return FuzzResult(
            subject=subject_of(budget.scorer.name if remote else self.options.scorer),
            target=scm.target,
            rise=rise,
            graph=scm.graph,
            has_graph=setup.has_graph,
            learned=self.options.learns_graph,
            guessed_causes=setup.guessed_causes(),
            label=setup.label,
            inputs=self._input_findings(),
            falsification=setup.falsification,
            mechanisms={
                node: Fit(one.column.kind, one.learner, one.coupling, one.fits())
                for node, one in scm.mechanisms.items()
            },
            received=budget.received,
            paths=[effects[check] for check in self.paths],
            named=[effects[check] for check in self.named],
            found=[(effects[inside], effects[outside]) for inside, outside in self.found],
            searched=self.searched,
            proxies={
                one: effects[self.screens[one]] if one in self.screens else None for one in self.proxies
            },
            undeclared=effects[self.swap] if self.swap else None,
            undeclared_read=", ".join(self.undeclared_read) or f"one of {', '.join(self.undeclared)}",
            rivals=[(its[0].stream.scm.graph, [effects[check] for check in its]) for its in self.rivals],
            replays=self.suite.replays if self.suite else [],
            saved_suite=self.options.save_suite is not None,
            real_rows=self.real_rows,
            real_rows_cost=real_rows.rows_unpaid(budget, self._real_rows()) if lacks_real_rows else 0,
            rows=len(records.values),
            fitted_rows=len(records.fitting),
            probed_rows=len(self._probed_rows()),
            left_out=records.dropped,
            left_out_for=list(records.dropped_for),
            left_out_by_target=real_rows.absence_depends(
                setup.table, records, setup.target_column, self.level
            ),
            gaps_sent=[name for name in budget.received if records.columns[name].gaps],
            dummies=records.dummies,
            clipped=scm.clipped / max(scm.moved, 1) if scm.limits else None,
            varies=budget.varies,
            labels_rules=labels_only_rules(budget.scorer.model, answers, declared=self.options.labels_only),
            classes=budget.scorer.width,
            ignores_first=budget.scorer.ignores_first,
            spread=budget.spread(),
            failure=failure,
            queries=budget.spent,
            parameters=setup.parameters(),
            provenance=setup.provenance(),
        )

    def _is_open(self, check: EffectCheck) -> bool:
        """Whether more probes could change the report's verdict or grade."""
        if check is self.swap and check.responded and not self.budget.varies:
            return False
        if check.count >= 2 * _SEARCH_PROBES and check not in self.paths and overall(self.causal) == LEAK:
            return check in self.named and check.wants_queries
        settled = any(check in rival and overall(rival) == LEAK for rival in self.rivals)
        return check.wants_queries and not settled

    def _worth_searching(self, check: EffectCheck) -> bool:
        varied = check.count > 0 and np.ptp(check.values) > self.options.tolerance / 10
        return bool(varied) and check.count < _SEARCH_PROBES and check.can_leak

    def _is_blurred(self, check: EffectCheck) -> bool:
        """A leak is measured until its direction shows, and with it the total that it may cancel in."""
        if check.verdict != LEAK and not (check is self.paths[0] and overall(self.paths) == LEAK):
            return False
        signed = check.signed.get(None)
        value, low, high, _ = check.estimate(signed or check.absolute)
        enough = max(self.options.tolerance / (1 if signed else 2), abs(value) / 5)
        return check.count < 4 * _SEARCH_PROBES and (high - low) / 2 > enough

    def _search(self) -> None:
        """Find rules with the probes of one half of the rows, and confirm them on the other half."""
        finding, confirming = np.array_split(self.records.probing, 2)
        names = [name for name in self.records.columns if name != self.scm.target]
        suspicious = _SUSPICIOUS * self.options.tolerance
        candidates = []
        for check in self.paths:
            mine = np.isin(check.rows, finding)
            self.searched |= check.unreceived or len(np.unique(check.rows[mine])) >= 2 * subgroups.MIN_ROWS
            found = subgroups.find_rule(self.records, names, check.rows[mine], check.values[mine], suspicious)
            if found and check.route and check.can_leak:
                inside = found[1].holds(self.records, confirming)
                repeated = any((c.name, c.subgroup) == (check.name, str(found[1])) for c in self.named)
                if min(inside.sum(), (~inside).sum()) >= subgroups.MIN_ROWS // 2 and not repeated:
                    candidates.append((check.verdict == LEAK, -found[0], str(found[1]), check.route, inside))
        alpha = self.options.alpha * _ALPHA_FOR_SEARCH / (2 * _RULES)
        for _, _, rule, route, inside in sorted(candidates, key=lambda item: item[:2])[:_RULES]:
            within, outside = (self._stream(self.scm, confirming[rows], 1) for rows in (inside, ~inside))
            self.found.append(
                (self._check(route, within, alpha, rule), self._check(route, outside, alpha, f"not ({rule})"))
            )

    def _explain(self) -> None:
        """Name the undeclared columns that the model reads, by undoing an edit one column at a time."""
        if not self.swap or not self.swap.responded or self.budget.varies or self.undeclared_read:
            return
        assert self.swap.example
        rows, inputs, scores = next(
            (part for part in self.swap.kept if self.budget.differs(*part[2]).any()),
            (np.array([self.swap.example.row]), self.swap.example.inputs[None], np.array([[0.0], [np.inf]])),
        )
        chosen = np.argsort(-abs(scores[1] - scores[0]))[:16]
        factual, inputs = self.records.values[rows[chosen]], inputs[chosen]
        for name in self.undeclared:
            restored = inputs.copy()
            restored[:, self.records.position[name]] = self.records.of(name, factual)
            if self.budget.differs(*self.budget.pairs(inputs, restored)).any():
                self.undeclared_read.append(name)
            inputs = restored

    def _standard_routes(self, graph: nx.DiGraph) -> list[Route]:
        routes = standard_routes(graph, self.scm.target)
        return routes if self.setup.has_graph else routes[1:]

    def _named_subgroups(self) -> dict[str, Stream]:
        """The user's subgroups, and those that leaked when the suite was saved."""
        asked = [subgroups.parse_rule(text, self.records) for text in self.options.subgroups]
        rules = list(asked)
        streams = {}
        for _, text in self.suite.leaks if self.suite else []:
            with suppress(UlibError):  # `all`, a complement, or a level that has since gone
                rules.append(subgroups.parse_rule(text, self.records))
        for rule in rules:
            rows = self._probed_rows()[rule.holds(self.records, self._probed_rows())]
            if len(rows) >= subgroups.MIN_ROWS // 2:
                streams[str(rule)] = self._stream(self.scm, rows, 2)
            elif rule in asked:
                raise UlibError(f"Only {len(rows)} of the rows kept for probing have {rule}. Widen the rule.")
        return streams

    def _screen_proxies(self) -> list[Proxy]:
        options = self.options
        return proxies.screen(
            self.records, self.scm.target, self.unmoved, options.strong_proxy, options.alpha
        )

    def _suspects(self) -> list[Proxy]:
        """Strong proxies that no intervention moves and, without a graph, the leading weaker ones too."""
        strong, alpha = self.options.strong_proxy, self.options.alpha
        significant = [one for one in self.proxies if one.p_value < alpha and one.columns[0] in self.unmoved]
        leading = 0 if self.setup.has_graph else _LEADING_PROXIES
        suspects = [
            one for place, one in enumerate(significant) if place < leading or one.is_strong(strong, alpha)
        ]
        target, label = self.scm.target, self.setup.label
        if suspects and label and label in nx.ancestors(self.scm.graph, target):
            remaining = proxies.strong_within(self.records, target, label, self.unmoved, strong, alpha)
            if remaining is not None:
                return [one for one in suspects if remaining.intersection(one.columns)]
        return suspects

    def _proxy_edit(self, proxy: Proxy) -> proxies.Edit:
        if len(proxy.columns) > 1:
            return proxies.swap(self.records, proxy.columns)
        return proxies.same_quantile(self.records, self.scm.target, proxy.name)

    def _queue(self) -> list[EffectCheck]:
        """Guided, ties go to the path whose first hop reveals most about the target. Uniform, to chance."""
        if self.options.spending == "uniform":
            return random.Random(int(self.options.seed)).sample(self.checks, len(self.checks))
        strength = {proxy.name: proxy.strength.value for proxy in self.proxies}
        return sorted(
            self.checks, key=lambda c: -strength.get(c.route.nodes[:2][-1], 1.0) if c.route else 0.0
        )

    def _stream(self, scm: CausalModel, rows: np.ndarray, purpose: int = 0) -> Stream:
        return Stream(scm, rows, (self.options.seed, self.generation, purpose), self.options.each_row_once)

    def _check(
        self, route: Route, stream: Stream, alpha: float, subgroup: str = ALL, rank: int | None = None
    ) -> EffectCheck:
        """Paths rank as the user listed them, then those that leaked before, then the rest."""
        if rank is None:
            leaked_before = bool(self.suite and (route.name, subgroup) in self.suite.leaks)
            listed = self.priority
            rank = listed.index(route) if route in listed else len(listed) + (not leaked_before)
        scm, received = stream.scm, self.budget.received
        unreceived = route.changes(scm.graph).isdisjoint(received)
        fitted = not scm.estimated.isdisjoint(route.carrier(scm.graph, received))
        edited = self.options.edit is not None
        build: Callable[..., EffectCheck] = EffectCheck
        if not unreceived and (fitted or edited):
            build = partial(FlooredCheck, fitted=fitted, edited=edited, edge_level=self.level)
        labels = {"route": route, "subgroup": subgroup, "rank": rank, "unreceived": unreceived}
        edit = partial(scm.inputs, route=route)
        return build(route.name, stream, edit, self.setup.criterion, alpha, **labels)

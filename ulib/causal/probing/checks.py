"""One test of one set of paths, and how a budget is shared among many."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ulib.causal.model.columns import CATEGORICAL
from ulib.causal.model.routes import Route
from ulib.causal.model.scm import CHUNK, Probes, Stream
from ulib.causal.probing.scorers import QueryBudget
from ulib.causal.probing.sequences import ConfidenceSequence
from ulib.causal.result import ALL, Effect
from ulib.report import Estimate
from ulib.report.verdict import INCONCLUSIVE, LEAK, PASS

KEPT_PROBES = 512
_FIRST_BATCH = 64
_LEVELS_CONTRASTED = 5
_FORECAST_LIMIT = 2**20


@dataclass(frozen=True)
class LeakCriterion:
    """A leak is a mean change above `tolerance`, or with `excess`, that far above the references'."""

    budget: QueryBudget
    references: list[QueryBudget]
    tolerance: float
    excess: bool
    examples: bool


class Example(NamedTuple):
    row: int
    new: float
    inputs: np.ndarray
    before: float
    after: float


class EffectCheck:
    """Means of the change in score between rows and their `edit`, which share the error rate `alpha`."""

    def __init__(
        self,
        name: str,
        stream: Stream,
        edit: Callable[[Probes], np.ndarray],
        criterion: LeakCriterion,
        alpha: float,
        *,
        route: Route | None = None,
        subgroup: str = ALL,
        rank: int = 0,
        unreceived: bool = False,
    ) -> None:
        self.name, self.stream, self.edit, self.criterion = name, stream, edit, criterion
        self.route, self.subgroup, self.rank, self.alpha = route, subgroup, rank, alpha
        self.target = target = stream.scm.records.columns[stream.scm.target]
        directed = route and criterion.budget.scorer.width == 1
        contrasts: list[tuple[float, float] | None] = [None] if directed else []
        if contrasts and target.kind == CATEGORICAL:
            contrasts = list(combinations(sorted(target.commonest(_LEVELS_CONTRASTED)), 2))
        span = float(np.ptp(criterion.budget.scorer.bounds))
        alpha /= 1 + len(contrasts) + bool(criterion.references)
        self.absolute = ConfidenceSequence(0, span, alpha)
        self.signed = {contrast: ConfidenceSequence(-span, span, alpha) for contrast in contrasts}
        self.excess = ConfidenceSequence(-span, span, alpha) if criterion.references else None
        self.deciding = self.excess if self.excess and criterion.excess else self.absolute
        self.unreceived = unreceived  # the paths end in columns that the model is not sent
        self.probed = PASS if unreceived else INCONCLUSIVE
        self.queries = 0
        self.decided_at = 0 if self.unreceived else None
        self.last_turn = -1
        self.rows: np.ndarray = np.empty(0, int)
        self.values: np.ndarray = np.empty(0)
        self.reference_totals = np.zeros(len(criterion.references))
        self.example: Example | None = None
        self.kept: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._edited: tuple[int, np.ndarray] | None = None

    @property
    def count(self) -> int:
        return self.absolute.count

    @property
    def verdict(self) -> str:
        return self.probed

    @property
    def wants_queries(self) -> bool:
        return self.probed == INCONCLUSIVE

    @property
    def can_leak(self) -> bool:
        return True

    @property
    def exhausted(self) -> bool:
        """Probes are free once a small table's answers are all known, so their number is bounded too."""
        most = np.clip(self.criterion.budget.limit, 8 * CHUNK, 2**20)
        return self.unreceived or self.count >= min(self.stream.length, most)

    @property
    def responded(self) -> bool:
        """Whether any score changed by more than rounding."""
        example, budget = self.example, self.criterion.budget
        return bool(example and budget.differs(np.array(example.before), np.array(example.after)))

    def estimate(self, mean: ConfidenceSequence | None = None) -> Estimate:
        """One of the means, by default the one that decides the verdict."""
        return Estimate(0.0, 0.0, 0.0) if self.unreceived else (mean or self.deciding).estimate

    def advance(self, until: float) -> bool:
        """Read the next batch of probes, or what `until` pays for. Batches grow by a quarter."""
        number, start = divmod(self.count, CHUNK)
        probes = self.stream.chunk(number)
        budget = self.criterion.budget
        if self._edited is None or self._edited[0] != number:
            self._edited = (number, self.edit(probes))
        wanted = slice(start, start + max(_FIRST_BATCH, self.count // 4))
        inputs, spent = self._edited[1][wanted], budget.spent
        try:
            scores = budget.pairs(probes.factual[wanted], inputs, until)
        finally:
            self.queries += budget.spent - spent
        if paid := scores.shape[1]:
            self._record(probes, slice(start, start + paid), inputs[:paid], scores)
        return paid == len(inputs)

    def _record(self, probes: Probes, batch: slice, inputs: np.ndarray, scores: np.ndarray) -> None:
        rows, old, new = probes.rows[batch], probes.old[batch], probes.new[batch]
        change = scores[1] - scores[0]
        values = abs(change)
        if self.excess:
            pairs = [
                reference.pairs(probes.factual[batch], inputs) for reference in self.criterion.references
            ]
            theirs = np.array([abs(after - before) for before, after in pairs])
            self.reference_totals += theirs.sum(axis=1)
            self.excess.add(values - theirs.mean(axis=0))
            values = values - theirs.mean(axis=0) * self.criterion.excess
        if (room := KEPT_PROBES - self.count) > 0:
            self.kept.append((rows[:room], inputs[:room].copy(), scores[:, :room]))
        self.absolute.add(abs(change))
        for contrast, mean in self.signed.items():
            chosen = slice(None) if contrast is None else np.isin(old, contrast) & np.isin(new, contrast)
            mean.add((np.sign(new - old) * change)[chosen])
        self.rows = np.append(self.rows, rows)
        self.values = np.append(self.values, values)
        top = abs(change).argmax()
        if self.example is None or abs(change[top]) > abs(self.example.after - self.example.before):
            self.example = Example(rows[top], new[top], inputs[top].copy(), *scores[:, top])
        self.probed = self._judge(self.deciding.estimate)
        self._note_decision()

    def _note_decision(self) -> None:
        if self.decided_at is None and self.verdict != INCONCLUSIVE:
            self.decided_at = self.criterion.budget.spent

    def _judge(self, estimate: Estimate) -> str:
        tolerance = self.criterion.tolerance
        if estimate.high <= tolerance:
            return PASS
        leaks = estimate.low > tolerance
        if self.criterion.budget.varies:  # noise inflates the absolute change, and not the signed one
            signed = [mean.estimate for mean in self.signed.values()]
            leaks = not self.criterion.excess and any(max(one.low, -one.high) > tolerance for one in signed)
        return LEAK if leaks else INCONCLUSIVE

    def effect(self, is_open: bool) -> Effect:
        # The seed floor is the most by which one reference exceeds the others.
        means = self.reference_totals / max(self.count, 1)
        return Effect(
            name=self.name,
            subgroup=self.subgroup,
            route=self.route,
            verdict=self.verdict,
            size=self.estimate(),
            absolute=self.estimate(self.absolute),
            excess=self.excess.estimate if self.excess and not self.unreceived else None,
            signed={
                " to ".join(map(self.target.text, contrast or ())): self.estimate(mean)
                for contrast, mean in self.signed.items()
            },
            seed_floor=(means.max() - means.mean()) / (1 - 1 / len(means)) if len(means) > 1 else np.nan,
            unreceived=self.unreceived,
            responded=self.responded,
            example=self._described(self.example) if self.example and self.criterion.examples else {},
            probes=self.count,
            queries=self.queries,
            decided_at=self.decided_at,
            exhausted=self.exhausted,
            queries_needed=self.queries_needed() if is_open else None,
        )

    def _described(self, example: Example) -> dict[str, str]:
        records = self.stream.scm.records
        row, new, inputs, before, after = example
        old = records.of(self.target.name, records.values)[row]
        width = len(records.columns)
        changes = [
            f"{column.name}: {column.text(factual)} → {column.text(changed)}"
            for column, factual, changed in zip(
                records.columns.values(), records.values[row, :width], inputs[:width], strict=True
            )
            if factual != changed
        ]
        scores = {"score before": f"{before:.3f}", "score after": f"{after:.3f}"}
        if self.criterion.budget.scorer.width > 1:
            scores = {"change in the answer": f"{after:.3f}"}
        return {
            "row": str(records.index[row]),
            "intervention": f"{self.target.text(old)} → {self.target.text(new)}",
            "inputs that changed": "; ".join(changes),
            **scores,
        }

    def queries_needed(self) -> float:
        """What a verdict would cost if further probes looked like those so far; infinite if too many."""
        forecast = copy.copy(self.deciding)
        rng = np.random.default_rng(0)
        seen = self.values if self.count else np.zeros(1)
        while forecast.count < _FORECAST_LIMIT:
            forecast.add(rng.choice(seen, max(_FIRST_BATCH, forecast.count // 4)))
            if not forecast.estimate.low <= self.criterion.tolerance < forecast.estimate.high:
                each = np.clip(self.queries / self.count, 1, 2) if self.count else 1
                return float((forecast.count - self.count) * each)
        return np.inf


def _promise(check: EffectCheck) -> tuple[int, float, float]:
    """By rank; then the largest of the effects that look like clear leaks; then the highest upper bound."""
    value, _, high, _ = check.estimate()
    clear = value > 2 * check.criterion.tolerance and not check.criterion.budget.varies
    return check.rank, -value * clear, -high


def spend(
    checks: Sequence[EffectCheck], wanted: Callable[[EffectCheck], bool], until: float, guided: bool
) -> None:
    """Query until no check is `wanted` or `until` queries are spent.

    Every check gets a first batch. Guided, three batches in four then go to the most promising check, and
    the fourth to the one that has waited longest; otherwise all do.
    """
    turn = max((check.last_turn for check in checks), default=-1)
    while waiting := [check for check in checks if not check.exhausted and wanted(check)]:
        turn += 1
        if unstarted := [check for check in waiting if not check.count]:
            check = min(unstarted, key=lambda check: check.rank * guided)
        elif guided and turn % 4:
            check = min(waiting, key=_promise)
        else:
            check = min(waiting, key=lambda check: check.last_turn)
        check.last_turn = turn
        if not check.advance(until):
            return

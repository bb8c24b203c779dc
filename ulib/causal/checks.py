"""One test of one set of paths, and how a budget is shared among many."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ulib.causal.records import CATEGORICAL
from ulib.causal.routes import Route
from ulib.causal.scorers import Meter
from ulib.causal.sequences import ConfidenceSequence
from ulib.causal.worlds import CHUNK, Probes, Stream
from ulib.report import Estimate
from ulib.report.verdict import INCONCLUSIVE, LEAK, PASS

ALL = "all"
KEPT_PROBES = 512
_FIRST_BATCH = 64
_LEVELS_CONTRASTED = 5
_FORECAST_LIMIT = 2**20


@dataclass(frozen=True)
class Oracle:
    """A leak is a mean change above `tolerance`, or with `excess`, that far above the references'."""

    meter: Meter
    references: list[Meter]
    tolerance: float
    excess: bool


class Example(NamedTuple):
    row: int
    new: float
    inputs: np.ndarray
    before: float
    after: float


class Check:
    """Means of the change in score between rows and their `edit`, which share the error rate `alpha`."""

    def __init__(
        self,
        name: str,
        stream: Stream,
        edit: Callable[[Probes], np.ndarray],
        oracle: Oracle,
        alpha: float,
        *,
        route: Route | None = None,
        subgroup: str = ALL,
        rank: int = 0,
    ) -> None:
        self.name, self.stream, self.edit, self.oracle = name, stream, edit, oracle
        self.route, self.subgroup, self.rank = route, subgroup, rank
        target = stream.world.records.columns[stream.world.target]
        contrasts: list[tuple[float, float] | None] = [None] if route else []
        if route and target.kind == CATEGORICAL:
            contrasts = list(combinations(sorted(target.commonest(_LEVELS_CONTRASTED)), 2))
        span = float(np.ptp(oracle.meter.scorer.bounds))
        alpha /= 1 + len(contrasts) + bool(oracle.references)
        self.absolute = ConfidenceSequence(0, span, alpha)
        self.signed = {contrast: ConfidenceSequence(-span, span, alpha) for contrast in contrasts}
        self.excess = ConfidenceSequence(-span, span, alpha) if oracle.references else None
        self.deciding = self.excess if self.excess and oracle.excess else self.absolute
        # No query is needed where the paths end in columns that the model never receives.
        self.unreceived = bool(
            route and not route.changes(stream.world.graph) & set(oracle.meter.scorer.names)
        )
        self.verdict = PASS if self.unreceived else INCONCLUSIVE
        self.queries, self.decided_at, self.last_turn = 0, (0 if self.unreceived else None), -1
        self.rows: np.ndarray = np.empty(0, int)
        self.values: np.ndarray = np.empty(0)
        self.reference_totals = np.zeros(len(oracle.references))
        self.example: Example | None = None
        self.kept: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._edited: tuple[int, np.ndarray] | None = None

    @property
    def count(self) -> int:
        return self.absolute.count

    @property
    def title(self) -> str:
        return self.name if self.subgroup == ALL else f"{self.name} where {self.subgroup}"

    @property
    def is_complement(self) -> bool:
        return self.subgroup.startswith("not (")

    @property
    def exhausted(self) -> bool:
        """Probes are free once a small table's answers are all known, so their number is bounded too."""
        most = np.clip(self.oracle.meter.budget, 8 * CHUNK, 2**20)
        return self.unreceived or self.count >= min(self.stream.length, most)

    @property
    def responded(self) -> bool:
        """Whether any score changed by more than rounding."""
        example = self.example
        return bool(example and self.oracle.meter.differs(np.array(example.before), np.array(example.after)))

    @property
    def seed_floor(self) -> float:
        """The most by which one reference exceeds the others, which retraining alone can explain."""
        means = self.reference_totals / max(self.count, 1)
        return float((means.max() - means.mean()) / (1 - 1 / len(means))) if len(means) > 1 else np.nan

    def estimate(self, mean: ConfidenceSequence | None = None) -> Estimate:
        """One of the means, by default the one that decides the verdict."""
        return Estimate(0.0, 0.0, 0.0) if self.unreceived else (mean or self.deciding).estimate

    def advance(self, until: float) -> bool:
        """Read the next batch of probes, or what `until` pays for. Batches grow by a quarter."""
        number, start = divmod(self.count, CHUNK)
        probes, meter = self.stream.chunk(number), self.oracle.meter
        if self._edited is None or self._edited[0] != number:
            self._edited = (number, self.edit(probes))
        wanted = slice(start, start + max(_FIRST_BATCH, self.count // 4))
        inputs, spent = self._edited[1][wanted], meter.spent
        try:
            scores = meter.pairs(probes.factual[wanted], inputs, until)
        finally:
            self.queries += meter.spent - spent
        if paid := scores.shape[1]:
            self._record(probes, slice(start, start + paid), inputs[:paid], scores)
        return paid == len(inputs)

    def _record(self, probes: Probes, batch: slice, inputs: np.ndarray, scores: np.ndarray) -> None:
        rows, old, new = probes.rows[batch], probes.old[batch], probes.new[batch]
        change = scores[1] - scores[0]
        values = abs(change)
        if self.excess:
            pairs = [reference.pairs(probes.factual[batch], inputs) for reference in self.oracle.references]
            theirs = np.array([abs(after - before) for before, after in pairs])
            self.reference_totals += theirs.sum(axis=1)
            self.excess.add(values - theirs.mean(axis=0))
            values = values - theirs.mean(axis=0) * self.oracle.excess
        if (room := KEPT_PROBES - self.count) > 0:
            self.kept.append((rows[:room], inputs[:room].copy(), scores[:, :room]))
        self.absolute.add(abs(change))
        for contrast, mean in self.signed.items():
            chosen = slice(None) if contrast is None else np.isin(old, contrast) & np.isin(new, contrast)
            mean.add((np.sign(new - old) * change)[chosen])
        self.rows, self.values = np.append(self.rows, rows), np.append(self.values, values)
        top = abs(change).argmax()
        if self.example is None or abs(change[top]) > abs(self.example.after - self.example.before):
            self.example = Example(rows[top], new[top], inputs[top].copy(), *scores[:, top])
        self.verdict = self._judge(self.deciding.estimate)
        if self.decided_at is None and self.verdict != INCONCLUSIVE:
            self.decided_at = self.oracle.meter.spent

    def _judge(self, estimate: Estimate) -> str:
        tolerance = self.oracle.tolerance
        if estimate.high <= tolerance:
            return PASS
        leaks = estimate.low > tolerance
        if self.oracle.meter.varies:  # noise inflates the absolute change, and leaves the signed one alone
            signed = [mean.estimate for mean in self.signed.values()]
            leaks = not self.oracle.excess and any(max(mean.low, -mean.high) > tolerance for mean in signed)
        return LEAK if leaks else INCONCLUSIVE

    def queries_needed(self) -> float:
        """What a verdict would cost if further probes looked like those so far; infinite if too many."""
        forecast, rng = copy.copy(self.deciding), np.random.default_rng(0)
        seen = self.values if self.count else np.zeros(1)
        while forecast.count < _FORECAST_LIMIT:
            forecast.add(rng.choice(seen, max(_FIRST_BATCH, forecast.count // 4)))
            if not forecast.estimate.low <= self.oracle.tolerance < forecast.estimate.high:
                each = np.clip(self.queries / self.count, 1, 2) if self.count else 1
                return float((forecast.count - self.count) * each)
        return np.inf


def undecided(check: Check) -> bool:
    return check.verdict == INCONCLUSIVE


def _promise(check: Check) -> tuple[int, float, float]:
    """By rank; then the largest of the effects that look like clear leaks; then the highest upper bound."""
    value, _, high, _ = check.estimate()
    clear = value > 2 * check.oracle.tolerance and not check.oracle.meter.varies
    return check.rank, -value * clear, -high


def spend(checks: Sequence[Check], wanted: Callable[[Check], bool], until: float, guided: bool) -> None:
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


def overall(checks: Sequence[Check]) -> str:
    """A suite leaks if any check does, and passes only if all do."""
    verdicts = {check.verdict for check in checks}
    return LEAK if LEAK in verdicts else INCONCLUSIVE if INCONCLUSIVE in verdicts else PASS

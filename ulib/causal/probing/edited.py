"""The audit of a model of images or texts, whose probes an editor makes. The editor is on trial too."""

from typing import Any

import networkx as nx
import numpy as np
from scipy.special import ndtri

from ulib.causal.inputs.items import BATCH_SIZE
from ulib.causal.inputs.reader import Describer, read
from ulib.causal.model.dependence import Shuffles, views
from ulib.causal.model.routes import TOTAL, Route
from ulib.causal.model.scm import Probes
from ulib.causal.probing import leak_map
from ulib.causal.probing.checks import EffectCheck
from ulib.causal.probing.floors import FlooredCheck
from ulib.causal.probing.run import FuzzRun
from ulib.causal.probing.scorers import InputScorer
from ulib.causal.probing.setup import FuzzSetup
from ulib.causal.result import EditorTest, InputFindings

ROWS_READ = 1_600
_ROWS_COMPARED, _PROBES_COMPARED, _FEWEST_COMPARED = 2_000, 256, 32
_FAINT_TRACE = 0.2  # a correlation. Rounding and clipping leave less, and the real rows still check it
_LEAST_SHARE_SHOWN = 0.5


class InputRun(FuzzRun):
    """What the audits with an editor and with ready-made versions share."""

    def __init__(self, setup: FuzzSetup) -> None:
        assert isinstance(setup.budget.scorer, InputScorer)
        self.scorer = setup.budget.scorer
        self.describer = Describer(self.scorer.source, setup.options.reader)
        self.maps: dict[str, np.ndarray] = {}
        super().__init__(setup)

    def _features(self, values: np.ndarray) -> np.ndarray:
        batches = [values[start : start + BATCH_SIZE] for start in range(0, len(values), BATCH_SIZE)]
        return np.vstack([self.describer(self.scorer.items(self.records, batch)) for batch in batches])

    def _explain(self) -> None:
        """Map where in the images each of the largest leaks is."""
        if self.scorer.source.kind == "image" and not self.maps:
            self.maps = leak_map.maps(leak_map.largest_leaks(self.causal), self.scorer, self.budget)

    def _findings(self, **own: Any) -> InputFindings:
        leaks = leak_map.largest_leaks(self.causal) if self.options.examples else []
        pairs = leak_map.example_pairs(leaks, self.scorer, self.records)
        return InputFindings(kind=self.scorer.source.kind, maps=self.maps, pairs=pairs, **own)


class EditorRun(InputRun):
    def __init__(self, setup: FuzzSetup) -> None:
        self.unconfirmed: float | None = None
        super().__init__(setup)
        self.editor_test = self._test_editor()

    def _spend(self) -> None:
        self.unconfirmed = self._unconfirmed_share()
        self._withhold_accusations()
        super()._spend()

    def _withhold_accusations(self) -> None:
        for check in self.checks:
            if isinstance(check, FlooredCheck):
                check.may_accuse = self.unconfirmed is None

    def _search(self) -> None:
        super()._search()
        self._withhold_accusations()

    def _input_findings(self) -> InputFindings:
        return self._findings(editor=self.editor_test, unconfirmed=self.unconfirmed)

    def _test_editor(self) -> EditorTest:
        """Give every row another row's value of the target, and edit its input to match.

        A reader that was fitted on real inputs should then see the new value, and no reader the old one.
        Both look only at the part of the target that its causes do not explain.
        """
        records, target = self.records, self.scm.target
        rng = np.random.default_rng([self.options.seed, self.generation, 3])
        rows = rng.permutation(len(records.values))[:ROWS_READ]
        factual = records.values[rows]
        donors = rng.permutation(len(rows))
        old = records.of(target, factual)
        probes = Probes(rows, factual, old, old[donors], (self.options.seed, 3), records.position[target])
        before = self._features(self.scorer.unedited(records, factual))
        after = self._features(self.scm.inputs(probes, Route(TOTAL, (target,))))

        variables = views(records.columns[target], old)
        causes = list(self.scm.graph.predecessors(target))
        unexplained = Shuffles(records, factual, variables, causes).unexplained(variables)
        real = read(before, unexplained, self.level)
        left = read(after, unexplained, self.level)
        moved = np.nan
        if real.significant:
            held_out = slice(len(rows) // 2, None)
            values = variables[real.best]
            seen = real.predict(after) - real.predict(before)
            by_edit, _ = _slope(_centred((values[donors] - values)[held_out]), seen[held_out])
            by_nature, _ = _slope(_centred(unexplained[real.best, held_out]), real.predict(before[held_out]))
            moved = by_edit / by_nature
        leaves_trace = left.significant and left.strength > _FAINT_TRACE
        return EditorTest(real.strength, real.significant, moved, left.strength, leaves_trace)

    def _unconfirmed_share(self) -> float | None:
        """The share of the edits' mean effect that unedited inputs show, if that is too small for LEAK.

        Editing there and back undoes an artefact that has a direction, such as brightening every image that
        moves to one hospital. So only real inputs can tell such an artefact from the target. They must not
        contradict the edits. If edited inputs betray their old value, as they do with such an artefact, real
        inputs must even confirm the edits.
        """
        share, error = self._share_shown()
        margin = ndtri(1 - self.level) * error
        if self.editor_test.leaves_trace:
            return None if share >= max(_LEAST_SHARE_SHOWN, margin) else share
        return share if share < min(_LEAST_SHARE_SHOWN, 1 - margin) else None

    def _share_shown(self) -> tuple[float, float]:
        """With its standard error. The share is NaN if the edits have no mean effect to compare."""
        records, budget, target = self.records, self.budget, self.scm.target
        until = budget.spent + (budget.limit - budget.spent) / 3
        features = records.columns[target].features
        probes, change = self._changes(self.paths[0], (budget.spent + until) / 2)
        if len(change) < _FEWEST_COMPARED:
            return np.nan, np.inf
        steps = (features(probes.new) - features(probes.old))[: len(change)]
        weights = np.linalg.lstsq(steps, change)[0]
        output = abs(steps @ weights).mean(axis=0).argmax()
        claimed = steps @ weights[:, output]
        if abs(claimed).mean() <= self.options.tolerance:
            return np.nan, np.inf
        _, error_of_edits = _slope(claimed, change[:, output])

        rows = self.scorer.unedited(records, records.sample(_ROWS_COMPARED))
        scores = budget.score(rows, until)[:, output]
        rows = rows[: len(scores)]
        if len(rows) < _FEWEST_COMPARED:
            return np.nan, np.inf
        moved = {target, *nx.descendants(self.scm.graph, target)}
        both = np.vstack([features(records.of(target, rows)) @ weights[:, output], scores])
        adjusted = Shuffles(records, rows, both, [name for name in self.scm.graph if name not in moved])
        share, error = _slope(*adjusted.unexplained(both))
        return share, float(np.hypot(error, error_of_edits))

    def _changes(self, check: EffectCheck, until: float) -> tuple[Probes, np.ndarray]:
        """The signed change in every score, for as many of a test's first probes as can be paid for."""
        probes = check.stream.chunk(0)
        both = np.stack([probes.factual, check.edit(probes)], axis=1)[:_PROBES_COMPARED]
        scores = self.budget.score(both.reshape(-1, both.shape[2]), until)
        return probes, scores[1::2] - scores[: len(scores) - 1 : 2]


def _centred(values: np.ndarray) -> np.ndarray:
    return values - values.mean()


def _slope(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Of a line through the origin, with a standard error that allows for uneven spread."""
    squares = float(x @ x)
    if squares < 1e-9:
        return np.nan, np.inf
    slope = float(x @ y) / squares
    return slope, float(np.linalg.norm(x * (y - slope * x))) / squares

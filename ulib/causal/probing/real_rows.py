"""The check that needs no mechanisms: do the scores of real rows differ between the target's groups?"""

import networkx as nx
import numpy as np
import pandas as pd

from ulib.causal.model.dependence import edge_p_value, holm, score_gap
from ulib.causal.model.encoding import Records
from ulib.causal.model.scm import CausalModel
from ulib.causal.probing.checks import LeakCriterion
from ulib.causal.probing.scorers import QueryBudget
from ulib.causal.result import RealRows

MOST_ROWS, _LEAST_ROWS = 10_000, 2_000
_ROWS_SWAPPED, _SUSPECTS = 32, 12
_FOUR_IN_FIVE = 0.84  # standard errors above the threshold at which a gap shows so often


def rows_unpaid(budget: QueryBudget, rows: np.ndarray) -> int:
    """The queries that a check of these rows still needs."""
    keys = budget.keys(budget.scorer.unedited(budget.records, rows[:_LEAST_ROWS]))
    return len(keys) if budget.varies else len(set(keys) - budget.answers.keys())


def compare(scm: CausalModel, criterion: LeakCriterion, rows: np.ndarray, level: float) -> RealRows | None:
    """None if the budget does not cover enough of the rows."""
    records, budget, target = scm.records, criterion.budget, scm.target
    if rows_unpaid(budget, rows) > budget.limit - budget.spent:
        return None
    rows = budget.scorer.unedited(records, rows)
    scores = [budget.score(rows)]
    rows = rows[: len(scores[0])]
    scores += [reference.score(rows) for reference in criterion.references if criterion.excess]
    allowed = criterion.tolerance
    parents = list(scm.graph.predecessors(target))
    if scm.shift:  # the tolerance is then for one step, and the groups lie several steps apart
        values = records.of(target, rows)
        allowed *= max(1.0, abs(values - np.roll(values, 1)).mean() / abs(scm.shift))
    gap = score_gap(records, rows, target, parents, scores, level)
    raw = score_gap(records, rows, target, [], scores, level) if parents else gap
    unexplained, overall = (one.p_value < level and one.size - one.chance > allowed for one in (gap, raw))
    return RealRows(
        rows=len(rows),
        gap=gap.size,
        chance=gap.chance,
        smallest=max(gap.critical, gap.chance + allowed) + _FOUR_IN_FIVE * gap.error,
        unexplained=unexplained,
        carriers=_carriers(scm, budget, level) if unexplained else [],
        explained=raw.size if overall and not unexplained else 0.0,
    )


def absence_depends(table: pd.DataFrame, records: Records, target: str, level: float) -> bool:
    """Whether the target tells which rows were left out."""
    if not records.dropped:
        return False
    kept = np.isin(np.arange(len(table)), records.source_rows)
    both = pd.DataFrame({"target": table[target], "kept": kept})
    return edge_p_value(Records(both, list(both), None, 0), "target", "kept", []) < level


def _carriers(scm: CausalModel, budget: QueryBudget, level: float) -> list[str]:
    """Columns that reach the score and depend on the target beyond their causes, first those with no edge."""
    records = scm.records
    graph = scm.graph.copy()
    target = scm.target
    graph.add_nodes_from(records.columns)
    rows = records.sample(_ROWS_SWAPPED)
    parents = set(graph.predecessors(target))
    uses: dict[str, float] = {}
    for name in [name for name in records.columns if name not in {target, *parents}]:
        if records.hidden:  # an image may show a column that the editor cannot swap
            uses[name] = 0.0
            continue
        onward = [records.position[one] for one in {name, *nx.descendants(graph, name)} - {target, *parents}]
        swapped = rows.copy()
        swapped[:, onward] = np.roll(rows[:, onward], 1, axis=0)
        before, after = budget.pairs(rows, swapped)
        if len(before) < len(rows) or budget.differs(before, after).any():
            uses[name] = abs(after - before).sum()
    suspects = sorted(uses, key=lambda name: -uses[name])[:_SUSPECTS]
    givens = [sorted({*parents, *graph.predecessors(name)} - {target}) for name in suspects]
    p_values = holm([edge_p_value(records, target, *pair) for pair in zip(suspects, givens, strict=True)])
    # The gap is there, so the likeliest column is worth naming.
    level = max(level, min(p_values.min(initial=1), 0.2))
    dependent = [name for name, p_value in zip(suspects, p_values, strict=True) if p_value <= level]
    return [name for name in dependent if not graph.has_edge(target, name)] or dependent

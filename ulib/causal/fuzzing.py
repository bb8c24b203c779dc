"""`fuzz`: from what a user hands over to a campaign, and from the campaign to a report."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from ulib.causal import structure, suites
from ulib.causal.campaign import Campaign, Plan
from ulib.causal.checks import Oracle
from ulib.causal.endpoint import Endpoint, NoAnswer
from ulib.causal.findings import leakage_report
from ulib.causal.graphs import Graph, read_graph
from ulib.causal.mechanisms import Equation
from ulib.causal.records import Records, Types, with_text_names
from ulib.causal.routes import named_routes
from ulib.causal.scorers import Meter, Scorer
from ulib.causal.subgroups import parse_rule
from ulib.causal.worlds import Limits, World
from ulib.data.tables import find_column, read_table
from ulib.errors import UlibError, check_whole, unknown
from ulib.report import Report

MAX_RIVALS = 20


def fuzz(
    scorer: Any,
    table: pd.DataFrame | suites.File,
    *,
    target: str,
    graph: Graph | None = None,
    label: str | None = None,
    budget: int = 50_000,
    tolerance: float = 0.01,
    seed: int = 0,
    alpha: float = 0.05,
    bounds: tuple[float, float] = (0.0, 1.0),
    columns: Sequence[str] | None = None,
    output: int | None = None,
    types: Types | None = None,
    limits: Limits | None = None,
    shift: float | None = None,
    equations: Mapping[str, Equation] | None = None,
    paths: Iterable[str] = (),
    priority: Iterable[str] = (),
    spending: str = "guided",
    references: Sequence[Any] = (),
    oracle: str | None = None,
    subgroups: Iterable[str] = (),
    search_subgroups: bool = True,
    strong_proxy: float = 0.4,
    each_row_once: bool = False,
    forbidden: Iterable[Any] = (),
    required: Iterable[Any] = (),
    alternatives: Sequence[Graph] = (),
    edits: int = 0,
    falsify: bool | None = None,
    suite: suites.File | None = None,
    save_suite: suites.File | None = None,
    answers: suites.File | None = None,
    resume: bool = False,
) -> Report:
    """Test whether `target` still moves a model's scores, directly or through other columns.

    Each probe gives one row another value of the target, carries it along some paths of the graph with the
    row's own noise, and compares the two scores. Rows with a missing value are left out and counted.

    Args:
        scorer: `f(DataFrame) -> scores`, a scikit-learn estimator or pipeline, a URL or an `Endpoint`.
        table: The rows, or the path of a CSV, TSV, Parquet or xlsx file.
        target: The column that the model should have forgotten.
        graph: A networkx graph, a list of edges, a DOT, GML or `a -> b` file, or `"lingam"` to learn one.
            Without a graph, only the direct path and proxies are tested, and the verdict is never PASS.
        label: The outcome column, which the scorer is not sent.
        budget: The most rows that the scorer is sent.
        tolerance: The largest mean absolute change in score that passes.
        seed: Fixes the split of the rows and the probes.
        alpha: The chance that any interval on an effect misses.
        bounds: The lowest and highest possible score.
        columns: What the scorer is sent. By default, what it was fitted on, or else all but `label`.
        output: Which of several scores a row to test. By default, the second of two.
        types: By column, `continuous`, `ordinal`, `categorical`, or its levels in order. Else inferred.
        limits: By column, the range to which changed values are clipped.
        shift: Add this to a numeric target, instead of drawing another value.
        equations: By column, its true mean as a function of its causes, instead of a fitted one.
        paths: Further tests: `"z -> a -> b -> model"`, `"all"` single paths, or `"entries"`, which changes
            one of the model's inputs at a time.
        priority: Paths from the riskiest down, to be decided first.
        spending: `guided` or `uniform`.
        references: Models retrained without the target. Their queries are not charged.
        oracle: `influence` (no effect) or `retraining` (no more than the references', the default if given).
        subgroups: Rules to test by themselves, such as `"age >= 60"`.
        search_subgroups: Also look for subgroups on one half of the rows, and confirm them on the other.
        strong_proxy: The strength, from 0 to 1, at which a proxy that the model uses withholds PASS.
        each_row_once: Make the intervals about the population, not the table, at the cost of fewer probes.
        forbidden: Edges that `lingam` and `edits` may not use. `*` stands for every column.
        required: Edges that they must keep.
        alternatives: Other plausible graphs, for the assurance grade.
        edits: How many of the best-supported graphs one edge away to add to those.
        falsify: Test the graph against the data with DoWhy. By default, when there are other graphs.
        suite: A saved suite to replay first, to show what changed.
        save_suite: Where to save this audit's suite.
        answers: A file in which to keep the scores paid for, even if the audit fails.
        resume: Reuse the scores in `answers`. Only for the very same model.
    """
    start = time.perf_counter()
    oracle = oracle or ("retraining" if len(references) else "influence")
    _check_numbers(budget, tolerance, seed, alpha, bounds, edits, strong_proxy)
    _check_choices(spending, oracle, len(references), resume and answers is None)
    table, spelling = with_text_names(read_table(table) if isinstance(table, str | os.PathLike) else table)
    target, label = find_column(spelling, target), None if label is None else find_column(spelling, label)
    if target == label:
        raise UlibError(f"{target!r} is both the target and the label. The target is the input to forget.")
    model = Scorer(scorer, spelling, label, columns, bounds, output)
    retrains = [Scorer(reference, spelling, label, columns, bounds, output) for reference in references]
    learned = isinstance(graph, str) and graph.lower() == "lingam"
    if graph is None and (len(alternatives) or edits or falsify):
        raise UlibError("Other graphs, edits and falsification need a `graph` to compare with.")
    given = [
        _graph(source, list(spelling), target, label)
        for source in ([] if graph is None or learned else [graph])
    ]
    rivals = [_graph(source, list(spelling), target, label) for source in alternatives]
    subgroups = [subgroups] if isinstance(subgroups, str) else list(subgroups)
    used = {target}.union(*given, *rivals, *(each.names for each in (model, *retrains)))
    used |= {
        name for name in spelling for rule in subgroups if name.lower() in rule.lower() and name != label
    }
    records = Records(table, [name for name in spelling if name in used], types, seed)
    knowledge = structure.Knowledge(forbidden, required, list(records.columns))

    chosen = given[0] if given else nx.DiGraph({target: []})
    if learned:
        World(records, chosen, target)  # a constant target is named before LiNGAM stumbles on it
        chosen = _graph(
            structure.discover(records, knowledge, records.fitting), list(spelling), target, label
        )
        rivals += [other for other in structure.bootstrap_graphs(records, knowledge, seed) if target in other]
    if len(rivals) + edits > MAX_RIVALS:
        raise UlibError(f"{len(rivals) + edits} other graphs were asked for, and the limit is {MAX_RIVALS}.")
    rivals += structure.plausible_edits(records, chosen, target, knowledge, edits) if edits else []
    distinct = {frozenset(other.edges): other for other in rivals}
    plan = Plan(
        has_graph=graph is not None,
        routes=named_routes(paths, chosen, target),
        priority=named_routes(priority, chosen, target),
        rules=[parse_rule(text, records) for text in subgroups],
        rivals=[other for edges, other in distinct.items() if edges != set(chosen.edges)],
        search=search_subgroups,
        guided=spending == "guided",
        once=each_row_once,
        strong=strong_proxy,
        alpha=alpha,
        seed=seed,
    )
    unlabelled = table.drop(columns=[label] if label else [])
    identity = suites.identity(unlabelled, given[0] if given else None, target, shift)
    saved = suites.Suite(suite, identity) if suite is not None else None
    meter = Meter(model, records, budget)
    if resume and answers is not None and Path(answers).exists():
        meter.answers = suites.load_answers(answers, meter)
    world = World(records, chosen, target, shift=shift, equations=equations, limits=limits)
    judge = Oracle(
        meter, [Meter(retrain, records) for retrain in retrains], tolerance, oracle == "retraining"
    )
    campaign = Campaign(world, judge, plan, saved)
    test_graph = bool(plan.rivals or learned) if falsify is None else falsify
    falsified = structure.falsification(records, chosen, seed) if test_graph else "not run"

    _run(campaign, unlabelled, answers)
    if save_suite is not None and not campaign.failure:
        about = identity | {"generation": campaign.generation, "tolerance": float(tolerance)}
        suites.save_suite(save_suite, about, campaign.causal, unlabelled, records)
    report = leakage_report(campaign, falsified, learned, table.index)
    report.parameters = {
        "model": repr(model.model) if isinstance(model.model, Endpoint) else _name(scorer),
        "target": target,
        "label": label,
        "graph": [" -> ".join(edge) for edge in chosen.edges] if plan.has_graph else None,
        "types": {name: column.kind for name, column in records.columns.items()},
        "budget": budget,
        "tolerance": tolerance,
        "alpha": alpha,
        "bounds": bounds,
        "oracle": oracle,
        "references": len(retrains),
        "shift": shift,
        "spending": spending,
        "strong_proxy": strong_proxy,
        "each_row_once": each_row_once,
        "seed": seed,
    }
    rows = {"sha256": suites.content_hash(records), "rows": len(table), "incomplete_rows": records.dropped}
    report.provenance |= {"data": {"table": rows}, "device": "cpu", "seconds": time.perf_counter() - start}
    return report


def _run(campaign: Campaign, table: pd.DataFrame, answers: suites.File | None) -> None:
    """A server that fails part-way still leaves a report, and any failure leaves the answers."""
    meter = campaign.meter
    campaign.check_repeatability()
    try:
        if campaign.suite:
            campaign.suite.replay(table, meter, meter.budget / 3, campaign.plan.alpha)
        campaign.run()
    except NoAnswer as failure:
        kept = " The answers paid for are saved: resume to go on." if answers is not None else ""
        campaign.failure = f"The audit stopped after {meter.spent:,} queries. {failure.summary}{kept}"
    finally:
        if answers is not None:
            suites.save_answers(answers, meter)


def _name(scorer: Any) -> str:
    return getattr(scorer, "__name__", type(scorer).__name__)


def _graph(source: Graph, columns: list[str], target: str, label: str | None) -> nx.DiGraph:
    graph = read_graph(source, columns, label)
    if target not in graph:
        raise UlibError(f"The target {target!r} is not a node of the graph. Add its edges, or list it alone.")
    return graph


def _check_numbers(
    budget: Any, tolerance: Any, seed: Any, alpha: Any, bounds: Any, edits: Any, strong: Any
) -> None:
    check_whole("budget", budget, 1)
    check_whole("seed", seed, 0)
    check_whole("edits", edits, 0)
    if np.shape(bounds) != (2,) or not np.isfinite(bounds).all() or bounds[0] >= bounds[1]:
        raise UlibError(f"bounds must be the lowest and the highest score, both finite, not {bounds!r}.")
    for name, value, most in (
        ("tolerance", tolerance, np.ptp(bounds)),
        ("alpha", alpha, 1),
        ("strong_proxy", strong, 1),
    ):
        if not isinstance(value, Real) or not 0 < float(value) < most:
            raise UlibError(f"{name} must lie between 0 and {most:g}, not {value!r}.")


def _check_choices(spending: str, oracle: str, references: int, nothing_to_resume: bool) -> None:
    if spending not in ("guided", "uniform"):
        raise unknown("way of spending", spending, ("guided", "uniform"))
    if oracle not in ("influence", "retraining"):
        raise unknown("oracle", oracle, ("influence", "retraining"))
    if oracle == "retraining" and not references:
        raise UlibError("The retraining oracle needs `references`: models retrained without the target.")
    if nothing_to_resume:
        raise UlibError("To resume, give the file of `answers`.")

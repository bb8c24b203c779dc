"""`fuzz`: probe a model, then judge what was found."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from ulib.causal.graphs import Graph
from ulib.causal.model.encoding import Types
from ulib.causal.model.mechanisms import Equation
from ulib.causal.model.scm import Ranges
from ulib.causal.probing.options import Options
from ulib.causal.probing.run import FuzzRun
from ulib.causal.probing.setting import Setting
from ulib.causal.probing.suites import File
from ulib.causal.report.verdict import leakage_report
from ulib.report import Report


def fuzz(
    scorer: Any,
    table: pd.DataFrame | File,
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
    limits: Ranges | None = None,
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
    suite: File | None = None,
    save_suite: File | None = None,
    answers: File | None = None,
    resume: bool = False,
    examples: bool = False,
    model_file: File | None = None,
) -> Report:
    """Test whether `target` still moves a model's scores, directly or through other columns.

    Each probe gives one row another value of the target, carries it along some paths of the graph with the
    row's own noise, and compares the two scores. LEAK must survive the error of the fitted mechanisms, and
    PASS a comparison of real rows' scores across the target.

    Args:
        scorer: `f(DataFrame) -> scores`, an estimator or pipeline, a booster, a URL or an `Endpoint`.
        table: The rows in pandas or polars, or the path of a CSV, TSV, Parquet or xlsx file.
        target: The column that the model should have forgotten.
        graph: A networkx graph, a list of edges, a DOT, GML or `a -> b` file, or `"lingam"` to learn one.
            Without a graph, only the direct path and proxies are tested, and the verdict is never PASS.
        label: The outcome column, which the scorer is not sent.
        budget: The most rows that the scorer is sent.
        tolerance: The largest mean absolute change in score that passes.
        seed: Fixes the split of the rows and the probes.
        alpha: The chance that any interval on an effect misses. Each test on real rows uses half of it.
        bounds: The lowest and highest possible score.
        columns: What the scorer is sent. By default, what it was fitted on, or else all but `label`.
        output: Which of several scores a row to test. By default the second of two, or all classes.
        types: By column, `continuous`, `ordinal`, `categorical`, or its levels in order. Else inferred.
        limits: By column, the range to which changed values are clipped.
        shift: Add this to a numeric target, instead of drawing another value.
        equations: By column, its true mean as a function of its causes, instead of a fitted one.
        paths: Further tests: `"z -> a -> b -> model"`, `"all"` single paths, or `"entries"`, which changes
            one of the model's inputs at a time.
        priority: Paths from the riskiest down, to be decided first.
        spending: `guided`, or `uniform`: the tests take turns in a random order, whatever their `priority`.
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
        examples: Show, for each leak, the row whose score moved most. They quote the table.
        model_file: The file that holds the model, for the report's hashes. By default, a function's source.

    Example:
        A model that never sees smoking, but reads the blood pressure that smoking raises:

        >>> import ulib
        >>> from ulib.causal import Heart
        >>> patients = Heart().sample(2000)[["smoking", "pressure"]]
        >>> def model(rows):
        ...     return rows["pressure"] / 200
        >>> report = ulib.fuzz(model, patients, target="smoking", graph="smoking -> pressure")
        >>> report.verdict
        'LEAK'
        >>> report.details["Ranked paths"]["path"][0]
        'smoking -> pressure'
    """
    options, start = Options(**locals()), time.perf_counter()
    report = leakage_report(FuzzRun(Setting(options)).probe())
    report.provenance["seconds"] = time.perf_counter() - start
    return report

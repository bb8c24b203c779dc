"""`fuzz`: probe a model, then judge what was found."""

import inspect
import time
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from ulib.causal.probing.edited import EditorRun
from ulib.causal.probing.options import FuzzOptions
from ulib.causal.probing.run import FuzzRun
from ulib.causal.probing.setup import FuzzSetup
from ulib.causal.probing.versions import VersionsRun
from ulib.causal.report.verdict import leakage_report
from ulib.report import Report

Arguments = ParamSpec("Arguments")


def _with_arguments_of(
    make_options: Callable[Arguments, FuzzOptions],
) -> Callable[[Callable[[FuzzOptions], Report]], Callable[Arguments, Report]]:
    """Let callers pass the options' fields as arguments, which `help` and type checkers then show."""

    def decorate(audit: Callable[[FuzzOptions], Report]) -> Callable[Arguments, Report]:
        @wraps(audit, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Report:
            return audit(make_options(*arguments, **keywords))

        vars(call)["__signature__"] = inspect.signature(make_options).replace(return_annotation=Report)
        return call

    return decorate


@_with_arguments_of(FuzzOptions)
def fuzz(options: FuzzOptions) -> Report:
    """Test whether `target` still moves a model's scores, directly or through other columns.

    Each probe gives one row another value of the target, carries it along some paths of the graph with the
    row's own noise, and compares the two scores. LEAK must survive the error of the fitted mechanisms, and
    PASS a comparison of real rows' scores across the target.

    Args:
        scorer: `f(DataFrame) -> scores`, an estimator or pipeline, a booster, a URL or an `Endpoint`.
        table: The rows in pandas or polars, or the path of a CSV, TSV, Parquet or xlsx file.
        target: The column that the model should have forgotten.
        graph: A networkx graph, a list of edges, a DOT, GML or `a -> b` file, or `"lingam"` to learn one.
            `a <-> b` says that two columns are associated, though neither causes the other.
            Without a graph, only the direct path and proxies are tested, and the verdict is never PASS.
        label: The outcome column, which the scorer is not sent. It may cause other columns.
        inputs: One image or text for each row, as an array, a tensor or a list. The model then gets a batch
            of those, in the same form. Or the name of a column of texts, or of image files, which the model
            gets as a list of PIL images.
        edit: `edit(inputs, old, new)` returns a batch of inputs as it would be with the attributes `new` in
            place of `old`. Both are DataFrames with the table's columns.
        versions: In place of `edit`, a column whose equal values mark ready-made versions of one item.
        reader: `reader(inputs)` returns a guess of the target, or features that show it, for each input.
            It checks the edits. By default ulib reads pixels or words.
        budget: The most rows that the scorer is sent.
        tolerance: The largest mean absolute change in score that passes.
        seed: Fixes the split of the rows and the probes.
        alpha: The chance that any interval on an effect misses. Each test on real rows uses half of it.
        bounds: The lowest and highest possible score.
        columns: What the scorer is sent. By default, what it was fitted on, or else all but `label`.
        output: The number or name of the score to test. By default the second of two, or all classes.
        labels_only: Declares that the product serves only labels. Else answers of 0 and 1 get no PASS.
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
        resume: Reuse the scores in `answers`. Only for the very same model and editor.
        examples: Show, for each leak, the row or input whose score moved most. This quotes your data.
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
    start = time.perf_counter()
    run: type[FuzzRun] = FuzzRun
    if options.inputs is not None:
        run = EditorRun if options.versions is None else VersionsRun
    report = leakage_report(run(FuzzSetup(options)).probe())
    report.provenance["seconds"] = time.perf_counter() - start
    return report

"""`ulib fuzz`: a leakage report, and an exit status that can gate a release."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from ulib.cli.outcome import WritesReport, finish
from ulib.cli.table_flags import reads_tables
from ulib.errors import UlibError

Many = list[str] | None
_ANSWERS = "answers.npz"


class Command(WritesReport):
    caches = (_ANSWERS,)


@reads_tables
def fuzz(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV, TSV, Parquet or xlsx file.")],
    target: Annotated[str, Option(metavar="COLUMN", help="The column that should be forgotten.")],
    model: Annotated[
        str, Option(metavar="MODULE:NAME|URL", help="A function, an estimator or an MLflow server.")
    ],
    graph: Annotated[
        str | None, Option(metavar="FILE", help="DOT, GML, dagitty or `a -> b` lines; or `lingam`.")
    ] = None,
    label: Annotated[str | None, Option(metavar="COLUMN", help="The outcome, which is not sent.")] = None,
    inputs: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Texts, or image files, which the model gets in place of rows."),
    ] = None,
    edit: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="With --inputs: a function edit(inputs, old, new).")
    ] = None,
    versions: Annotated[
        str | None, Option(metavar="COLUMN", help="With --inputs: marks ready-made versions of one item.")
    ] = None,
    reader: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="With --inputs: reads the target, to check the edits.")
    ] = None,
    budget: Annotated[int, Option(help="The most rows to send.")] = 50_000,
    out: Annotated[Path, Option(metavar="DIR", help="Where the report goes.")] = Path("ulib-fuzz"),
    tolerance: Annotated[float, Option(help="The largest mean change in score that passes.")] = 0.01,
    seed: Annotated[int, Option(help="Fixes the split and the probes.")] = 0,
    alpha: Annotated[float, Option(help="The chance that any interval misses.")] = 0.05,
    bounds: Annotated[tuple[float, float], Option(metavar="LOW HIGH", help="The scores' range.")] = (
        0.0,
        1.0,
    ),
    columns: Annotated[str | None, Option(metavar="A,B", help="Send only these columns.")] = None,
    output: Annotated[
        str | None, Option(metavar="N|NAME", help="Which of several scores to test: its name, or from 0.")
    ] = None,
    labels_only: Annotated[bool, Option("--labels-only", help="The product serves only 0 and 1.")] = False,
    types: Annotated[
        Many,
        Option("--type", metavar="COLUMN=TYPE", help="continuous, ordinal, categorical or LOW,MID,HIGH."),
    ] = None,
    limits: Annotated[Many, Option("--limit", metavar="COLUMN=LOW,HIGH", help="Clip changed values.")] = None,
    shift: Annotated[float | None, Option(help="Add this to the target instead of redrawing it.")] = None,
    paths: Annotated[
        Many, Option("--path", metavar="PATH", help="Also test this, `all` or `entries`.")
    ] = None,
    priority: Annotated[
        Many, Option(metavar="PATH", help="Decide this first. Repeat, riskiest first.")
    ] = None,
    spending: Annotated[str, Option(metavar="guided|uniform", help="How queries are shared.")] = "guided",
    references: Annotated[
        Many,
        Option("--reference", metavar="MODULE:NAME|URL", help="A retrain without the target, or a list."),
    ] = None,
    oracle: Annotated[
        str | None, Option(metavar="influence|retraining", help="What counts as a leak.")
    ] = None,
    subgroups: Annotated[
        Many, Option("--subgroup", metavar="RULE", help="Also test e.g. 'age >= 60'.")
    ] = None,
    search_subgroups: Annotated[bool, Option(help="Look for subgroups that leak.")] = True,
    strong_proxy: Annotated[float, Option(help="The strength at which a proxy withholds PASS.")] = 0.4,
    each_row_once: Annotated[bool, Option("--each-row-once", help="Intervals for the population.")] = False,
    forbidden: Annotated[
        Many, Option("--forbid", metavar="EDGE", help="For lingam and edits: '* -> age'.")
    ] = None,
    required: Annotated[
        Many, Option("--require", metavar="EDGE", help="For lingam and edits: 'a -> b'.")
    ] = None,
    alternatives: Annotated[
        Many, Option("--alternative", metavar="FILE", help="Another plausible graph.")
    ] = None,
    edits: Annotated[int, Option(help="Also test this many graphs one edge away.")] = 0,
    falsify: Annotated[bool | None, Option(help="Test the graph against the data.")] = None,
    suite: Annotated[Path | None, Option(metavar="FILE", help="Replay a saved suite.")] = None,
    save_suite: Annotated[Path | None, Option(metavar="FILE", help="Save this audit's suite.")] = None,
    resume: Annotated[bool, Option("--resume", help="Reuse the same model's answers in DIR.")] = False,
    examples: Annotated[bool, Option("--examples", help="Show a row or input for each leak.")] = False,
    model_file: Annotated[
        Path | None, Option(metavar="FILE", help="Hash this, not the model's module.")
    ] = None,
    batch_size: Annotated[int, Option(help="For a URL: rows a request.")] = 500,
    timeout: Annotated[float, Option(help="For a URL: seconds a request.")] = 30.0,
    retries: Annotated[int, Option(help="For a URL: further attempts a request.")] = 3,
    *,
    reading: dict[str, Any],
) -> None:
    """Test whether a column still influences a black-box model, and along which paths.

    A URL is sent the token in ULIB_MODEL_TOKEN, if that is set.
    """
    from ulib import causal
    from ulib.causal.inputs.items import split_off
    from ulib.causal.probing.setup import file_record
    from ulib.data import read_table
    from ulib.files import check_writable
    from ulib.loading import load_object
    from ulib.report import subject_of

    def load(name: str) -> Any:
        if "://" in name:
            return causal.Endpoint(name, batch_size=batch_size, timeout=timeout, retries=retries)
        return load_object(name)

    for folder in [out, *([save_suite.parent] if save_suite else [])]:
        check_writable(folder)
    retrains = [load(name) for name in references or []]
    scorer = load(model)
    module = None if "://" in model else sys.modules.get(model.partition(":")[0].removesuffix(".py"))
    rows = read_table(table, **reading)
    source = None
    if inputs is not None:
        rows, found = split_off(rows, inputs, table.expanduser().parent)
        source = found.source
    report = causal.fuzz(
        scorer,
        rows,
        target=target,
        graph=graph,
        label=label,
        inputs=source,
        edit=None if edit is None else load_object(edit),
        versions=versions,
        reader=None if reader is None else load_object(reader),
        budget=budget,
        tolerance=tolerance,
        seed=seed,
        alpha=alpha,
        bounds=bounds,
        columns=_items(columns) if columns else None,
        output=int(output) if output and output.lstrip("-").isdecimal() else output,
        labels_only=labels_only,
        types={name: _items(kind) if "," in kind else kind for name, kind in map(_assignment, types or [])},
        limits={name: _range(ends) for name, ends in map(_assignment, limits or [])},
        shift=shift,
        paths=paths or (),
        priority=priority or (),
        spending=spending,
        references=[
            each for item in retrains for each in (item if isinstance(item, list | tuple) else [item])
        ],
        oracle=oracle,
        subgroups=subgroups or (),
        search_subgroups=search_subgroups,
        strong_proxy=strong_proxy,
        each_row_once=each_row_once,
        forbidden=forbidden or (),
        required=required or (),
        alternatives=alternatives or (),
        edits=edits,
        falsify=falsify,
        suite=suite,
        save_suite=save_suite,
        answers=out / _ANSWERS,
        resume=resume,
        examples=examples,
        model_file=model_file or getattr(module, "__file__", None),
    )
    report.provenance["data"]["table"] |= file_record(table)
    report.subject = subject_of(model)
    report.provenance["files"] = [_ANSWERS]
    finish(report, out)


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    if not name:
        raise UlibError(f"{text!r} names no column. Write COLUMN=VALUE.")
    return name.strip(), value.strip()


def _range(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, _items(text))
    except ValueError:
        raise UlibError(f"{text!r} is not a range. Write two numbers, as in bmi=10,70.") from None
    return low, high

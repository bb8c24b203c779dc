"""A study run once for each value of a parameter, and the runs side by side."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ulib.errors import UlibError
from ulib.report import Picture, Report, label, plot_intervals, wide_table
from ulib.report.contents import MEASURES
from ulib.report.display import PALETTE, heading
from ulib.studies import run
from ulib.studies.catalog import Chapter, prepare
from ulib.studies.parameters import spelt, split, values
from ulib.studies.reads import Reads

_ROWS_DRAWN = 12


def by_value(
    study: str, scale: str | None, changes: Mapping[str, str], variant: str | None, name: str, given: str
) -> list[Chapter]:
    """A chapter for each value, named `NAME=VALUE`. A bad value is refused before any of them runs."""
    if name in changes:
        raise UlibError(f"{name} is both set with -p and swept. Leave out one of the two.")
    if name in MEASURES:
        raise UlibError(f"{name!r} is a column of every result, so it cannot be swept. Rename the parameter.")
    runs = [prepare(study, scale, {**changes, name: value}, variant=variant) for value in split(given)]
    runs = [replace(one, name=f"{name}={spelt(values(one.notebook)[name])}") for one in runs]
    if len({one.name for one in runs}) < max(len(runs), 2):
        raise UlibError(f"--sweep needs two or more values, each once. Write: --sweep {name} V1,V2")
    return runs


def sweep(
    name: str,
    runs: list[Chapter],
    out: Path,
    environment: Mapping[str, str],
    tell: Callable[[str], None],
    *,
    export: bool,
) -> None:
    """Run each in a folder of `out/sweep`, except those that a stopped sweep finished, and compare them."""
    folders = {
        one.name: out / "sweep" / _folder_name(number, one) for number, one in enumerate(runs, start=1)
    }
    was_stopped = not (out / "results.json").exists()
    kept = [one.name for one in runs if was_stopped and _can_be_kept(one, folders[one.name], export)]
    for one in [one for one in runs if one.name not in kept][1:]:
        run.check(one, environment)  # the first checks itself as it starts
    run.clear(out, keep=[folders[key] for key in kept])
    for number, one in enumerate(runs, start=1):
        folder = folders[one.name]
        if one.name in kept:
            tell(f"[{number}/{len(runs)}] {one.name} is kept from the sweep that stopped, in {folder}")
            continue
        tell(f"[{number}/{len(runs)}] {one.name}")
        with Reads(folder).recording() as variables:
            run.run(one, folder, {**environment, **variables}, export=export)
    if edited := [module for folder in folders.values() for module in Reads(folder).changed_modules()]:
        raise UlibError(
            f"{edited[0]} changed during the sweep, so its runs cannot be compared. "
            "Give the same command again, to repeat the runs that used the old code."
        )
    report = compare(name, {key: Report.load(folder) for key, folder in folders.items()})
    pages = [f"`{folder.relative_to(out).as_posix()}/report.html`" for folder in folders.values()]
    report.reasons.append(f"Each run has its own page: {', '.join(pages)}.")
    saved = [file for folder in folders.values() for file in run.saved_files(folder)]
    if export:
        saved += report.export(out / "export")
    report.provenance["files"] = [file.relative_to(out).as_posix() for file in saved]
    report.save(out)


def _folder_name(number: int, one: Chapter) -> str:
    return re.sub(r"[^-=.\w]+|\.$", "_", f"{number}-{one.name}"[:60])


def _can_be_kept(one: Chapter, folder: Path, export: bool) -> bool:
    return run.is_finished(one, folder, export=export) and Reads(folder).still_hold()


def compare(name: str, reports: dict[str, Report]) -> Report:
    """One report whose rows carry the swept name. Each run keeps its own verdict, so this has none."""
    swept = {key: one.parameters[name] for key, one in reports.items()}
    tables = {key: one.table.rename(columns={name: f"study_{name}"}) for key, one in reports.items()}
    table = pd.concat(tables, names=[name, None]).reset_index(name)
    labels = [column for column in table if column not in (name, *MEASURES)]
    filled = table.astype(object).fillna(dict.fromkeys(labels, "–"))
    cells = pd.Series([_cell(swept[key]) for key in table[name]], table.index, object)
    first = next(iter(reports.values()))
    shared = {
        key: value
        for key, value in first.parameters.items()
        if all(one.parameters.get(key) == value for one in reports.values())
    }
    outcomes = {key: list(filter(None, (one.verdict, one.summary))) for key, one in reports.items()}
    reasons = [f"{key}: {'. '.join(said)}" for key, said in outcomes.items() if said]
    if len(table) and all(one.table.equals(first.table) for one in reports.values()):
        reasons.append(f"Every run published the same estimates, so the table shows no effect of {name}.")
    return Report(
        title=f"{first.title}, by {name}",
        table=table.assign(**{name: cells}),
        reasons=reasons,
        notes=list(dict.fromkeys(note for one in reports.values() for note in one.notes)),
        details={"Comparison": wide_table(filled, [*labels, "metric"], name, ".4g")} if len(table) else {},
        pictures=[_picture(table.reset_index(drop=True), name, labels)] if len(table) else [],
        claims=[
            replace(claim, id=f"{claim.id}@{key}", statement=f"With {key}: {claim.statement}")
            for key, one in reports.items()
            for claim in one.claims
        ],
        parameters=shared | {name: list(swept.values())},
        provenance={"sweep": name, "runs": {key: one.provenance for key, one in reports.items()}},
    )


def _cell(value: Any) -> Any:
    return value if isinstance(value, int | float | str) else spelt(value)


def _picture(table: pd.DataFrame, name: str, labels: list[str]) -> Picture:
    metric = "auc" if (table["metric"] == "auc").any() else table["metric"].iloc[0]
    table = table[table["metric"] == metric]
    telling = [column for column in labels if table[column].nunique(dropna=False) > 1]
    rows = [", ".join(label(str(one)) for one in row if pd.notna(one)) for row in table[telling].to_numpy()]
    table = table.assign(**{" row": rows})
    drawn = table[table[" row"].isin(list(dict.fromkeys(rows))[:_ROWS_DRAWN])]
    inks = dict(zip(table[name].unique(), PALETTE * len(table), strict=False))
    caption = f"{heading(metric)} for each value of {name}, with its interval."
    if len(drawn) < len(table):
        caption += f" These are the first {_ROWS_DRAWN} of its {len(set(rows))} rows."
    return Picture(caption, lambda: plot_intervals(drawn, " row", hue=name, colors=inks.__getitem__))

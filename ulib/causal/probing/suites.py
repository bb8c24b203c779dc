"""Files that outlive one audit: probes to replay on the next release, and answers already paid for."""

import hashlib
import io
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from ulib.causal.model.columns import MISSING, days
from ulib.causal.model.encoding import Records, row_hashes
from ulib.causal.probing.checks import EffectCheck
from ulib.causal.probing.scorers import InputScorer, QueryBudget
from ulib.causal.result import Replay
from ulib.data import dataset
from ulib.data.npz import open_npz
from ulib.errors import UlibError
from ulib.files import write_atomically
from ulib.report import mean_interval

FORMAT = 1
File = str | os.PathLike[str]


def identity(
    table: pd.DataFrame, graph: nx.DiGraph | None, target: str, shift: float | None
) -> dict[str, Any]:
    """What must stay the same for a suite to mean the same."""
    edges = None if graph is None else digest(sorted(graph.edges)).hex()
    shift = None if shift is None else float(shift)
    return {"target": target, "shift": shift, "columns": digest(sorted(table.columns)).hex(), "graph": edges}


def save_suite(
    file: File, about: dict[str, Any], checks: Sequence[EffectCheck], table: pd.DataFrame, records: Records
) -> None:
    """Keep each test's first probes. A row is stored as its hash and the values that the probe changed."""
    tests: list[dict[str, Any]] = []
    arrays: dict[str, np.ndarray] = {}
    for number, check in enumerate(checks):
        rows = np.empty(0, int)
        inputs = records.values[:0]
        scores = np.empty((2, 0))
        if check.kept:
            rows, inputs, scores = (
                np.concatenate(parts, axis=axis)
                for parts, axis in zip(zip(*check.kept, strict=True), (0, 0, 1), strict=True)
            )
        changed = inputs != records.values[rows]
        columns = [one for one in records.columns.values() if records.of(one.name, changed).any()]
        levels = {c.name: None if c.levels is None else [str(level) for level in c.levels] for c in columns}
        tests.append(
            {"path": check.name, "subgroup": check.subgroup, "verdict": check.verdict, "columns": levels}
        )
        arrays[f"rows_{number}"] = _row_ids(table.iloc[records.source_rows[rows]])
        arrays[f"inputs_{number}"] = np.where(changed, inputs, np.nan)[:, changed.any(axis=0)]
        arrays[f"scores_{number}"] = scores
    _write(file, {"kind": "suite", **about, "tests": tests}, arrays)


class Suite:
    """A saved suite, checked against the present audit."""

    def __init__(self, file: File, expected: dict[str, Any]) -> None:
        self.file = Path(file)
        about, self.arrays = _read(self.file, "suite")
        try:
            self.generation = int(about["generation"])
            self.tests = list(about["tests"])
            self.leaks = [
                (test["path"], test["subgroup"]) for test in self.tests if test["verdict"] == "LEAK"
            ]
            different = [name for name, value in expected.items() if about[name] != value]
            for number, test in enumerate(self.tests):
                rows, inputs, scores = self._arrays(number)
                if inputs.shape != (len(rows), len(test["columns"])) or scores.shape != (2, len(rows)):
                    raise ValueError("its arrays disagree in size")
        except (KeyError, TypeError, ValueError) as error:
            raise UlibError(f"{self.file} is a damaged suite ({error!r}). Save a new one.") from error
        if different:
            raise UlibError(
                f"{self.file} was saved with different {' and '.join(different)}, so its probes do not "
                "apply. Use those of that audit, or save a new suite."
            )
        self.replays: list[Replay] = []

    def replay(self, table: pd.DataFrame, budget: QueryBudget, until: float, alpha: float) -> None:
        """Send the saved inputs again, but none that was made from a row no longer in the table."""
        records = budget.records
        present = {one: row for row, one in enumerate(_row_ids(table.iloc[records.source_rows]).tolist())}
        for number, test in enumerate(self.tests):
            ids, changes, scores = self._arrays(number)
            rows = np.array([present.get(row, -1) for row in ids.tolist()], dtype=int)
            inputs = records.values[rows]
            for (name, levels), values in zip(test["columns"].items(), changes.T, strict=True):
                changed = ~np.isnan(values)
                if name in records.merged:  # a dummy that changed by itself made an impossible row
                    inputs[changed] = np.nan
                elif name in records.columns:
                    inputs[changed, records.position[name]] = self._recode(
                        records, name, levels, values[changed]
                    )
            usable = (rows >= 0) & ~np.isnan(inputs).any(axis=1)
            purged = int((~usable).sum())
            share = budget.spent + (until - budget.spent) / (len(self.tests) - number)
            before, after = budget.pairs(records.values[rows[usable]], inputs[usable], share)
            then = abs(scores[1] - scores[0])[usable][: len(before)]
            change = mean_interval(abs(after - before) - then, alpha / len(self.tests))
            mean = float(then.mean()) if len(then) else np.nan
            self.replays.append(
                Replay(test["path"], test["subgroup"], test["verdict"], len(then), mean, change, purged)
            )

    def _arrays(self, number: int) -> list[np.ndarray]:
        return [self.arrays[f"{part}_{number}"] for part in ("rows", "inputs", "scores")]

    def _recode(
        self, records: Records, name: str, levels: list[str] | None, values: np.ndarray
    ) -> np.ndarray:
        column, absent = records.columns[name], values == MISSING
        if (levels is None) != (column.levels is None) and not column.dates:
            raise UlibError(
                f"{name!r} held another type of value when {self.file} was saved. Save a new suite."
            )
        if levels is not None:
            codes = {
                str(level): code for code, level in enumerate([] if column.levels is None else column.levels)
            }
            now = (
                days(pd.Series(levels))
                if column.dates
                else np.array([codes.get(one, np.nan) for one in levels])
            )
            values = now[np.where(absent, 0, values).astype(int)]
        return np.where(absent, MISSING if column.gaps else np.nan, values)


def save_answers(file: File, budget: QueryBudget) -> None:
    scores = np.array(list(budget.answers.values())).reshape(-1, budget.scorer.width)
    arrays = {
        "inputs": np.array(list(budget.answers), np.uint64),
        "scores": scores[:, 0] if budget.scorer.width == 1 else scores,
    }
    _write(file, {"kind": "answers", "table": _table_digest(budget)}, arrays)


def load_answers(file: File, budget: QueryBudget) -> dict[int, list[float]]:
    about, arrays = _read(Path(file), "answers")
    if about.get("table") != _table_digest(budget) or not {"inputs", "scores"} <= set(arrays):
        raise UlibError(
            f"{file} holds the answers for another table or other columns. Start without resuming."
        )
    return dict(zip(arrays["inputs"].tolist(), np.column_stack([arrays["scores"]]).tolist(), strict=False))


def content_hash(records: Records) -> str:
    levels = {
        name: None if c.levels is None else list(map(str, c.levels)) for name, c in records.columns.items()
    }
    return dataset.content_hash(json.dumps(levels).encode(), row_hashes(records.values))


def _table_digest(budget: QueryBudget) -> str:
    scorer = budget.scorer
    inputs = scorer.source.hashes if isinstance(scorer, InputScorer) else []
    return digest([content_hash(budget.records), list(scorer.names), *inputs]).hex()


def digest(content: Iterable[Any]) -> bytes:
    return hashlib.sha256(json.dumps(list(content)).encode()).digest()


def _row_ids(table: pd.DataFrame) -> np.ndarray:
    """Hashes that survive reordering the rows or columns, and reading whole numbers as floats."""
    cells = [
        [
            None if pd.isna(cell) else repr(float(cell)) if pd.api.types.is_number(cell) else str(cell)
            for cell in table[name]
        ]
        for name in sorted(table.columns)
    ]
    return np.frombuffer(b"".join(digest(row)[:8] for row in zip(*cells, strict=True)), dtype="<u8")


def _write(file: File, about: dict[str, Any], arrays: dict[str, Any]) -> None:
    content = io.BytesIO()
    np.savez_compressed(content, about=np.array(json.dumps({"format": FORMAT, **about})), **arrays)
    write_atomically(Path(file), content.getvalue())


def _read(file: Path, kind: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    advice = f"It is not the {kind} file of a ulib audit, or is damaged. Give another."
    with open_npz(file, gigabytes=1, advice=advice) as saved:
        arrays = dict(saved)
        about = json.loads(str(arrays.pop("about")))
        version, found = about["format"], about["kind"]
    if version != FORMAT:
        raise UlibError(f"{file} has format {version}, and this ulib reads format {FORMAT}. Upgrade ulib.")
    if found != kind:
        raise UlibError(f"{file} holds {found}, not {kind}. Give the other file.")
    return about, arrays

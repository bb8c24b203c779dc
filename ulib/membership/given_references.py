"""The audit of one model against models that already exist. It trains nothing."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ulib.membership.calibrated import FORGET, REPEAT, RETAIN, UNSEEN, Split
from ulib.membership.report.calibrated import report_calibrated
from ulib.membership.setting import Setting
from ulib.report import Report
from ulib.tasks.checkpoint import CheckpointTask

_MOST_RETAINED = 300  # enough for the control, and to recognise a retrained reference
_MOST_COMPLETED = 100  # a side, since generating is slow
_RETRAINED = "the retrained model"


def audit_against(
    setting: Setting,
    model: Any,
    before: Any,
    references: Sequence[Any],
    retrained: Any,
    parts: Sequence[np.ndarray],
    known: Mapping[str, Any],
) -> Report:
    """`parts` are the rows of forget, retain and unseen. One model is read at a time."""
    task, device, (listed, kept, never) = setting.task, setting.compute.local_device, parts
    rng = np.random.default_rng(setting.seed)
    kept = np.sort(rng.permutation(kept)[:_MOST_RETAINED])
    rows = np.concatenate([listed, kept, never])
    side = np.repeat([FORGET, RETAIN, UNSEEN], [len(listed), len(kept), len(never)])
    side[~np.isin(rows, task.distinct)] = REPEAT
    named = {f"reference {n}": one for n, one in enumerate(references, 1) if one != retrained}
    named |= {} if retrained is None else {_RETRAINED: retrained}
    models = named | {"model": model} | ({} if before is None else {"before": before})
    if isinstance(task, CheckpointTask):
        for one in models.values():  # a misspelt name must not wait for the other models
            task.encoder(one)
        samples = [rng.permutation(np.flatnonzero(side == one))[:_MOST_COMPLETED] for one in (FORGET, UNSEEN)]
        reading = task.reading(model, rows, device, completed=np.concatenate(samples))
        texts = [str(task.texts[row]) for row in rows]
    else:
        reading, texts = task.reading(model, rows, device), None
    earlier = None if before is None else reading if before == model else task.reading(before, rows, device)
    readings = {name: task.reading(one, rows, device) for name, one in named.items()}
    split = Split(side, readings, setting.limits, texts, None if task.people is None else task.people[rows])
    peers = [name for name in readings if name == _RETRAINED or split.was_retrained(readings[name], reading)]
    report = report_calibrated(split, reading, earlier, peers, known)
    report.provenance["models"] = {
        role: os.fspath(one) if isinstance(one, str | os.PathLike) else type(one).__name__
        for role, one in models.items()
    }
    summary = (
        f"{len(listed):,} records were ranked among {len(never):,} unseen ones, against {len(named)} "
        f"given reference model{'s' * (len(named) != 1)}. Nothing was trained."
    )
    report.assumptions = [
        "No model was trained or tuned on unseen, and no reference on forget.",
        "forget and unseen differ in nothing that the blind attacks miss.",
    ]
    return setting.record(report, summary, records=len(listed), unseen=len(never), references=len(named))

"""The audit of one model against models that already exist. It trains nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ulib.membership.calibrated import FORGET, REPEAT, RETAIN, UNSEEN, Split
from ulib.membership.report.calibrated import report_calibrated
from ulib.membership.setting import Setting
from ulib.report import Report

_MOST_RETAINED = 300  # enough for the control, and to recognise a retrained reference


def audit_against(
    setting: Setting,
    model: Any,
    before: Any,
    references: Sequence[Any],
    parts: Sequence[np.ndarray],
    known: Mapping[str, Any],
) -> Report:
    """`parts` are the rows of forget, retain and unseen. One model is read at a time."""
    task, device, (listed, kept, never) = setting.task, setting.compute.local_device, parts
    kept = np.sort(np.random.default_rng(setting.seed).permutation(kept)[:_MOST_RETAINED])
    rows = np.concatenate([listed, kept, never])
    side = np.repeat([FORGET, RETAIN, UNSEEN], [len(listed), len(kept), len(never)])
    side[~np.isin(rows, task.data.distinct)] = REPEAT
    reading = task.reading(model, rows, device)
    earlier = None if before is None else task.reading(before, rows, device)
    readings = {f"reference {n}": task.reading(one, rows, device) for n, one in enumerate(references, 1)}
    split = Split(side, readings, setting.limits)
    retrained = [name for name, theirs in readings.items() if split.was_retrained(theirs, reading)]
    report = report_calibrated(split, reading, earlier, retrained, known)
    summary = (
        f"{len(listed):,} records were ranked among {len(never):,} unseen ones, against {len(references)} "
        f"given reference model{'s' * (len(references) != 1)}. Nothing was trained."
    )
    return setting.record(report, summary, records=len(listed), unseen=len(never), references=len(references))

"""From a fleet's readings to evidence. The readings hold the targets first, and test rows after them."""

from typing import Any

import numpy as np

from ulib.errors import UlibError
from ulib.fleet import Readings
from ulib.membership.evidence.evidence import Evidence
from ulib.membership.evidence.roles import FORGET, RETAIN


def evidence_from(
    role: np.ndarray,
    original: Readings,
    unlearned: Readings,
    test: slice,
    *,
    retrained: Readings | None = None,
    references: Readings | None = None,
    **fields: Any,
) -> Evidence:
    """`test` is where the test rows lie in the readings, and `fields` are further ones of `Evidence`."""
    targets = slice(role.shape[1])
    stages = {"original": original, "unlearned": unlearned, "retrained": retrained, "reference": references}
    present = {stage: readings for stage, readings in stages.items() if readings is not None}
    arrays: dict[str, Any] = {}
    for stage, readings in present.items():
        arrays[stage] = readings.signal[:, targets]
        accuracy = "accuracy" if stage == "unlearned" else f"{stage}_accuracy"
        arrays[accuracy] = readings.correct[:, test].mean(axis=1)
    if original.probs is not None and unlearned.probs is not None:
        arrays["original_probs"] = original.probs[:, targets]
        arrays["unlearned_probs"] = unlearned.probs[:, targets]
    # A view counts if it applies to every model.
    if views := sorted(set.intersection(*(set(readings.views) for readings in present.values()))):
        arrays["view"] = views
        for stage, readings in present.items():
            arrays[f"{stage}_views"] = np.nan_to_num(np.dstack([readings.views[name] for name in views]))
    return Evidence(role=role, **arrays, **fields)


def measures_of(readings: Readings, role: np.ndarray, test: slice) -> dict[str, np.ndarray]:
    """For each model, its accuracies, the seconds that its method took, and whatever that recorded."""
    correct = readings.correct[:, : role.shape[1]]
    with np.errstate(invalid="ignore"):
        accuracies = {
            "test_accuracy": readings.correct[:, test].mean(axis=1),
            "retain_accuracy": (correct * (role == RETAIN)).sum(axis=1) / (role == RETAIN).sum(axis=1),
            "forget_accuracy": (correct * (role == FORGET)).sum(axis=1) / (role == FORGET).sum(axis=1),
        }
    return accuracies | {name: values.astype(float) for name, values in readings.measures.items()}


def count_diverged(readings: Readings, rows: np.ndarray | slice = slice(None)) -> int:
    """How many of the models no longer give finite outputs."""
    return int((~np.isfinite(readings.signal[:, rows])).any(axis=1).sum())


def check_trained(*readings: Readings, rows: np.ndarray | slice = slice(None)) -> None:
    if any(count_diverged(one, rows) for one in readings):
        raise UlibError(
            "Training diverged before any unlearning. Lower the learning rate, or scale the inputs."
        )

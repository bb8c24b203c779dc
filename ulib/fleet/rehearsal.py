"""The key of a training. No walk over code sees all that a function reads, so the function is also tried."""

import uuid
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.optim.optimizer import register_optimizer_step_post_hook

from ulib.data.dataset import Dataset
from ulib.errors import UlibError, exit_is_failure
from ulib.fleet.caching import Cache
from ulib.fleet.dependencies import Dependencies
from ulib.fleet.fingerprint import Fingerprint, fingerprint

_FEWEST_STEPS, _MOST_STEPS = 40, 2000
_MOST_UPDATES = 2e10  # steps × weights, so that a large model gets few steps

# Trains on the given rows. Returns what came of it, or None if it changed nothing.
Attempt = Callable[[Any, np.ndarray], Any]


class Rehearsal(NamedTuple):
    attempt: Attempt
    rows: np.ndarray
    weights: int = 0


class TrainingKey(NamedTuple):
    """The key of a fleet's models, what the rehearsal read from outside, and why they are not kept, if so."""

    key: Fingerprint
    dependencies: Dependencies
    doubt: str | None = None


class _TooLong(BaseException):
    """Stops a rehearsal, through any `except Exception` of the user's."""


def sample(data: Dataset, validation: np.ndarray, size: int) -> np.ndarray:
    """Fixed rows from each class in turn: `size` of them, but at most a quarter of the data."""
    rows = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(data)), validation))
    if data.y.ndim == 1:
        turn = pd.Series(rows).groupby(data.y.cpu().double().numpy()[rows]).cumcount()
        rows = rows[np.argsort(turn.to_numpy(), kind="stable")]
    return np.sort(rows[: min(size, max(2, len(rows) // 4))])


def training_key(
    parts: tuple[Any, ...], cache_key: Any, rehearsal: Rehearsal | None, cache: Cache
) -> TrainingKey:
    """A hash of `parts`, `cache_key` and the rehearsal's result.

    An untrusted key is unique, so it meets only the models of the fleet that holds it.
    """
    if not (declared := fingerprint(cache_key)).durable:
        raise UlibError(f"cache_key must be plain data, such as a string or a tuple, not {cache_key!r}.")
    code = fingerprint(parts, declared, rehearsed=rehearsal is not None)  # before training changes a global
    if rehearsal is None:
        return TrainingKey(code, {})
    [(_, ((digest, doubt), dependencies))] = cache.run(_rehearse, [(rehearsal, cache_key is not None)])
    if doubt is None:
        return TrainingKey(fingerprint(code, digest), dependencies)
    note = (
        "These models are not kept for another run, because a change to their training could go unnoticed: "
        f"a rehearsal on {len(rehearsal.rows)} examples {doubt}."
    )
    warnings.warn(note, stacklevel=3)
    return TrainingKey(Fingerprint(uuid.uuid4().hex, durable=False), {}, note)


def _rehearse(shared: Any, job: tuple[Rehearsal, bool]) -> tuple[str, str | None]:
    """The digest of two equal rehearsals, or what went wrong."""
    (attempt, rows, weights), vouched_for = job
    most = int(np.clip(_MOST_UPDATES / max(weights, 1), _FEWEST_STEPS, _MOST_STEPS))
    digests = []
    for _ in range(2):
        try:
            with exit_is_failure(), _watched(most) as steps:
                result = attempt(shared, rows)
        except _TooLong as stop:
            if not vouched_for:
                return "", f"was stopped after {most:,} steps. To keep them, describe it in cache_key"
            result = stop.args
        except Exception as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            return "", f"failed ({type(error).__name__}: {cause})"
        if result is None:
            return "", "changed nothing in the model"
        digests.append(fingerprint(result, steps, rehearsed=True).digest)
    if digests[0] != digests[1]:
        return "", "gave two different results. Draw random numbers only from seeded or global generators"
    return digests[0], None


@contextmanager
def _watched(most: int) -> Iterator[list[str]]:
    """Each optimiser step's settings, which count even if the training ends by restoring earlier weights."""
    steps: list[str] = []

    def record(optimizer: torch.optim.Optimizer, *_: object) -> None:
        steps.append(repr(optimizer))
        if len(steps) > most:
            raise _TooLong([group["params"] for group in optimizer.param_groups])

    before = torch.get_deterministic_debug_mode()
    try:
        # Some of a GPU's usual algorithms add in a changing order, and so do its fused attention kernels.
        on_gpu = torch.cuda.is_initialized()
        torch.set_deterministic_debug_mode(max(before, int(on_gpu)))
        attention = sdpa_kernel(SDPBackend.MATH) if on_gpu else nullcontext()
        with attention, register_optimizer_step_post_hook(record), warnings.catch_warnings(action="ignore"):
            yield steps
    finally:
        torch.set_deterministic_debug_mode(before)
